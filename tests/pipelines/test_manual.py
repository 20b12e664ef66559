"""The examples and tables in the manual's pages on pipelines."""

import re

from pubsub_pipelines import Pipeline
from pubsub_pipelines._columns.batch import Batch
from pubsub_pipelines._engine import Engine
from pubsub_pipelines._options import parse_duration
from pubsub_pipelines._timeline import START
from pubsub_schemas.times import format_time
from support.manual import manual
from support.pipelines import NOW_NS, gathered, plan_of, run, table_in


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", manual(page), re.DOTALL)


def definitions(page, folder):
    """By name. An example that is a step alone is named after its `op`."""
    found = {}
    for text in blocks(page, "toml"):
        step = re.match(r'\[\[step\]\]\nop = ("\w+")', text)
        (folder / "p.toml").write_text(f"name = {step[1]}\n{text}" if step else text, "utf-8")
        pipeline = Pipeline.load(folder / "p.toml")
        found[plan_of(pipeline).name] = pipeline
    return found


def test_the_program(capsys):
    [program] = blocks("pipelines", "python")
    exec(program, {})
    assert capsys.readouterr().out == program.rpartition("# ")[2]


def test_the_steps(tmp_path):
    examples = definitions("pipeline-steps", tmp_path)
    assert run(examples["map"], [{"temps": [3]}]).results == [{"hot": []}]
    assert run(examples["reduce"], [{"delay": 4}] * 2).results == [{"count": 2, "total": 8}]
    events = [
        {"truck": "bcd", "at": f"2026-02-01T23:0{minute}Z", "lat": lat, "lon": 6.96}
        for minute, lat in enumerate([50, 50.93, 50.93])
    ]
    [day] = run(examples["depot-visits"], events).results
    assert (day["window_start"][:10], day["area"], day["visits"]) == ("2026-02-02", "Köln", 1)


def test_the_table_of_when_a_window_closes(tmp_path):
    engine = Engine(plan_of(definitions("pipelines", tmp_path)["loads"]), 1)
    for time, *expected, _ in table_in("pipelines", "Its time"):
        if time.startswith("none for "):
            outcome = engine.wait(parse_duration(time.split()[-1], ""), NOW_NS)
        else:
            outcome = engine.push(Batch.of_events([{"at": f"2026-02-01T{time}Z"}]), NOW_NS)
        found, progress = gathered([outcome]), engine.state["timeline"]["progress"]
        marks = (progress["front"], progress["watermark"])
        closed = [
            f"{each['window_start'][11:16]} to {each['window_end'][11:16]}, {each['loads']} loads"
            for each in found.results
        ]
        assert expected == [
            *("" if mark == START else format_time(mark)[11:16] for mark in marks),
            "".join(closed) + "late" * len(found.late),
        ]
    assert engine.counts["results"] == 2
