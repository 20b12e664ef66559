"""Runs experiments one after another, and collects their results and failures in a report."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from pubsub_loadgen.engine.errors import BenchError
from pubsub_loadgen.report import plots, tables
from pubsub_loadgen.report.machine import LOAD_AVERAGE
from pubsub_loadgen.report.result import Cell, Result, Target

_JSON_FILE = "results.json"
_HEADING = "# Benchmark results\n\n`pubsub-sgx bench all --out` wrote this page."


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass
class SuiteReport:
    machine: dict[str, str]
    started: str
    quick: bool
    results: dict[str, Result] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    ended: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, folder: Path) -> SuiteReport | None:
        """The report that `save` left in the folder, if any."""
        path = folder / _JSON_FILE
        try:
            return cls(**json.loads(path.read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            raise BenchError(f"{path}: this is not a saved report; move or delete it") from None

    def run(self, name: str, experiment: Callable[[bool], Result]) -> None:
        started = time.monotonic()
        try:
            self.results[name] = experiment(self.quick)
        # Report the failure and go on, so that the other experiments' results are not lost.
        except Exception as error:
            self.failures[name] = f"{type(error).__name__}: {error}"
        self.seconds[name] = round(time.monotonic() - started, 1)
        self.ended[name] = now()

    def is_comparable_to(self, other: SuiteReport) -> bool:
        """Whether both are of the same size, hardware and versions, so one page can hold them."""
        ours, theirs = ({**each.machine, LOAD_AVERAGE: ""} for each in (self, other))
        return self.quick == other.quick and ours == theirs

    def merged_with(self, earlier: SuiteReport | None, names: Sequence[str]) -> SuiteReport:
        """The latest outcome of each of `names`, in that order, from either report."""
        merged = SuiteReport(self.machine, self.started, self.quick)
        for name in names:
            source = self if name in self.ended or earlier is None else earlier
            if name not in source.ended:
                continue
            merged.seconds[name], merged.ended[name] = source.seconds[name], source.ended[name]
            if name in source.failures:
                merged.failures[name] = source.failures[name]
            else:
                merged.results[name] = source.results[name]
        return merged

    def opening(self) -> str:
        facts: Mapping[str, str] = {**self.machine, "Started": self.started}
        parts = ["## Hardware and versions", tables.table(["Part", "Used"], list(facts.items()))]
        if self.quick:
            parts.append("A quick run is small and ends before the JITs are warm: trust no figure.")
        return "\n\n".join(parts)

    def section(self, name: str) -> str:
        if name in self.failures:
            return f"## {name}\n\nFAILED: {self.failures[name]}"
        return tables.section(self.results[name])

    def summary(self) -> str:
        targets: list[Target] = [t for result in self.results.values() for t in result["targets"]]
        missed = [target for target in targets if not target["holds"]]
        count = f"Targets that hold: {len(targets) - len(missed)} of {len(targets)} measured."
        return "\n\n".join(["## Summary", count, *([tables.targets(missed)] if missed else [])])

    def as_json(self) -> str:
        return json.dumps(asdict(self), indent=2, ensure_ascii=False)

    def save(self, folder: Path) -> None:
        """Writes results.json, results.md, and NAME.svg for each result that has a plot."""
        (folder / _JSON_FILE).write_text(self.as_json() + "\n", encoding="utf-8")
        parts = [_HEADING, self.summary(), self.opening()]
        for name in self.seconds:
            parts.append(self.section(name))
            result = self.results.get(name)
            if result and result["plot"]:
                plots.draw(result, result["plot"], folder / f"{name}.svg")
                parts.append(f"![{result['title']}]({name}.svg)")
        runs: list[list[Cell]] = [[name, self.ended[name], s] for name, s in self.seconds.items()]
        parts += ["## When each experiment ran", tables.table(["Name", "Ended", "Took (s)"], runs)]
        (folder / "results.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
