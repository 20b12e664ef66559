import json
import sys
from xml.etree import ElementTree

import pytest

from pubsub_loadgen.engine.errors import BenchError
from pubsub_loadgen.report import plots, tables
from pubsub_loadgen.report.result import at_least, at_most
from pubsub_loadgen.report.suite import SuiteReport


def result(xs):
    return {
        "title": "Speeds",
        "columns": ["Size", "Ours", "Theirs"],
        "rows": [[xs[0], 20_000, None], [xs[1], 1500.4, 2.5]],
        "targets": [at_least("Fast", 2, 2), at_most("Small", 3.5, 3)],
        "plot": {"x": "Size", "y": ["Ours", "Theirs"], "log_x": True, "log_y": True},
    }


def test_a_table_is_markdown_with_numbers_to_the_right():
    assert tables.table(["Name", "Rate"], [["a|b", 12345.6], ["c", 0.5], ["d", None]]) == (
        "| Name |   Rate |\n"
        "| ---- | -----: |\n"
        "| a\\|b | 12,346 |\n"
        "| c    |  0.500 |\n"
        "| d    |      – |"
    )


@pytest.mark.parametrize("xs", [(10, 1000), ("few", "many")], ids=["lines", "bars"])
@pytest.mark.processes
def test_a_suite_report_keeps_results_plots_and_failures(xs, tmp_path):
    pytest.importorskip("matplotlib", reason="the extra `bench` is not installed")

    def broken(quick):
        raise BenchError("no luck")

    record = SuiteReport({"Cores": "2"}, "today", quick=False)
    record.run("broken", broken)
    record.run("speeds", lambda quick: result(xs))
    record.save(tmp_path)

    saved = json.loads((tmp_path / "results.json").read_bytes())
    assert saved["results"] == {"speeds": result(xs)}
    assert saved["failures"] == {"broken": "BenchError: no luck"}
    assert {"Speeds", "Ours", "Theirs"} <= set(
        ElementTree.parse(tmp_path / "speeds.svg").getroot().itertext()
    )
    summary = (tmp_path / "results.md").read_text(encoding="utf-8").split("\n## ")[1]
    assert "1 of 2" in summary
    assert "Small" in summary
    assert "Fast" not in summary


def test_a_missing_matplotlib_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(BenchError, match=r"pip install .*\[bench\]"):
        plots.require_matplotlib()
