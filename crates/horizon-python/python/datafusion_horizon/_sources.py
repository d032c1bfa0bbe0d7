"""One view of the kinds of table that users hold."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import pyarrow as pa

from . import _native
from ._native import HorizonError
from ._result import Result, to_pandas

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | pl.LazyFrame | ArrowStream"

# The name of a DatetimeIndex that has none.
_INDEX_NAME = "ts"

# From this many rows, gathering a column takes much longer than starting a thread for it.
_PARALLEL_ROWS = 500_000


class Table(ABC):
    """A user's table. Columns are converted only when they are asked for."""

    names: list[str]

    @abstractmethod
    def arrow(self, names: Sequence[str]) -> pa.Table:
        """These columns, in the table's row order."""

    def schema(self, names: Sequence[str]) -> pa.Schema:
        return self.arrow(names).schema

    def frame(self, session: _native.Session, names: Sequence[str] | None = None) -> _native.Frame:
        """A frame that has at least these columns, or all."""
        return session.load(self.arrow(self.names if names is None else names))

    def timestamps(self) -> list[str]:
        """The columns that could be the time."""
        fields = self.schema(self.names)
        return [field.name for field in fields if pa.types.is_timestamp(field.type)]

    def data_names(self) -> list[str]:
        """The columns that are not an index."""
        return self.names

    def index_name(self, role: str) -> str:
        raise HorizonError(f"{role} is not a pandas frame, so it has no index; name a column")

    def find(self, name: str, role: str) -> str:
        """The column `name`, in another letter case if that is the only one."""
        if name in self.names:
            return name
        alike = [present for present in self.names if present.lower() == str(name).lower()]
        if len(alike) != 1:
            raise HorizonError(f"{role} has no column {name!r}; it has {self.names}")
        return alike[0]

    def time(self, name: str | None, role: str) -> str:
        """The column `name`, or else the only timestamp column."""
        if name is not None:
            return self.find(name, role)
        candidates = self.timestamps()
        if len(candidates) != 1:
            found = f"the timestamp columns {candidates}" if candidates else "no timestamp column"
            raise HorizonError(f"{role} has {found}; name its time column with on=")
        return candidates[0]


class EngineTable(Table):
    """Files or a query, which are read by the engine."""

    def __init__(self, frame: _native.Frame) -> None:
        self._frame = frame
        self._schema = pa.schema(frame)
        self.names = self._schema.names

    def schema(self, names: Sequence[str]) -> pa.Schema:
        return pa.schema([self._schema.field(self.names.index(name)) for name in names])

    def arrow(self, names: Sequence[str]) -> pa.Table:
        return pa.table(self.renamed({name: name for name in names}).collect(in_order=True))

    def renamed(self, columns: dict[str, str]) -> _native.Frame:
        """The columns that are the values of `columns`, named by its keys."""
        places = [self.names.index(name) for name in columns.values()]
        types = self.schema(list(columns.values())).types
        return self._frame.select(places, pa.schema(zip(columns, types, strict=True)))

    def frame(self, session: _native.Session, names: Sequence[str] | None = None) -> _native.Frame:
        return self._frame


class MemoryTable(Table):
    """A table in memory, which a join extends with the columns that it matched."""

    @abstractmethod
    def take(self, names: Sequence[str], rows: pa.Array) -> list[Any]:
        """These columns at these rows, and missing where the row is."""

    @abstractmethod
    def adopt(self, table: pa.Table) -> list[Any]:
        """The columns of `table`, in this library's form."""

    @abstractmethod
    def extend(self, columns: dict[str, Any], rows: pa.Array | None) -> Any:
        """The table, or its `rows`, with `columns` on its right."""


class ArrowTable(MemoryTable):
    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self.names = table.column_names

    def arrow(self, names: Sequence[str]) -> pa.Table:
        return self._table.select(names).replace_schema_metadata()

    def take(self, names: Sequence[str], rows: pa.Array) -> list[Any]:
        return self.adopt(pa.table(_native.take(self.arrow(names), pa.table([rows], ["row"]))))

    def adopt(self, table: pa.Table) -> list[Any]:
        return list(table.columns)

    def extend(self, columns: dict[str, Any], rows: pa.Array | None) -> Any:
        table = self._table if rows is None else pa.table(self.take(self.names, rows), self.names)
        for name, column in columns.items():
            table = table.append_column(name, column)
        return table


class PolarsTable(MemoryTable):
    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame
        self.names = frame.columns

    def arrow(self, names: Sequence[str]) -> pa.Table:
        import polars as pl

        columns = pl.DataFrame([self._frame.get_column(name) for name in names])
        return columns.to_arrow(compat_level=pl.CompatLevel.newest())

    def timestamps(self) -> list[str]:
        import polars as pl

        return [name for name, kind in self._frame.schema.items() if kind == pl.Datetime]

    def take(self, names: Sequence[str], rows: pa.Array) -> list[Any]:
        import polars as pl

        columns = pl.DataFrame([self._frame.get_column(name) for name in names])
        places = pl.Series(rows.view(pa.uint32()) if rows.type == pa.int32() else rows)
        return columns.select(pl.all().gather(places)).get_columns()

    def adopt(self, table: pa.Table) -> list[Any]:
        import polars as pl

        return pl.DataFrame(table).get_columns()

    def extend(self, columns: dict[str, Any], rows: pa.Array | None) -> Any:
        import polars as pl

        frame = self._frame if rows is None else pl.DataFrame(self.take(self.names, rows))
        return frame.hstack([column.alias(name) for name, column in columns.items()])


