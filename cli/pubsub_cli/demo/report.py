"""The demo's output: its introduction, and tables of what each party received."""

from collections.abc import Iterable

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from pubsub_cli.demo import story
from pubsub_cli.demo.runner import Outcome
from pubsub_cli.demo.web import SignIns
from pubsub_cli.output import counted
from pubsub_schemas import strict_json

_TRUCK_CHARS_MAX = 10  # A pseudonym is cut short.


def introduction() -> RenderableType:
    return Group(
        Text("A forwarder's trucks each carry the goods of several customers.", "bold"),
        "It publishes each position once, with every consignment and its price.",
        "Five parties each subscribe to everything. Its policies decide what they get.",
        "",
    )


def results(outcome: Outcome) -> RenderableType:
    matchers = counted(len(outcome.interpreters), "matcher")
    return Group(
        f"Broker: {outcome.url}, with {matchers} on {_distinct(outcome.interpreters)}.",
        "It ran natively, not in an enclave.",
        _who_got_what(outcome),
        Text("The last event that each got", "bold"),
        _last_events(outcome),
        "",
    )


def invitation(sign_ins: SignIns) -> RenderableType:
    return Group(
        "The fleet is moving, on a broker that runs natively, not in an enclave.",
        "",
        Text("Open this in a browser, to switch between all the parties and the operator:", "bold"),
        sign_ins.page.as_uri(),
        "",
        Text("Or this, to be the dispatcher alone:", "bold"),
        sign_ins.link,
        "",
        "The browser will warn you, since the certificate is from a CA made for this demo.",
        "Ctrl-C ends the demo, and removes all of it.",
    )


def _who_got_what(outcome: Outcome) -> Table:
    table = Table("Who", "May see", "Events", "Trucks", "Cargo", box=box.ROUNDED, show_lines=True)
    table.columns[2].justify = "right"
    table.columns[2].no_wrap = True
    table.columns[3].max_width = _TRUCK_CHARS_MAX
    for party in story.PARTIES:
        events = outcome.received[party.title]
        table.add_row(
            Text.assemble((party.title, "bold"), f"\nof {party.identity.org}"),
            party.granted,
            f"{len(events)} of {outcome.published}",
            _distinct(str(event.get("truck")) for event in events),
            _distinct(
                str(each.get("cargo")) for event in events for each in event.get("consignments", [])
            ),
        )
    return table


def _last_events(outcome: Outcome) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column()
    table.add_column(overflow="fold")
    for title, events in outcome.received.items():
        table.add_row(title, strict_json.dumps(events[-1]) if events else "none")
    return table


def _distinct(words: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(words)) or "none"
