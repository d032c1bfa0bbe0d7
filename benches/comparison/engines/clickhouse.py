"""ClickHouse, through chDB: trades joined with an array of offsets, then `ASOF LEFT JOIN`."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from chdb.session import Session

from ..queries import Markout, Query
from .base import Setup
from .embedded import Library


class Adapter(Library):
    def __init__(self, setup: Setup) -> None:
        self._session = Session()
        self._session.query(
            f"SET max_threads = {setup.threads}, max_parsing_threads = {setup.threads},"
            " join_use_nulls = 1, session_timezone = 'UTC'"
        )
        self._tables = {}
        for name, path in setup.tables.items():
            columns = ", ".join(
                f"{field.name} {_column_type(field.type, setup)}" for field in pq.read_schema(path)
            )
            file = f"file({_quoted(str(path))}, Parquet, {_quoted(columns)})"
            self._tables[name] = file
            if setup.source != "parquet":
                self._tables[name] = name
                self._session.query(f"CREATE TABLE {name} ENGINE = Memory AS SELECT * FROM {file}")

    def execute(self, query: Query) -> Any:
        return self._session.query(self._sql(query), "ArrowStream")

    def answer(self) -> pa.Table:
        return pa.ipc.open_stream(self.result.bytes()).read_all()

    def plan(self, query: Query) -> str:
        return str(self._session.query(f"EXPLAIN PIPELINE {self._sql(query)}", "TSVRaw"))

    def _sql(self, query: Query) -> str:
        assert isinstance(query, Markout)
        offsets = query.offsets_ms
        # An ASOF JOIN must have an equality, so a join without keys gets a constant one.
        keys = query.keys or ("anything",)
        columns = "*, materialize(0) AS anything"
        joins = (
            f"ASOF LEFT JOIN (SELECT {columns} FROM {self._tables[table]}) {m} ON "
            + "".join(f"t.{key} = {m}.{key} AND " for key in keys)
            + f"t.target >= {m}.timestamp"
            for m, table in query.aliases.items()
        )
        return (
            f"SELECT {query.select_list(f'intDiv(t.ms, {query.horizon_unit_ms})')} FROM ("
            f" SELECT {columns}, ms, fromUnixTimestamp64Micro("
            "intDiv(toUnixTimestamp64Nano(timestamp), 1000) + ms * 1000) AS target"
            f" FROM {self._tables['fx_trades']}"
            f" ARRAY JOIN range({offsets.start}, {offsets.stop}, {offsets.step}) AS ms"
            f") t {' '.join(joins)}" + ("" if query.output == "rows" else " GROUP BY ALL")
        )


def _column_type(arrow_type: pa.DataType, setup: Setup) -> str:
    plain = setup.source == "parquet"
    return {
        pa.timestamp("us"): "DateTime64(6)",
        pa.timestamp("ns"): "DateTime64(9)",
        pa.string(): "String" if plain else "LowCardinality(String)",
        pa.int64(): "Int64",
        pa.float64(): "Float64",
    }[arrow_type]


def _quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
