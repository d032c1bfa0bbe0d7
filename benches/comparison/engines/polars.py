"""Polars: trades cross-joined with offsets, then `join_asof`; `rolling_*` with `over`."""

import os
from collections.abc import Iterator
from typing import Literal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from ..queries import Asof, Markout, Query, Window
from .base import Setup
from .embedded import Library

MAX_STREAMED_PAIRS = 1_000_000


class Adapter(Library):
    def __init__(self, setup: Setup) -> None:
        # Read when the thread pool first starts.
        os.environ["POLARS_MAX_THREADS"] = str(setup.threads)
        assert pl.thread_pool_size() == setup.threads
        self._setup = setup
        self._tables = {}
        for name, path in setup.tables.items():
            # From files too, the cast costs less than joining on strings would.
            table = pl.scan_parquet(path).cast({pl.String: pl.Categorical})
            if setup.source != "parquet":
                table = table.collect().rechunk().lazy()
            if setup.order == "time" or name == "fx_trades":
                table = table.set_sorted(table.collect_schema().names()[0])
            elif setup.order == "shuffled":
                table = table.sort("timestamp")
            self._tables[name] = table

    def execute(self, query: Query) -> pl.DataFrame:
        return self._frame(query).collect(engine=self._executor(query))

    def answer(self) -> pa.Table:
        return self.result.cast({pl.Categorical: pl.String}).to_arrow()

    def plan(self, query: Query) -> str:
        return self._frame(query).explain(engine=self._executor(query))

    def _executor(self, query: Query) -> Literal["in-memory", "streaming"]:
        """The one that measures faster: streaming gains on reading, and loses on pairs."""
        if self._setup.source == "parquet" and isinstance(query, Markout):
            trades = pq.read_metadata(self._setup.tables["fx_trades"]).num_rows
            if trades * len(query.offsets_ms) <= MAX_STREAMED_PAIRS:
                return "streaming"
        return "in-memory"

    def _frame(self, query: Query) -> pl.LazyFrame:
        if isinstance(query, Markout):
            return self._markout(query)
        if isinstance(query, Asof):
            return self._asof(query)
        assert isinstance(query, Window)
        return self._tables["ticks"].select(_window(query).over("symbol").sum())

    def _markout(self, query: Markout) -> pl.LazyFrame:
        offsets = query.offsets_ms
        ms = pl.int_range(offsets.start, offsets.stop, offsets.step)
        time = pl.col("timestamp").dt.cast_time_unit("us")
        pairs = (
            self._tables["fx_trades"]
            .with_columns(time)
            .join(pl.LazyFrame().select(ms=ms), how="cross")
            .with_columns(
                timestamp=time + pl.duration(milliseconds="ms", time_unit="us"),
                horizon=pl.col("ms") // query.horizon_unit_ms,
            )
            .sort("timestamp")
        )
        for m, table in query.aliases.items():
            columns = (pl.col(name).alias(f"{m}.{name}") for name in query.right_columns)
            quotes = self._tables[table].select("timestamp", *query.keys, *columns)
            pairs = pairs.join_asof(
                quotes, on="timestamp", by=query.keys or None, check_sortedness=False
            )
        leading = (*query.left_columns, "horizon")
        right = pl.col(f"m.{name}" for name in query.right_columns)
        if query.output == "rows":
            return pairs.select(*leading, right)
        values = [right.sum()] if query.output == "wide" else _markouts(query)
        return pairs.group_by(leading).agg(pl.len(), *values)

    def _asof(self, query: Asof) -> pl.LazyFrame:
        bid = pl.col("best_bid")
        pairs = self._tables["fx_trades"].join_asof(
            self._tables["market_data"],
            on="timestamp",
            by="symbol",
            strategy="forward" if query.comparison == "<=" else "backward",
            allow_exact_matches=query.comparison != ">",
            tolerance=f"{query.tolerance_ms}ms" if query.tolerance_ms else None,
            check_sortedness=False,
        )
        return pairs.select(matched=bid.count(), total=(bid + pl.col("price")).sum())


def _markouts(query: Markout) -> Iterator[pl.Expr]:
    price = pl.col("price")
    for m in query.aliases:
        mid = (pl.col(f"{m}.best_bid") + pl.col(f"{m}.best_ask")) / 2
        gain = pl.when(pl.col("side") == "buy").then(mid - price).otherwise(price - mid)
        yield (gain / price * 10000).mean().alias(f"{m}.avg_markout_bps")
        # SQL's sum of nothing is NULL, and Polars' is 0.
        pnl = gain * pl.col("quantity")
        yield pl.when(pnl.count() > 0).then(pnl.sum()).alias(f"{m}.total_pnl")


def _window(query: Window) -> pl.Expr:
    price = pl.col(query.price)
    return {
        "mean": price.rolling_mean(100, min_samples=1),
        "range": price.rolling_sum_by(query.time, "60s", closed="both"),
        "change": price.diff().abs(),
        "spread": price.rolling_std(1000, min_samples=2) + price.rolling_max(1000, min_samples=1),
    }[query.column]
