"""PYTHONPATH=tests python -m chaos --setup cluster --faults 1000 --seed 1"""

from __future__ import annotations

import asyncio
import pickle
import shutil
import sys
import tempfile
import time
from pathlib import Path

import click

from chaos.checker import check, check_coverage
from chaos.deployments import SETUPS
from chaos.run import Plan, run
from chaos.summary import summarize


@click.command()
@click.option("--setup", type=click.Choice(list(SETUPS)), default="cluster", show_default=True)
@click.option("--faults", type=click.IntRange(1), default=1000, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
@click.option("--witnesses", type=click.IntRange(0), default=0, show_default=True)
@click.option("--dense", is_flag=True, help="Inject faults faster, under a lighter load.")
def main(setup, faults, seed, witnesses, dense):
    """Inject faults into a loaded broker, and check all that its clients saw."""
    plan = Plan.of_seed(setup, seed, faults)._replace(witnesses=witnesses)
    plan = plan.dense() if dense else plan
    home = Path(tempfile.mkdtemp(prefix="chaos-"))
    click.echo(f"run         {plan}")
    click.echo(f"Its files are in {home}, and stay there if it fails.", err=True)
    began_s = time.monotonic()
    history = asyncio.run(run(plan, home, on_round=_show_progress))
    took_s = time.monotonic() - began_s
    with (home / "history.pickle").open("wb") as file:
        pickle.dump(history, file)
    violations, counts = check(history)
    violations += check_coverage(counts)
    longest_s = max(history.recoveries_s, default=0)
    click.echo(f"took        {took_s:,.0f} s; the longest recovery, {longest_s:.0f} s")
    click.echo(summarize(history, counts, violations))
    if violations:
        (home / "faults.txt").write_text("".join(f"{each}\n" for each in history.faults))
        (home / "violations.txt").write_text("".join(f"{k}: {d}\n" for k, d in violations))
        sys.exit(1)
    shutil.rmtree(home)


def _show_progress(history):
    click.echo(f"{len(history.faults)} faults, {len(history.incidents)} incidents", err=True)


main()
