import multiprocessing
import threading
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import datafusion_horizon as hz

TICKS = pa.table(
    {
        "ts": pa.array([1, 2, 3], pa.timestamp("ns", "UTC")),
        "symbol": ["A", "B", "A"],
        "price": [1.0, 2.0, 4.0],
    }
)


def column(result):
    return result.to_arrow().column(0).to_pylist()


@pytest.mark.parametrize(
    "source",
    [
        lambda _: TICKS,
        lambda _: TICKS.to_reader(max_chunksize=1),
        lambda _: TICKS.to_pandas(),
        lambda _: TICKS.to_pandas().astype({"symbol": "category"}).set_index("ts"),
        lambda _: TICKS.to_pandas().set_index("ts").rename_axis(None),
        lambda _: TICKS.to_pandas().set_index(["symbol", "ts"]),
        lambda _: pl.DataFrame(TICKS).cast({"symbol": pl.Categorical}),
        lambda _: pl.LazyFrame(TICKS),
        lambda folder: pq.write_table(TICKS, folder / "t.parquet") or folder / "t.parquet",
    ],
)
@pytest.mark.parametrize("sorted_by", [None, "ts"])
def test_a_source_can_be_queried_more_than_once(session, tmp_path, source, sorted_by):
    session.register("t", source(tmp_path), sorted_by=sorted_by)
    result = session.sql(
        "SELECT a.symbol, b.price FROM t a ASOF JOIN t b ON a.symbol = b.symbol AND a.ts > b.ts "
        "ORDER BY a.ts"
    )
    assert pl.DataFrame(result)["price"].to_list() == [None, None, 1.0]
    assert result.to_polars()["symbol"].to_list() == ["A", "B", "A"]
    assert result.to_pandas()["symbol"].to_list() == ["A", "B", "A"]


def test_numbers_are_not_copied(session):
    prices = np.arange(100.0)
    session.register("t", pd.DataFrame({"price": prices}, copy=False))
    returned = session.sql("SELECT price FROM t").to_arrow()["price"].chunk(0)
    assert returned.buffers()[1].address == prices.ctypes.data


def test_a_false_order_is_refused_by_row(session):
    with pytest.raises(hz.HorizonError, match="row 2"):
        session.register("t", TICKS.take([0, 2, 1]), sorted_by="ts")


def test_names_are_replaced_and_forgotten(session):
    session.register("t", TICKS)
    session.register("T", session.sql("SELECT sum(price) FROM t"))
    assert column(session.sql("SELECT * FROM t")) == [7.0]
    session.deregister("t")
    with pytest.raises(hz.HorizonError, match="not found"):
        session.sql("SELECT * FROM t")


def test_parameters_stay_values(session):
    session.register("t", TICKS)
    assert column(session.sql("SELECT price FROM t WHERE symbol = $1", ["B"])) == [2.0]
    assert column(session.sql("SELECT price FROM t WHERE symbol = $1", ["x' OR 'a'='a"])) == []
    moment = {"at": pd.Timestamp(2, tz="UTC")}
    assert column(session.sql("SELECT price FROM t WHERE ts > $at", moment)) == [4.0]
    session.sql("CREATE TABLE u AS SELECT * FROM t WHERE price > $1", [1.5])
    assert column(session.sql("SELECT count(*) FROM u")) == [2]

    offsets = [timedelta(0), pd.Timedelta(1), np.timedelta64(1, "m")]
    join = "SELECT DISTINCT h.offset FROM t a HORIZON JOIN t b LIST ($1) AS h ORDER BY 1"
    assert column(session.sql(join, [offsets])) == [0, 1, 60 * 10**9]


def test_statements_that_write_run_at_once(session, tmp_path):
    session.sql("CREATE TABLE t (x INT)")
    session.sql("INSERT INTO t VALUES (1)")
    session.sql(f"COPY t TO '{tmp_path}/t.csv'")
    assert (tmp_path / "t.csv").read_text() == "x\n1\n"


def test_csv_options_settle_a_file(session, tmp_path):
    (tmp_path / "t.csv").write_text("Day;Code\n03/04/2025;7203\n")
    with pytest.raises(hz.HorizonError, match="timestamp_format"):
        session.register("t", tmp_path / "t.csv")
    session.register("t", tmp_path / "t.csv", timestamp_format="%d/%m/%Y", types={"Code": "text"})
    assert column(session.sql("SELECT day || code FROM t")) == ["2025-04-037203"]


def test_a_display_reads_only_the_first_rows(session):
    endless = session.sql("SELECT value, '<b>' AS tag FROM generate_series(1, 1000000000000000)")
    assert "│    40 │ <b> │" in repr(endless)
    assert repr(endless).endswith("first 40 rows")
    assert "<td>40</td><td>&lt;b&gt;</td>" in endless._repr_html_()
    assert pa.RecordBatchReader.from_stream(endless).read_next_batch()["value"][0].as_py() == 1


def test_explain_shows_the_operator(session):
    session.register("t", TICKS)
    result = session.sql("SELECT * FROM t a ASOF JOIN t b ON (symbol)")
    assert "HorizonJoinExec" in result.explain()
    assert "output_rows=3" in result.explain(analyze=True)


def test_errors_carry_the_message_and_the_place(session):
    with pytest.raises(hz.HorizonError, match=r"(?s)No field named nothing.*\^{7}"):
        session.sql("SELECT nothing")
    failing = session.sql("SELECT 1 / (value - 2) FROM generate_series(1, 3)")
    with pytest.raises(hz.HorizonError, match="ivide by zero"):
        failing.to_arrow()
    with pytest.raises(pa.ArrowException, match="ivide by zero"):
        pa.table(failing)
    with pytest.raises(hz.HorizonError, match="not a size"):
        hz.Session(memory_limit="plenty")
    with pytest.raises(TypeError, match="not a table"):
        session.register("t", [1, 2])


def test_other_threads_run_during_a_query(session, tmp_path):
    """The query makes a staging folder and removes it before it ends, and this thread sees it."""
    copy = f"COPY (SELECT * FROM generate_series(1, 1500000)) TO '{tmp_path}/t.csv'"
    thread = threading.Thread(target=session.sql, args=[copy])
    thread.start()
    while thread.is_alive() and not (seen := list(tmp_path.glob(".horizon*"))):
        thread.join(0.005)
    thread.join()
    assert seen


def joined_rows():
    return len(hz.asof_join(TICKS, TICKS))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_threads_of_its_own():
    assert joined_rows() == 3
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(joined_rows).get(timeout=60) == 3
