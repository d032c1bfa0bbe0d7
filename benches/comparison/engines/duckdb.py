"""DuckDB: trades cross-joined with offsets, then `ASOF LEFT JOIN`."""

import duckdb
import pyarrow as pa

from ..queries import Asof, Markout, Query, Study, Window
from .base import Setup
from .embedded import Library


class Adapter(Library):
    def __init__(self, setup: Setup) -> None:
        spill = str(setup.folder / "duckdb")
        self._db = duckdb.connect(config={"threads": setup.threads, "temp_directory": spill})
        self._db.execute("SET enable_progress_bar = false")
        files = {name: self._db.read_parquet(str(path)) for name, path in setup.tables.items()}
        if setup.source == "parquet":
            for name, file in files.items():
                file.create_view(name)
            return
        # One ENUM for all tables is DuckDB's form of a shared dictionary.
        paths = [str(path) for path in setup.tables.values()]
        self._db.read_parquet(paths, union_by_name=True).create_view("all_rows")
        self._db.execute(
            "CREATE TYPE symbols AS ENUM (SELECT DISTINCT symbol FROM all_rows);"
            "CREATE TYPE sides AS ENUM ('buy', 'sell')"
        )
        for name, file in files.items():
            coded = (c for c in ("symbol", "side") if c in file.columns)
            casts = ", ".join(f"{column}::{column}s AS {column}" for column in coded)
            file.select(f"* REPLACE ({casts})").create(name)

    def execute(self, query: Query) -> pa.Table:
        return self._db.sql(_sql(query)).to_arrow_table()

    def answer(self) -> pa.Table:
        return self.result

    def plan(self, query: Query) -> str:
        rows = self._db.execute(f"EXPLAIN {_sql(query)}").fetchall()
        return "\n".join(text for _, text in rows)


def _sql(query: Query) -> str:
    match query:
        case Markout(offsets):
            joins = (
                f"ASOF LEFT JOIN {table} {m} ON "
                + "".join(f"t.{key} = {m}.{key} AND " for key in query.keys)
                + f"t.target >= {m}.timestamp"
                for m, table in query.aliases.items()
            )
            return (
                f"SELECT {query.select_list(f't.ms // {query.horizon_unit_ms}')} FROM ("
                " SELECT *, make_timestamp(epoch_ns(timestamp) // 1000 + ms * 1000) AS target"
                f" FROM fx_trades, range({offsets.start}, {offsets.stop}, {offsets.step}) h(ms)"
                f") t {' '.join(joins)}" + ("" if query.output == "rows" else " GROUP BY ALL")
            )
        case Asof(comparison, tolerance_ms):
            # Neither aggregate counts an unmatched trade, so the inner join serves.
            return (
                f"SELECT {query.select_list()} FROM fx_trades t ASOF JOIN market_data m"
                f" ON t.symbol = m.symbol AND t.timestamp {comparison} m.timestamp"
            ) + (
                f" WHERE epoch_us(t.timestamp) - epoch_us(m.timestamp) <= {tolerance_ms}000"
                if tolerance_ms
                else ""
            )
        case Window():
            return query.sql()
        case Study():
            return query.sql("duckdb")
