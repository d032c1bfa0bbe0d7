"""Joins of frames, in the terms of `pandas.merge_asof`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, overload

import pyarrow as pa

from . import _native
from ._native import HorizonError
from ._offsets import Offset, grid, nanoseconds, steps
from ._session import Session, native_session
from ._sources import ArrowTable, EngineTable, MemoryTable, Source, Table, names_of, source_of

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    from typing_extensions import Unpack

    Frame = TypeVar("Frame", pd.DataFrame, pl.DataFrame)


class JoinOptions(TypedDict, total=False):
    """The keywords of both joins, which `asof_join` describes."""

    on: str | None
    left_on: str | None
    right_on: str | None
    left_index: bool
    right_index: bool
    by: str | Sequence[str] | None
    left_by: str | Sequence[str] | None
    right_by: str | Sequence[str] | None
    direction: Literal["backward", "forward", "nearest"]
    tolerance: Offset | None
    allow_exact_matches: bool
    tiebreak: str | None
    matched_time: bool | str
    suffix: str
    session: Session | None


@overload
def asof_join(left: Frame, right: Source, **options: Unpack[JoinOptions]) -> Frame: ...
@overload
def asof_join(left: Source, right: Source, **options: Unpack[JoinOptions]) -> Any: ...
def asof_join(left: Source, right: Source, **options: Unpack[JoinOptions]) -> Any:
    """Gives each row of `left` the row of `right` that prevails at its time.

    Neither side needs to be sorted. The result is the same kind of frame as `left`, or a PyArrow
    table for a path, with `left`'s rows in their order. A missing time or key matches nothing.

    Args:
        left: A table or a path.
        right: A table or a path. Files are not loaded into memory.
        on: The time column. The default is a pandas `DatetimeIndex` or the only timestamp column.
        left_on, right_on: Each side's time column, where their names differ.
        left_index, right_index: Whether the time is that side's pandas index.
        by: The columns on which rows must agree.
        left_by, right_by: Each side's key columns, where their names differ.
        direction: "backward" for the last row at or before the time, "forward" for the first at or
            after it, or "nearest" for the closer of those two, and the earlier in a draw.
        tolerance: The greatest distance of a match.
        allow_exact_matches: Whether a row at the very same time matches. The default is True.
        tiebreak: A column that orders right rows of one time. The default is their row order.
        matched_time: True to return the matched row's time too, or the name to give it.
        suffix: What is added to a new column's name that is taken. The default is "_right".
        session: The session whose threads and memory limit are used.
    """
    return _join(left, right, None, options)


@overload
def horizon_join(
    left: Frame, right: Source, offsets: Offset | Iterable[Offset], **options: Unpack[JoinOptions]
) -> Frame: ...
@overload
def horizon_join(
    left: Source, right: Source, offsets: Offset | Iterable[Offset], **options: Unpack[JoinOptions]
) -> Any: ...
def horizon_join(
    left: Source, right: Source, offsets: Offset | Iterable[Offset], **options: Unpack[JoinOptions]
) -> Any:
    """Repeats each row of `left` for each offset, with the `right` row at its time plus that.

    Offsets are strings such as "-1s" or "50ms", `timedelta`s or NumPy durations, or integers for
    an integer time column. Each row's offsets come in rising order, in a column named `horizon`.
    The other arguments and the result are as for `asof_join`.
    """
    if offsets is None:
        raise TypeError("offsets must be durations, such as ['0s', '1s'], not None")
    return _join(left, right, offsets, options)


@dataclass
class _Rule:
    """What the engine's `match_rows` takes."""

    offsets: list[int] | None
    tolerance: int | None
    backward: bool
    forward: bool
    strict: bool

    @classmethod
    def of(
        cls, offsets: Offset | Iterable[Offset] | None, options: JoinOptions, integer: bool
    ) -> _Rule:
        direction = options.get("direction", "backward")
        if direction not in ("backward", "forward", "nearest"):
            raise HorizonError(f"direction must be backward, forward or nearest, not {direction!r}")
        tolerance = options.get("tolerance")
        return cls(
            offsets=None if offsets is None else grid(offsets, integer),
            tolerance=None if tolerance is None else (steps if integer else nanoseconds)(tolerance),
            backward=direction != "forward",
            forward=direction != "backward",
            strict=not options.get("allow_exact_matches", True),
        )


