"""The result of a query."""

from __future__ import annotations

import html
import shutil
from typing import TYPE_CHECKING, cast

import pyarrow as pa

from . import _native

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

_SHOWN_ROWS = 40


class Result:
    """A query, which runs when its rows are first asked for and then keeps them.

    A reader of `__arrow_c_stream__` gets batches as they are made, and nothing is kept.
    """

    def __init__(self, frame: _native.Frame) -> None:
        self._frame = frame
        self._rows: _native.Batches | None = None
        self._first_rows: _native.Batches | None = None
        if frame.writes:
            self._collect()

    @property
    def schema(self) -> pa.Schema:
        """The columns' names and types. This does not run the query."""
        return pa.schema(self._frame)

    def to_arrow(self) -> pa.Table:
        """The rows as a PyArrow table."""
        return pa.table(self._collect())

    def to_pandas(self) -> pd.DataFrame:
        """The rows as a pandas frame."""
        return cast("pd.DataFrame", to_pandas(self.to_arrow()))

    def to_polars(self) -> pl.DataFrame:
        """The rows as a Polars frame."""
        import polars as pl

        return pl.DataFrame(self._collect())

    def explain(self, analyze: bool = False) -> str:
        """The query's plan. With `analyze`, it runs and each step shows its rows and time."""
        plans = pa.table(self._frame.explain(analyze).collect())
        return str(plans["plan"][-1].as_py())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        if self._rows is None:
            return self._frame.stream()
        return self._rows.__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        if not self.schema:
            return "(no result)"
        rows, note = self._shown()
        return _native.render(rows, shutil.get_terminal_size((120, 24)).columns) + note

    def _repr_html_(self) -> str:
        if not self.schema:
            return ""
        rows, note = self._shown()
        lines = [f"<thead>{_html_row('th', rows.column_names)}</thead>"]
        lines += [_html_row("td", row) for row in _native.cells(rows)]
        return f"<table>{''.join(lines)}</table>{note}"

    def _collect(self) -> _native.Batches:
        if self._rows is None:
            self._rows = self._frame.collect()
        return self._rows

    def _shown(self) -> tuple[pa.Table, str]:
        """The first rows, and a note if there are more."""
        if self._rows is not None:
            table = self.to_arrow()
            note = f"first {_SHOWN_ROWS} of {len(table):,} rows"
        else:
            self._first_rows = self._first_rows or self._frame.head(_SHOWN_ROWS + 1).collect()
            table = pa.table(self._first_rows)
            note = f"first {_SHOWN_ROWS} rows"
            if len(table) <= _SHOWN_ROWS:
                self._rows = self._first_rows
        return table.slice(0, _SHOWN_ROWS), note if len(table) > _SHOWN_ROWS else ""


def _html_row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def to_pandas(table: pa.Table) -> object:
    """Converts a table, whatever pandas frame its columns came from."""
    for place, field in enumerate(table.schema):
        # PyArrow converts neither unsigned codes, which Polars uses, nor views behind codes.
        if pa.types.is_dictionary(field.type):
            values = field.type.value_type
            values = pa.large_string() if pa.types.is_string_view(values) else values
            column = table.column(place).cast(pa.dictionary(pa.int32(), values))
            table = table.set_column(place, field.name, column)
    return table.to_pandas(ignore_metadata=True)
