"""The public face: a definition, which can be built in Python or read from TOML."""

from __future__ import annotations

import logging
import os
import threading
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import pyarrow
import tomli_w

from pubsub_pipelines._engine import MEMORY_MIB, Aside
from pubsub_pipelines._errors import PipelineError
from pubsub_pipelines._files import read_batches
from pubsub_pipelines._files.blocks import in_batches
from pubsub_pipelines._offline import Run, table_batches
from pubsub_pipelines._plan import Plan
from pubsub_pipelines._worker.worker import Job, serve
from pubsub_schemas import strict_json
from pubsub_schemas.errors import Invalid
from pubsub_schemas.limits import MIB
from pubsub_sgx import Client, InputError
from pubsub_sgx._core import codec
from pubsub_sgx._files.options import Options

logger = logging.getLogger("pubsub_pipelines")

Document = Mapping[str, Any]
FilePath = str | os.PathLike[str]

_FILE_BYTES_MAX = 4 * MIB


class Pipeline:
    """A definition. Each method adds the table of its name, with the options that TOML takes.

    It gives a new pipeline, and leaves this one as it was. `from` is written `from_`.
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

    def input(self, **options: Any) -> Self:
        if "filter" in options:
            options["filter"] = _fit_for_toml(options["filter"])
        return self._with("input", options)

    def time(self, field: str, **options: Any) -> Self:
        return self._with("time", {"field": field, **options})

    def output(self, **options: Any) -> Self:
        return self._with("output", options)

    def filter(self, where: Sequence[Document] | str | None = None, **options: Any) -> Self:
        return self._step("filter", where=where and _fit_for_toml(where), **options)

    def select(self, fields: Sequence[str] | Document, **options: Any) -> Self:
        return self._step("select", fields=fields, **options)

    def map(self, fields: Document | None = None, **options: Any) -> Self:
        return self._step("map", fields=fields, **options)

    def reduce(self, fields: Document | None = None, **options: Any) -> Self:
        return self._step("reduce", fields=fields, **options)

    def union(self, *steps: str, **options: Any) -> Self:
        return self._step("union", from_=steps, **options)

    def join(self, left: str, right: str, **options: Any) -> Self:
        return self._step("join", from_=[left, right], **options)

    def moving_average(self, field: str, **options: Any) -> Self:
        return self._step("moving_average", field=field, **options)

    def geofence(self, **options: Any) -> Self:
        return self._step("geofence", **options)

    def silent(self, after: str, **options: Any) -> Self:
        return self._step("silent", after=after, **options)

    def changed(self, field: str, **options: Any) -> Self:
        return self._step("changed", field=field, **options)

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

        def tell(aside: Aside) -> None:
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
                raise PipelineError.restating(error) from None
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
    ) -> None:
        """Be the worker, with its checkpoint and audit trail in `state`, until `stop` is set."""
        job = Job(Path(state), None, shard, memory_mib, stop=stop or threading.Event())
        serve(self._plan(), client, job, lambda key: logger.info("audit key %s", key))

    def _plan(self) -> Plan:
        return Plan(self._document)

    def _step(self, op: str, **options: Any) -> Self:
        given = {name.removesuffix("_"): v for name, v in options.items() if v is not None}
        return self._with("step", [*self._document["step"], {"op": op, **given}])

    def _with(self, section: str, value: object) -> Self:
        pipeline = type(self)("")
        pipeline._document = self._document | {section: _as_json(value, section)}
        return pipeline


def read_definition(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(_FILE_BYTES_MAX + 1)
    if len(content) > _FILE_BYTES_MAX:
        raise PipelineError(str(path), "it is too large", f"keep it under {_FILE_BYTES_MAX} bytes")
    try:
        document = tomllib.loads(strict_json.decode_text(content))
    except Invalid as error:
        raise PipelineError.restating(error, f"{path}, {error.field}") from None
    except (ValueError, RecursionError) as error:
        raise PipelineError(str(path), f"this is not TOML ({error})", "correct it") from None
    return {section: _as_json(value, section) for section, value in document.items()}


def _fit_for_toml(constraints: object) -> object:
    """TOML has no null, so a filter that may have one is kept as JSON in a string."""
    text = strict_json.dumps(_as_json(constraints, "filter"))
    return text if "null" in text and not isinstance(constraints, str) else constraints


def _as_json(value: object, place: str) -> Any:
    """A copy, with times as text."""
    try:
        return codec.decode(codec.encode(value))
    except InputError as error:
        raise PipelineError(place, str(error).partition(";")[0], "give a JSON value") from None
