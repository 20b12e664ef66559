"""What every operator is, and what it can ask of the engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, Protocol

from pubsub_pipelines._columns.batch import Batch, Name, top_name
from pubsub_pipelines._columns.column import Array, Column
from pubsub_pipelines._options import Options
from pubsub_schemas.paths import Event, Key


class Turn(Protocol):
    """One run of one operator."""

    @property
    def watermark(self) -> int:
        """The input is all that is left from before this time. The output must be so too."""

    def set_aside(self, event: Event, reason: str) -> None: ...

    def skip(self, count: int, why: str) -> None:
        """Counts events that had nothing for the operator to work on."""

    def reserve(self, size_bytes: int) -> None:
        """Raises if that much more would pass the cap on memory."""

    def filled(self, pane_starts: Array, counts: Array) -> None: ...

    def closed(self, starts: Array, ends: Array, counts: Array) -> None: ...


class Yield(Enum):
    """How many events an operator gives for those it takes and does not set aside."""

    AS_MANY = auto()
    NO_MORE = auto()
    ANY = auto()


class Operator(ABC):
    """Its output is sorted by time, and the same however its input is cut into turns."""

    required: ClassVar[tuple[str, ...]] = ()
    optional: ClassVar[tuple[str, ...]] = ()
    inputs: ClassVar[range] = range(1, 2)
    gives: ClassVar[Yield] = Yield.ANY
    passes_fields: ClassVar[bool] = False  # Whether its output has the fields of its input.
    keeps_events: ClassVar[bool] = False  # Whether it has those and no others.
    reads_all: ClassVar[bool] = False

    def __init__(self, options: Options) -> None:
        self.reads: set[Name] = set()
        self.writes: set[str] = set()  # The fields that it sets, if it passes the others.
        self.copies: dict[str, Key] = {}  # Fields of its output that hold an input's value as is.
        self.needs_time = False
        # All that it remembers, as JSON values and batches.
        self.state: dict[str, Any] = {}

    @abstractmethod
    def run(self, turn: Turn, *batches: Batch) -> Batch: ...

    @property
    def nbytes(self) -> int:
        held = (each for v in self.state.values() for each in (v if type(v) is list else [v]))
        return sum(each.nbytes for each in held if isinstance(each, Batch))

    @property
    def carried_rows(self) -> int:
        """How many rows of its state every run goes through."""
        return 0

    def read(self, keys: Iterable[Key]) -> None:
        self.reads.update(map(top_name, keys))


@dataclass(frozen=True)
class Step:
    label: str
    operator: Operator
    sources: tuple[int, ...]  # 0 is the input, and 1 the first step.


class Keyed(Operator):
    """An operator that treats the events of each value of `by` apart."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.by = options.keys("by")
        self.read(self.by.values())
        self.copies = {} if self.passes_fields else self.by
        # What the keys are called in its state, where no name of the user's can collide with them.
        self._slots = [f"key {number}" for number in range(len(self.by))]

    def keys_of(self, events: Batch) -> Batch:
        columns = map(events.at, self.by.values())
        return Batch(events.times, dict(zip(self._slots, columns, strict=True)))

    def key_columns(self, keys: Batch) -> list[Column]:
        return [keys.field(slot) for slot in self._slots]

    def key_fields(self, keys: Batch) -> dict[str, Column]:
        return dict(zip(self.by, self.key_columns(keys), strict=True))

    def check_names(self, options: Options, option: str, names: Iterable[str]) -> None:
        every = [*self.by, *names]
        if len(set(every)) < len(every):
            raise options.fault(option, "two fields of the result have one name", "rename one")
