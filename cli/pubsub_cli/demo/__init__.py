"""`pubsub-sgx demo`: a forwarder shares its trucks' positions, on a real broker."""

import signal
import tempfile
from pathlib import Path

import click
from rich.console import Console

from pubsub_cli.demo import report, story
from pubsub_cli.demo.stage import perform, running_broker
from pubsub_cli.output import failure
from pubsub_sgx import PubSubError


@click.command()
def demo() -> None:
    """Run the truck-fleet story end to end, in a temporary folder."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = Console(highlight=False, markup=False)
    console.print(report.introduction())
    try:
        with (
            tempfile.TemporaryDirectory(prefix="pubsub-sgx-demo-") as temporary,
            running_broker(Path(temporary)) as broker,
        ):
            outcome = perform(broker)
    except PubSubError as error:
        raise failure(str(error)) from None
    console.print(report.results(outcome))
    if wronged := story.wrongly_served(outcome.received):
        raise failure(f"the wrong events or fields reached: {', '.join(wronged)}")
    console.print("Everyone got exactly what the policies allow.", style="bold green")