class PandasTable(MemoryTable):
    """Its columns are the frame's, after any index levels that have a name or are times."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self._labels = {str(label): label for label in frame.columns.tolist()}
        if len(self._labels) < len(frame.columns):
            raise HorizonError(f"the frame repeats a column name: {frame.columns.tolist()}")
        self._converted: dict[str, pa.Array] = {}
        self._levels: dict[str, int] = {}
        for level, label in enumerate(frame.index.names):
            if label is not None and str(label) not in self._labels:
                self._levels[str(label)] = level
        if frame.index.names == [None] and frame.index.dtype.kind == "M":
            self.index_name("the frame")
        self.names = [*self._levels, *self._labels]

    def data_names(self) -> list[str]:
        return list(self._labels)

    def index_name(self, role: str) -> str:
        index = self._frame.index
        if index.nlevels > 1:
            raise HorizonError(f"{role} has a MultiIndex; name its time level with on=")
        if not self._levels:
            name = _INDEX_NAME
            while name in self._labels:
                name += "_index"
            self._levels[name] = 0
            self.names = [name, *self._labels]
        return next(iter(self._levels))

    def _values(self, name: str) -> Any:
        if name in self._levels:
            return self._frame.index.get_level_values(self._levels[name])
        return self._frame[self._labels[name]]

    def arrow(self, names: Sequence[str]) -> pa.Table:
        for name in set(names).difference(self._converted):
            try:
                self._converted[name] = _from_pandas(self._values(name))
            except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
                raise HorizonError(f"column {name!r} has no one Arrow type: {error}") from None
        return pa.Table.from_arrays([self._converted[name] for name in names], list(names))

    def timestamps(self) -> list[str]:
        def among(names: Sequence[str]) -> list[str]:
            return [name for name in names if self._values(name).dtype.kind == "M"]

        return among(list(self._levels)) or among(list(self._labels))

    def take(self, names: Sequence[str], rows: pa.Array) -> list[Any]:
        import pandas as pd

        # The engine leaves -1 under a missing row, which is how pandas marks one too.
        places = pa.Array.from_buffers(rows.type, len(rows), [None, rows.buffers()[1]]).to_numpy()
        places = places.astype("intp", copy=False)

        def gather(column: Any) -> Any:
            taken = column.array.take(places, allow_fill=rows.null_count > 0)
            # A bare array of objects would be searched for strings to convert.
            return pd.Index(taken, column.dtype, copy=False) if column.dtype == object else taken

        columns = [self._values(name) for name in names]
        if len(places) < _PARALLEL_ROWS:
            return [gather(column) for column in columns]
        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            return list(threads.map(gather, columns))

    def adopt(self, table: pa.Table) -> list[Any]:
        frame: Any = to_pandas(table)
        return [column.array for _, column in frame.items()]

    def extend(self, columns: dict[str, Any], rows: pa.Array | None) -> Any:
        import pandas as pd

        frame = self._frame if rows is None else self._frame.take(rows.to_numpy())
        return pd.concat([frame, pd.DataFrame(columns, frame.index, copy=False)], axis=1)


def _from_pandas(column: Any) -> pa.Array:
    """NaN and NaT become nulls."""
    # PyArrow's search for NaT takes several times as long as NumPy's, and there is seldom one.
    ticks = getattr(column.array, "asi8", None) if column.dtype.kind == "M" else None
    if ticks is None or not ticks.flags.c_contiguous or not len(ticks) or ticks.min() == -(2**63):
        return pa.array(column, from_pandas=True)
    kind = pa.timestamp(column.array.unit, column.array.tz)
    return pa.Array.from_buffers(kind, len(ticks), [None, pa.py_buffer(ticks)])


def source_of(source: Any, session: _native.Session) -> Table:
    """Looks at `source`, without importing a library that the user has not."""
    if isinstance(source, str | os.PathLike):
        return EngineTable(session.open(os.fspath(source), []))
    if isinstance(source, Result) and source._rows is None:
        return EngineTable(source._frame)
    if (pandas := sys.modules.get("pandas")) and isinstance(source, pandas.DataFrame):
        return PandasTable(source)
    if (polars := sys.modules.get("polars")) and isinstance(
        source, polars.DataFrame | polars.LazyFrame
    ):
        return PolarsTable(source.collect() if isinstance(source, polars.LazyFrame) else source)
    if hasattr(source, "__arrow_c_stream__"):
        return ArrowTable(source if isinstance(source, pa.Table) else pa.table(source))
    raise TypeError(
        f"a {type(source).__name__} is not a table; give a path, a pandas, Polars or PyArrow "
        "table, or an object with __arrow_c_stream__"
    )


def names_of(names: str | Sequence[str] | None) -> list[str]:
    """One column name or several, as a list."""
    return [] if names is None else [names] if isinstance(names, str) else list(names)
