from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest

import datafusion_horizon as hz


def ticks(seed, rows, **columns):
    """In time order, with many ties."""
    random = np.random.default_rng(seed)
    times = pd.to_datetime(np.sort(random.integers(0, 400, rows)), unit="s").as_unit("ns")
    keys = {"symbol": random.choice(list("ABCDE"), rows), "venue": random.integers(0, 2, rows)}
    return pd.DataFrame({"ts": times, **keys, **columns})


TRADES = ticks(1, 300, price=np.arange(300.0))
QUOTES = ticks(2, 500, seq=np.arange(500), bid=np.arange(500.0), note=list("xy" * 250))


@pytest.mark.parametrize("by", [None, "symbol", ["symbol", "venue"]])
@pytest.mark.parametrize("direction", ["backward", "forward", "nearest"])
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("tolerance", [None, timedelta(seconds=2)])
def test_agrees_with_pandas(by, direction, exact, tolerance):
    """Frames in time order are merged, and others go through the operator."""
    options = dict(on="ts", by=by, direction=direction, allow_exact_matches=exact)
    expected = pd.merge_asof(
        TRADES, QUOTES, tolerance=tolerance, suffixes=("", "_right"), **options
    )
    for rows in (slice(None), slice(None, None, -1)):
        joined = hz.asof_join(TRADES[rows], QUOTES, tolerance=tolerance, **options)
        pd.testing.assert_frame_equal(joined, expected[rows])


@pytest.mark.filterwarnings("ignore:Sortedness")
@pytest.mark.parametrize("by", [None, "symbol", ["symbol", "venue"]])
@pytest.mark.parametrize("direction", ["backward", "forward"])
@pytest.mark.parametrize("tolerance", [None, "2s"])
@pytest.mark.parametrize("symbol", [pl.String, pl.Categorical])
def test_agrees_with_polars(by, direction, tolerance, symbol):
    trades, quotes = (pl.from_pandas(t).cast({"symbol": symbol}) for t in (TRADES, QUOTES))
    expected = trades.join_asof(quotes, on="ts", by=by, strategy=direction, tolerance=tolerance)
    joined = hz.asof_join(trades, quotes, on="ts", by=by, direction=direction, tolerance=tolerance)
    polars.testing.assert_frame_equal(joined, expected)


def as_kind(frame, kind, path):
    if kind == "path":
        frame.to_parquet(path, row_group_size=64)
        return path
    return {"pandas": pd.DataFrame, "polars": pl.from_pandas, "arrow": pa.table}[kind](frame)


@pytest.mark.parametrize("left", ["pandas", "polars", "arrow", "path"])
@pytest.mark.parametrize("right", ["pandas", "polars", "arrow", "path"])
@pytest.mark.parametrize("direction", ["backward", "nearest"])
def test_a_horizon_join_is_one_lookup_for_each_offset(tmp_path, left, right, direction):
    shuffled = TRADES.sample(frac=1, random_state=0, ignore_index=True)
    pairs = shuffled.merge(pd.DataFrame({"horizon": pd.to_timedelta([-3e9, 0, 1])}), how="cross")
    pairs = pairs.assign(target=pairs.ts + pairs.horizon).reset_index().sort_values("target")
    options = dict(by=["symbol", "venue"], direction=direction)
    expected = pd.merge_asof(pairs, QUOTES.rename(columns={"ts": "target"}), on="target", **options)
    expected = expected.sort_values("index", ignore_index=True).drop(columns=["index", "target"])

    trades = as_kind(shuffled.astype({"ts": "M8[ms]"}), left, tmp_path / "t.parquet")
    quotes = as_kind(QUOTES, right, tmp_path / "q.parquet")
    joined = hz.horizon_join(trades, quotes, ["1ns", timedelta(seconds=-3), 0], **options)
    assert type(joined) is (pa.Table if left == "path" else type(trades))
    joined = joined if left == "pandas" else pl.DataFrame(joined).to_pandas()
    pd.testing.assert_frame_equal(joined.reset_index(drop=True), expected, check_dtype=False)


@pytest.mark.parametrize("units", [("s", "ns"), ("ns", "ms"), ("us", "s")])
@pytest.mark.parametrize("direction", ["backward", "forward"])
def test_units_and_zones_may_differ(units, direction):
    options = dict(by="symbol", direction=direction, tolerance="1500ms", allow_exact_matches=False)
    trades, quotes = (
        table.assign(ts=table.ts.dt.as_unit(unit).dt.tz_localize("UTC").dt.tz_convert(zone))
        for table, unit, zone in zip((TRADES, QUOTES), units, ("UTC", "Asia/Tokyo"), strict=True)
    )
    expected = hz.asof_join(TRADES, QUOTES, **options)
    pd.testing.assert_series_equal(hz.asof_join(trades, quotes, **options).bid, expected.bid)


