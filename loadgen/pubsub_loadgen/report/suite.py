"""Runs experiments one after another, and collects their results and failures in a report."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pubsub_loadgen.report import plots, tables
from pubsub_loadgen.report.result import Result, Target


@dataclass
class SuiteReport:
    machine: dict[str, str]
    started: str
    quick: bool
    results: dict[str, Result] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)

    def run(self, name: str, experiment: Callable[[bool], Result]) -> None:
        started = time.monotonic()
        try:
            self.results[name] = experiment(self.quick)
        # Report the failure and go on, so that the other experiments' results are not lost.
        except Exception as error:
            self.failures[name] = f"{type(error).__name__}: {error}"
        self.seconds[name] = round(time.monotonic() - started, 1)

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

    def closing(self) -> str:
        targets: list[Target] = [t for result in self.results.values() for t in result["targets"]]
        missed = [target for target in targets if not target["holds"]]
        summary = f"Targets that hold: {len(targets) - len(missed)} of {len(targets)} measured."
        return "\n\n".join(["## Summary", summary, *([tables.targets(missed)] if missed else [])])

    def as_json(self) -> str:
        return json.dumps(asdict(self), indent=2, ensure_ascii=False)

    def save(self, folder: Path) -> None:
        """Writes results.json, results.md, and NAME.svg for each result that has a plot."""
        (folder / "results.json").write_text(self.as_json() + "\n", encoding="utf-8")
        parts = [self.opening()]
        for name in self.seconds:
            parts.append(self.section(name))
            result = self.results.get(name)
            if result and result["plot"]:
                plots.draw(result, result["plot"], folder / f"{name}.svg")
                parts.append(f"![{result['title']}]({name}.svg)")
        markdown = "\n\n".join([*parts, self.closing()])
        (folder / "results.md").write_text(markdown + "\n", encoding="utf-8")
