"""`Pipeline`, the public class: a definition that is built in Python or read from TOML."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import pyarrow
import tomli_w

from pubsub_files.options import Options
from pubsub_pipelines._areas import with_areas
from pubsub_pipelines._definition import as_json, read_definition
from pubsub_pipelines._engine import MEMORY_MIB, SetAside
from pubsub_pipelines._errors import PipelineError, restated
from pubsub_pipelines._files import read_batches
from pubsub_pipelines._files.blocks import in_batches
from pubsub_pipelines._offline import Run, table_batches
from pubsub_pipelines._plan import Plan
from pubsub_pipelines._worker.worker import Job, serve
from pubsub_schemas import strict_json
from pubsub_schemas.errors import Invalid
from pubsub_sgx import Client, InputError
from pubsub_sgx.internal import Document, FilePath, Filter, Start, codec

logger = logging.getLogger("pubsub_pipelines")

Paths = str | Sequence[str] | Mapping[str, str]


class Pipeline:
    """A pipeline's definition. Each builder method adds the TOML table or step of its own name.

    It takes that table's options, with `from_` for `from`, and returns a new pipeline.
    """

    def __init__(self, name: str) -> None:
        self._document: dict[str, Any] = {"name": name, "step": []}

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a TOML file, and check it."""
        pipeline = cls("")
        pipeline._document = read_definition(Path(path))
        return pipeline.check()

    def to_toml(self) -> str:
        return tomli_w.dumps(self.check()._document, multiline_strings=True)

    def check(self) -> Self:
        """Raise PipelineError, which names the step at fault, unless it can run."""
        self._plan()
        return self

    def input(
        self,
        *,
        filter: Filter | str | None = None,  # noqa: A002
        start: Start | None = None,
        shard_by: str | None = None,
        delay: str | None = None,
        upstream: str | Sequence[str] | None = None,
    ) -> Self:
        """Say which events it reads."""
        options = {"start": start, "shard_by": shard_by, "delay": delay, "upstream": upstream}
        return self._table("input", filter=_fit_for_toml(filter), **options)

    def time(
        self,
        field: str,
        *,
        unit: str | None = None,
        lateness: str | None = None,
        idle: str | None = None,
        ahead: str | None = None,
    ) -> Self:
        """Name the field that holds event time, and set how the watermark follows it."""
        return self._table(
            "time", field=field, unit=unit, lateness=lateness, idle=idle, ahead=ahead
        )

    def output(
        self,
        *,
        also: Sequence[str] | None = None,
        deadline: str | None = None,
        to: str | Sequence[str] | None = None,
        topic: str | None = None,
    ) -> Self:
        """Say where results go, how soon they are due, and what the worker publishes besides."""
        return self._table("output", also=also, deadline=deadline, to=to, topic=topic)

    def filter(
        self,
        where: Filter | str | None = None,
        *,
        lua: str | None = None,
        name: str | None = None,
        from_: str | None = None,
    ) -> Self:
        """Keep the events that match."""
        return self._step("filter", name, from_, where=_fit_for_toml(where), lua=lua)

    def select(self, fields: Paths, *, name: str | None = None, from_: str | None = None) -> Self:
        """Keep only these fields."""
        return self._step("select", name, from_, fields=fields)

    def map(
        self,
        fields: Mapping[str, str] | None = None,
        *,
        lua: str | None = None,
        name: str | None = None,
        from_: str | None = None,
    ) -> Self:
        """Set fields to the values of expressions, or replace each event by what `lua` returns."""
        return self._step("map", name, from_, fields=fields, lua=lua)

    def reduce(
        self,
        fields: Mapping[str, str] | None = None,
        *,
        lua: str | None = None,
        initial: Document | None = None,
        by: Paths | None = None,
        window: str | None = None,
        slide: str | None = None,
        zone: str | None = None,
        name: str | None = None,
        from_: str | None = None,
    ) -> Self:
        """Give one result for each key in each window."""
        return self._step(
            "reduce",
            name,
            from_,
            fields=fields,
            lua=lua,
            initial=initial,
            by=by,
            window=window,
            slide=slide,
            zone=zone,
        )

    def union(self, *steps: str, name: str | None = None) -> Self:
        """Merge the outputs of the steps with these names, in the order of time."""
        return self._step("union", name, steps)

    def join(
        self,
        left: str,
        right: str,
        *,
        within: str,
        fields: Paths,
        by: Paths | None = None,
        name: str | None = None,
    ) -> Self:
        """Pair the events of two steps that have the same key and are close in time."""
        return self._step("join", name, [left, right], within=within, fields=fields, by=by)

    def moving_average(
        self,
        field: str,
        *,
        last: int | None = None,
        alpha: float | None = None,
        half_life: str | None = None,
        by: Paths | None = None,
        into: str | None = None,
        name: str | None = None,
        from_: str | None = None,
    ) -> Self:
        """Add the mean of its key's recent numbers to each event."""
        weighting = {"last": last, "alpha": alpha, "half_life": half_life}
        return self._step("moving_average", name, from_, field=field, **weighting, by=by, into=into)

    def geofence(
        self,
        *,
        point: str | Mapping[str, str],
        area: Document | None = None,
        areas: Mapping[str, Document] | FilePath | None = None,
        named_by: str | None = None,
        by: Paths | None = None,
        confirm: str | None = None,
        dwell: str | None = None,
        report: Sequence[str] | None = None,
        name: str | None = None,
        from_: str | None = None,
    ) -> Self:
        """Keep the positions at which a key enters an area, dwells in it, or leaves it."""
        areas = os.fspath(areas) if isinstance(areas, os.PathLike) else areas
        where = with_areas({"area": area, "areas": areas, "named_by": named_by}, Path())
        when = {"confirm": confirm, "dwell": dwell, "report": report}
        return self._step("geofence", name, from_, point=point, **where, by=by, **when)

    def silent(
        self,
        after: str,
        *,
        by: Paths | None = None,
        name: str | None = None,
        from_: str | None = None,
    ) -> Self:
        """Report each key that has sent nothing for longer than `after`."""
        return self._step("silent", name, from_, after=after, by=by)

    def changed(
        self,
        field: str,
        *,
        by: Paths | None = None,
        name: str | None = None,
        from_: str | None = None,
    ) -> Self:
        """Keep the events whose field differs from their key's last."""
        return self._step("changed", name, from_, field=field, by=by)

    def run(
        self,
        events: Iterable[Document] | pyarrow.Table | FilePath,
        *,
        set_aside: Callable[[dict[str, Any]], object] | None = None,
        memory_mib: int = MEMORY_MIB,
    ) -> Iterator[dict[str, Any]]:
        """The results for a finite input: dicts, an Arrow table, or a CSV or JSON file.

        `set_aside` is given each late or failed event, as `{"kind", "step", "reason", "event"}`.
        Their counts are logged as warnings in any case.
        """

        def tell(aside: SetAside) -> None:
            if set_aside is not None:
                for notice in aside.notices():
                    set_aside({"kind": aside.kind, **notice})

        run = Run(self._plan(), memory_mib)
        wanted = None if set_aside else run.wanted
        with ExitStack() as stack:
            if isinstance(events, str | os.PathLike):
                file = stack.enter_context(Path(events).open("rb"))
                batches = read_batches(file, Options(), wanted, logger.warning)
            elif isinstance(events, pyarrow.Table):
                batches = table_batches(events, wanted)
            else:
                batches = in_batches(codec.decode(codec.encode_event(e)) for e in events)
            try:
                for results in run.results(batches, tell):
                    yield from results
            except InputError as error:
                raise PipelineError("events", str(error), "give JSON values") from None
            except Invalid as error:
                raise restated(error) from None
        for warning in run.warnings():
            logger.warning("%s", warning)

    def serve(
        self,
        client: Client,
        state: FilePath,
        *,
        shard: tuple[int, int] | None = None,
        stop: threading.Event | None = None,
        memory_mib: int = MEMORY_MIB,
        resume_from: Sequence[FilePath] = (),
    ) -> None:
        """Run against a broker until `stop` is set. `state` is the checkpoint's folder."""
        olds, stop = tuple(map(Path, resume_from)), stop or threading.Event()
        job = Job(Path(state), None, shard, memory_mib, stop=stop, resume_from=olds)
        plan = self._plan()
        for warning in plan.warnings:
            logger.warning("%s", warning)
        serve(plan, client, job, lambda key: logger.info("audit key %s", key))

    def _plan(self) -> Plan:
        return Plan(self._document)

    def _table(self, section: str, **options: object) -> Self:
        return self._with(section, _given(options))

    def _step(self, op: str, name: str | None, from_: object, **options: object) -> Self:
        step = _given({"name": name, "op": op, "from": from_, **options})
        return self._with("step", [*self._document["step"], step])

    def _with(self, section: str, value: object) -> Self:
        pipeline = type(self)("")
        pipeline._document = self._document | {section: as_json(value, section)}
        return pipeline


def _given(options: Document) -> Document:
    return {name: value for name, value in options.items() if value is not None}


def _fit_for_toml(constraints: object) -> object:
    """TOML has no null, so a filter that may have one is kept as JSON in a string."""
    text = strict_json.dumps(as_json(constraints, "filter"))
    return text if "null" in text and not isinstance(constraints, str | None) else constraints