def _join(
    left_source: Source,
    right_source: Source,
    offsets: Offset | Iterable[Offset] | None,
    options: JoinOptions,
) -> Any:
    for unknown in options.keys() - JoinOptions.__annotations__.keys():
        raise TypeError(f"{unknown!r} is not an option; they are {[*JoinOptions.__annotations__]}")
    engine = native_session(options.get("session"))
    given, right = source_of(left_source, engine), source_of(right_source, engine)
    left = given if isinstance(given, MemoryTable) else ArrowTable(given.arrow(given.names))

    left_columns = _compared(left, "left", options)
    right_columns = _compared(right, "right", options)
    if len(left_columns) != len(right_columns):
        raise HorizonError("left_by and right_by must name as many columns as each other")
    wanted = _wanted(right, left_columns, right_columns, options)
    if (tiebreak := options.get("tiebreak")) is not None:
        right_columns["tie"] = right.find(tiebreak, "right")

    left_rows = _renamed(left, left_columns)
    time_type = left_rows.schema.types[0]
    rule = _Rule.of(offsets, options, pa.types.is_integer(time_type))
    if pa.types.is_timestamp(time_type) and any(offset % 1000 for offset in rule.offsets or ()):
        fine = left_rows["time"].cast(pa.timestamp("ns", time_type.tz))
        left_rows = left_rows.set_column(0, "time", fine)
    matched = _matched(engine, left, left_rows, right, right_columns, list(wanted), rule)

    added: list[tuple[str, Any]] = list(zip(wanted.values(), matched, strict=True))
    repeats = None
    if rule.offsets is not None:
        repeats, horizons = _repeats(len(left_rows), rule.offsets, time_type)
        added.insert(0, ("horizon", left.adopt(pa.table([horizons], ["horizon"]))[0]))
    return left.extend(
        _without_clashes(added, left.names, options.get("suffix", "_right")), repeats
    )


def _compared(table: Table, side: str, options: Any) -> dict[str, str]:
    """A side's time and key columns, under the engine's names for them."""
    for name in ("on", "by"):
        if options.get(name) is not None and options.get(f"{side}_{name}") is not None:
            raise HorizonError(f"give either {name}, or left_{name} and right_{name}")
    if options.get(f"{side}_index"):
        time = table.index_name(side)
    else:
        time = table.time(options.get(f"{side}_on") or options.get("on"), side)
    keys = names_of(options.get(f"{side}_by") or options.get("by"))
    return {"time": time} | {f"key{n}": table.find(key, side) for n, key in enumerate(keys)}


def _wanted(
    right: Table, left_columns: dict[str, str], right_columns: dict[str, str], options: JoinOptions
) -> dict[str, str]:
    """The right's columns to return, with their names. What both sides name alike is left out."""
    shared = {
        name for role, name in right_columns.items() if name.lower() == left_columns[role].lower()
    }
    time, matched_time = right_columns["time"], options.get("matched_time", False)
    wanted = {name: name for name in right.data_names() if name not in shared}
    if matched_time:
        wanted[time] = time if matched_time is True else matched_time
    return wanted


def _renamed(table: Table, columns: dict[str, str]) -> pa.Table:
    rows = table.arrow(list(dict.fromkeys(columns.values())))
    return pa.Table.from_arrays([rows[name] for name in columns.values()], list(columns))


def _matched(
    engine: _native.Session,
    left: MemoryTable,
    left_rows: pa.Table,
    right: Table,
    right_columns: dict[str, str],
    wanted: list[str],
    rule: _Rule,
) -> list[Any]:
    """The wanted columns of the matched rows, in the form of the left's library."""
    if isinstance(right, EngineTable):
        values = {f"value{n}": name for n, name in enumerate(wanted)}
        frame = right.renamed(right_columns | values)
        return left.adopt(pa.table(engine.match_rows(left_rows, frame, rule)))
    numbers = engine.match_rows(left_rows, _renamed(right, right_columns), rule)
    rows = pa.RecordBatchReader.from_stream(numbers).read_next_batch().column(0)
    if not wanted:
        return []
    if isinstance(right, type(left)):
        return right.take(wanted, rows)
    columns = ArrowTable(right.arrow(wanted)).take(wanted, rows)
    return left.adopt(pa.table(columns, wanted))


def _repeats(rows: int, offsets: list[int], time_type: pa.DataType) -> tuple[pa.Array, pa.Array]:
    """For each row of a horizon join, its left row and its offset."""
    import numpy as np

    kind = pa.int64() if pa.types.is_integer(time_type) else pa.duration("ns")
    horizons = pa.array(np.tile(np.array(offsets, np.int64), rows)).view(kind)
    return pa.array(np.repeat(np.arange(rows), len(offsets))), horizons


def _without_clashes(added: list[tuple[str, Any]], taken: list[str], suffix: str) -> dict[str, Any]:
    if not suffix:
        raise HorizonError("suffix must not be empty")
    free = {name for name, _ in added}.difference(taken)
    columns: dict[str, Any] = {}
    for first_choice, column in added:
        name = first_choice
        while name in taken or name in columns or (name != first_choice and name in free):
            name += suffix
        columns[name] = column
    return columns
