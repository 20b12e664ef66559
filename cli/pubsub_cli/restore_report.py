"""What `restore` says about access. The lines hold users' text, so escape them to print them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import islice

from pubsub_cli.output import counted, json_text, shortened
from pubsub_policy.partners import DEFAULT_ENTRY
from pubsub_proxy.backup.review import Comparison, Review
from pubsub_proxy.service.webhooks.hosts import parse_url
from pubsub_proxy.state.model import StoredPartner, StoredPolicy
from pubsub_proxy.state.state import State
from pubsub_schemas.times import format_time

_LINES_MAX = 50  # Of each list, unless it is asked for in full.
_CHARS_MAX = 300
_EITHER_WAY = (
    "Credentials and invitation codes that were made after the backup stay valid, though the "
    "audit trail no longer has them. A later cursor gets 409."
)


def lines(review: Review, now_ns: int, *, in_full: bool) -> Iterator[str]:
    state, comparison = review.state, review.comparison
    yield "Granted, beside each sender's own events and those sent with ?to=:"
    yield from _listed(_grants(state, now_ns), in_full)
    yield "Withheld:"
    yield from _listed(_bars(state), in_full)
    if comparison is None:
        yield (
            "All that the log got after the backup is undone, revoked credentials, erasures, "
            "suspensions, blocks and changes of policy too, so access that was withdrawn since is "
            "open again, and a code that was used since can be used again. "
            "Restore with --keep-revocations, or repeat those before you let clients in "
            f"(docs/how-to/backup.md). {_EITHER_WAY}"
        )
        return
    end = f"record {comparison.last} of {format_time(comparison.time_ns)}"
    yield f"Kept from {comparison.place}, up to its {end}:"
    yield from _listed((f"{each.org}: {each.text}" for each in comparison.kept), in_full)
    yield from doubts(comparison)
    yield (
        "All else that the log got after the backup is undone, new grants too. A code that was "
        f"used stays used. {_EITHER_WAY}"
    )


def doubts(comparison: Comparison) -> Iterator[str]:
    if comparison.doubts:
        yield f"Access that was withdrawn may be open again, because of {comparison.place}:"
        yield from _listed(comparison.doubts, in_full=True)


def _listed(items: Iterable[str], in_full: bool) -> Iterator[str]:
    unlisted = iter(items)
    first = list(unlisted if in_full else islice(unlisted, _LINES_MAX))
    for item in first or ["nothing"]:
        yield f"  {item if in_full else shortened(item, _CHARS_MAX)}"
    if more := sum(1 for _ in unlisted):
        yield f"  and {more:,} more, which --dry-run lists"


def _grants(state: State, now_ns: int) -> Iterator[str]:
    for org, policy in sorted(state.all_policies()):
        if (expires_ns := policy.time_ns("expires")) is None or now_ns < expires_ns:
            yield f"{org}: policy {policy.id} {_terms(policy)}"
    for org, partner in sorted(state.all_partners()):
        if not partner.suspended and partner.id != DEFAULT_ENTRY:
            yield f"{org}: partner {partner.id} {_holdings(partner)}"
    for owner, webhooks in sorted(state.webhooks.stored.items()):
        for webhook_id in sorted(webhooks):
            host = parse_url(webhooks[webhook_id].target.url).authority
            yield f"{owner.org}: webhook {webhook_id} of {owner.name} sends to {host}"


def _terms(policy: StoredPolicy) -> str:
    """The terms that may be long come last, where a line is cut."""
    terms = json.loads(policy.document)
    times = (name for name in ("since", "until", "expires", "delay_s") if terms.get(name))
    parts = [f"for {terms['group']}", *(f"{name} {terms[name]}" for name in times)]
    parts += [] if terms["since"] else ["all history"]
    parts.append(f"fields {json_text(terms['fields'])}" if "fields" in terms else "all fields")
    parts.append(f"filter {json_text(terms['filter'])}" if terms["filter"] else "all events")
    return ", ".join(parts)


def _holdings(partner: StoredPartner) -> str:
    entry = partner.as_written()
    return f"with tags {json_text(entry['tags'])}, values {json_text(entry['values'])}"


def _bars(state: State) -> Iterator[str]:
    """An erasure's filter is left out, since it names whom the org wanted forgotten."""
    for org in sorted(state.org_blocks()):
        yield f"{org}: the org is blocked"
    for org, partner in sorted(state.all_partners()):
        if partner.suspended:
            yield f"{org}: partner {partner.id} is suspended"
    for org, blocks in sorted(state.block_tables.items()):
        for block in sorted(blocks.snapshot()):
            until = f"the credentials of {block.id} from before {format_time(block.time_ns)}"
            yield f"{org}: {until} are refused" if block.lifted else f"{org}: {block.id} is blocked"
    for org, revoked in sorted(state.credentials.revoked.items()):
        yield f"{org}: {counted(len(revoked), 'revoked credential')}"
    for org, erasures in sorted(state.erasure_tables.items()):
        yield f"{org}: {counted(len(erasures), 'erasure')}"
