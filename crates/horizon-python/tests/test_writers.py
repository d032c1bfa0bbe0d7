"""A join reads Parquet from other writers as it reads the same rows from memory."""

from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import datafusion_horizon as hz

ROWS = 60_000


def quotes():
    rng = np.random.default_rng(0)
    absent = rng.random(ROWS) < 0.2
    absent[20_000:45_000] = True
    times = 1_736_121_600_000_000 + rng.integers(0, 400, ROWS).cumsum()
    return pa.table(
        {
            "ts": pa.array(times, pa.timestamp("us", "UTC")),
            "symbol": pa.array(rng.choice(["A", "BB", "Ç"], ROWS), mask=rng.random(ROWS) < 0.01),
            "bid": pa.array(rng.integers(900, size=ROWS) / 100, mask=absent),
            "ask": rng.random(ROWS, np.float32),
            "size": pa.array(rng.integers(2**63, 2**64, ROWS, np.uint64), mask=absent),
            "venue": pa.array(rng.choice(["X", "a name of over twelve bytes"], ROWS), mask=absent),
        }
    )


def with_polars(table, path, **options):
    pl.DataFrame(table).write_parquet(path, **options)


@pytest.mark.parametrize(
    "write",
    [
        pq.write_table,
        partial(pq.write_table, version="1.0", store_schema=False, row_group_size=7_000),
        partial(pq.write_table, data_page_version="2.0", data_page_size=2_000),
        partial(pq.write_table, dictionary_pagesize_limit=4_000, write_page_index=True),
        partial(pq.write_table, use_dictionary=["symbol", "venue"], compression="zstd"),
        with_polars,
        partial(with_polars, compression="snappy", data_page_size=2_000),
    ],
)
@pytest.mark.parametrize("step", [1, 5, 500])
def test_a_file_joins_as_its_rows_do(write, step, tmp_path):
    table = quotes()
    write(table, tmp_path / "quotes.parquet")
    trades = table.select(["ts", "symbol"]).take(np.arange(0, ROWS, step))

    def join(right):
        session = hz.Session()
        session.register("trades", trades)
        session.register("quotes", right)
        found = session.sql(
            "SELECT q.bid, q.ask, q.size, q.venue FROM trades t ASOF JOIN quotes q"
            " ON t.symbol = q.symbol AND t.ts > q.ts ORDER BY t.ts, t.symbol"
        )
        return found.to_arrow().to_pydict()

    assert join(tmp_path / "quotes.parquet") == join(table)