def test_large_frames_are_joined_on_several_threads():
    left = pd.DataFrame({"n": np.arange(600_000) * 3, "k": np.arange(600_000) % 7})
    right = pd.DataFrame({"n": left.n // 3 * 2, "k": left.k % 5, "a": left.n, "b": left.n / 2})
    joined = hz.asof_join(left, right, on="n", by="k", session=hz.Session(threads=3))
    pd.testing.assert_frame_equal(joined, pd.merge_asof(left, right, on="n", by="k"))


def test_a_pandas_result_can_be_changed():
    for frame in (hz.asof_join(TRADES, pa.table(QUOTES)), hz.Session().sql("SELECT 1.5 bid")):
        frame = frame.to_pandas() if isinstance(frame, hz.Result) else frame
        frame.loc[0, "bid"] = -1
        assert frame.bid[0] == -1


def test_an_index_is_a_time_and_is_kept():
    trades, quotes = TRADES.set_index("ts"), QUOTES.set_index("ts").rename_axis(None)
    options = dict(left_index=True, right_index=True, by=["symbol", "venue"])
    expected = pd.merge_asof(trades, quotes, **options)
    pd.testing.assert_frame_equal(hz.asof_join(trades, quotes, **options), expected)
    pd.testing.assert_frame_equal(hz.asof_join(trades, quotes, by=["symbol", "venue"]), expected)


def test_names_are_never_sql_and_never_lost():
    time, key = 'the "time"; --', "a.b"
    left = pd.DataFrame({time: [5, 1], key: ["k", "k"], "x": [0, 0], "x_right": [1, 1], 7: [2, 2]})
    right = pd.DataFrame({time: [2, 2], "K": ["k", "k"], "x": [{}, 8], "horizon": [2, 1]})
    joined = hz.horizon_join(
        left, right, 0, on=time, left_by=key, right_by="K", tiebreak="horizon", matched_time=True
    )
    added = ["horizon", "K", "x_right_right", "horizon_right", f"{time}_right"]
    assert joined.columns.tolist() == [*left.columns, *added]
    assert joined.iloc[0].tolist()[5:] == [0, "k", {}, 2, 2]
    assert joined.iloc[1, 6:].isna().all()


def test_pandas_types_are_kept():
    quotes = QUOTES.astype({"seq": "Int32", "note": "category"}).assign(
        at=QUOTES.ts.dt.tz_localize("Asia/Tokyo"), thing=pd.Series(["a"] * 500, dtype=object)
    )
    joined = hz.asof_join(TRADES, quotes, on="ts", by=["symbol", "venue"], tolerance="1s")
    added = ["seq", "bid", "note", "at", "thing"]
    assert joined.dtypes[added].tolist() == quotes.dtypes[added].tolist()


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow", "path"])
def test_empty_sides_and_missing_values(tmp_path, kind):
    def join(left, right):
        tables = (
            as_kind(left, kind, tmp_path / "l.parquet"),
            as_kind(right, kind, tmp_path / "r.pq"),
        )
        return pl.DataFrame(hz.asof_join(*tables, by="symbol"))["bid"].to_list()

    assert join(TRADES[:0], QUOTES) == []
    assert join(TRADES[:2], QUOTES[:0]) == [None, None]
    left = pd.DataFrame({"ts": pd.to_datetime([None, 9, 9]), "symbol": ["A", None, "A"]})
    assert join(left, left.assign(bid=[1.0, 2.0, 3.0])) == [None, None, 3.0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on": "time"}, "left has no column 'time'"),
        ({"direction": "back"}, "direction must be"),
        ({"tolerance": 5}, "has no unit"),
        ({"tolerance": "-1s"}, "(?i)tolerance"),
        ({"on": "venue", "tolerance": "1s"}, "integer"),
        ({"left_by": "symbol"}, "as many columns"),
        ({"on": "ts", "left_on": "ts"}, "either"),
        ({"on": "symbol"}, "time"),
    ],
)
def test_bad_arguments_name_their_cause(options, message):
    with pytest.raises(hz.HorizonError, match=message):
        hz.asof_join(TRADES, QUOTES, **options)


def test_a_zone_on_one_side_and_an_unknown_option_are_refused():
    with pytest.raises(hz.HorizonError, match="zone"):
        hz.asof_join(TRADES, QUOTES.assign(ts=QUOTES.ts.dt.tz_localize("UTC")))
    with pytest.raises(TypeError, match="'strategy' is not an option"):
        hz.asof_join(TRADES, QUOTES, strategy="forward")


def horizons(offsets):
    return hz.horizon_join(TRADES[:1], QUOTES, offsets)["horizon"].tolist()


def test_offsets_in_every_spelling():
    spellings = ["1.5s", "1s 500ms", pd.Timedelta("1.5s"), np.timedelta64(1500, "ms")]
    assert horizons(spellings) == [timedelta(seconds=1.5)]
    assert horizons(np.array([-1, 2], "m8[m]")) == horizons(["-1m", "2min"])
    for bad in ["5T", "1mo", "0.5ns", "", "999999d", np.timedelta64(1, "M"), 1.5, []]:
        with pytest.raises(hz.HorizonError):
            horizons(bad)


def test_log_offsets_are_round_and_distinct():
    assert horizons(hz.log_offsets("1ms", "1s", 7)) == horizons(
        ["1ms", "3.2ms", "10ms", "32ms", "100ms", "320ms", "1s"]
    )
    assert hz.log_offsets("1ns", "4ns", 50) == [np.timedelta64(n, "ns") for n in (1, 2, 3, 4)]
    assert horizons(hz.log_offsets("-100s", "-1s", 3)) == horizons(["-100s", "-10s", "-1s"])
    with pytest.raises(hz.HorizonError, match="neither may be 0"):
        hz.log_offsets(0, "1s", 5)
