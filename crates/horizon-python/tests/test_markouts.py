import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import datafusion_horizon as hz

START = pd.Timestamp("2025-03-04 09:30", tz="America/New_York")
HOURS = ("09:30", "16:00", "America/New_York")
DAY = 86_400


def at(seconds, **columns):
    return pd.DataFrame({"ts": START + pd.to_timedelta(seconds, unit="s"), **columns})


def random_market(seed, seconds=4000, trades=1500):
    """A random walk for each of two symbols, and trades whose sides come in long runs."""
    random = np.random.default_rng(seed)
    mids = 100 + random.normal(0, 0.01, (seconds, 2)).cumsum(axis=0)
    quotes = at(np.repeat(np.arange(seconds), 2), symbol=["A", "B"] * seconds)
    quotes = quotes.assign(bid=mids.ravel() - 0.01, ask=mids.ravel() + 0.01)
    times, symbols = np.sort(random.integers(0, seconds, trades)), random.integers(0, 2, trades)
    return quotes, at(
        times,
        symbol=np.array(["A", "B"])[symbols],
        price=mids[times, symbols],
        side=np.where(times // 500 % 2, "buy", "SELL"),
        size=random.integers(1, 100, trades),
    )


@pytest.mark.parametrize("weight", [None, "size"])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_means_and_errors_agree_with_pandas(weight, convert):
    quotes, trades = random_market(1)
    options = dict(by="symbol", group_by="symbol", weight=weight, block="5m")
    result = hz.markouts(convert(trades), convert(quotes), ["-5s", "1m"], **options).to_pandas()
    assert len(result) == 4

    for row in result.itertuples():
        own, book = (table[table.symbol == row.symbol] for table in (trades, quotes))
        targets = own.assign(target=own.ts + pd.Timedelta(seconds=int(row.horizon_s)))
        book = book.rename(columns={"ts": "target"}).astype({"target": targets.target.dtype})
        pairs = pd.merge_asof(targets, book, on="target").dropna()
        pairs = pairs[pairs.target <= book.target.max()]
        sign = np.where(pairs.side == "buy", 1, -1)
        bps = 10_000 * sign * ((pairs.bid + pairs.ask) / 2 - pairs.price) / pairs.price
        weights = pairs[weight] if weight else 1 + 0 * bps
        mean = np.average(bps, weights=weights)
        blocks = (weights * (bps - mean)).groupby(pairs.ts.dt.floor("5min")).sum()
        error = np.sqrt((blocks**2).sum() * len(blocks) / (len(blocks) - 1)) / weights.sum()
        assert (row.matched, row.blocks) == (len(pairs), len(blocks))
        assert (row.markout_bps, row.std_error_bps) == pytest.approx((mean, error), rel=1e-9)


def test_the_default_error_is_the_spread_of_the_mean():
    """Each of many independent markets is a group, so their means show the true error."""
    markets = [[t.assign(market=n) for t in random_market(n, 3000, 600)] for n in range(40)]
    quotes, trades = (pd.concat(tables) for tables in zip(*markets, strict=True))
    result = hz.markouts(trades, quotes, "1m", by=["market", "symbol"], group_by="market")
    curves = result.to_pandas()
    assert 0.75 < curves.std_error_bps.mean() / curves.markout_bps.std() < 1.33


def test_bad_quotes_and_the_end_of_the_feed_are_unmatched_and_carry_no_weight():
    quotes = at(
        range(6), bid=[99, 0, np.nan, 103, 101, 100.0], ask=[101, 101, 101, 102, 101, np.inf]
    )
    trades = at([0, 4], price=100.0, side=[1, -1], size=[1, 9])
    horizons = [f"{n}s" for n in range(-1, 7)]
    result = hz.markouts(trades, quotes, horizons, weight="size")
    curve = result.to_arrow().to_pydict()
    assert curve["matched"] == [0, 2, 0, 0, 0, 1, 0, 0]
    assert curve["markout_bps"] == [None, -90, None, None, None, 100, None, None]
    assert result.unmatched == {"no_quote": 1, "after_last_quote": 6, "no_mid": 6}
    assert "horizons unmatched: 1 no_quote" in repr(result)


def test_trades_are_excluded_by_reason():
    quotes = at([0, 9], bid=99.0, ask=101.0)
    trades = at(
        [1, None, -1, 1, 1, 1, 1],
        price=[101, 101, 101, 0, np.nan, 101, 101],
        side=[" B", "B", "B", "S", "S", "S", None],
        size=[1, 1, 1, 1, 1, 0, 1],
    )
    result = hz.markouts(trades, quotes, ["0s", "1s"], weight="size", hours=HOURS)
    reasons = {"no_time": 1, "outside_hours": 1, "no_price": 2, "no_weight": 1, "no_side": 1}
    assert result.excluded == reasons
    assert result.to_arrow()["matched"].to_pylist() == [1, 1]


def test_the_close_and_the_night_end_a_match():
    close = 6.5 * 3600
    quotes = at([0, close + 5, DAY + 10, DAY + 99], bid=99.0, ask=101.0)
    trades = at([close - 1, close, DAY], price=100.0, side=1)
    result = hz.markouts(trades, quotes, ["1s", "1001ms", "20s"], hours=HOURS)
    assert result.to_arrow()["matched"].to_pylist() == [1, 0, 1]
    assert result.excluded == {"outside_hours": 1}
    assert result.unmatched == {"after_close": 2, "no_quote": 2}

    overnight = hz.markouts(trades, quotes, ["2s"], hours=("18:00", "16:00", "America/New_York"))
    assert (overnight.excluded, overnight.unmatched) == ({"outside_hours": 1}, {"after_close": 1})
    assert hz.markouts(trades, quotes, "0s", tolerance="1h").unmatched == {"stale_quote": 3}


def test_sides_come_from_the_quote_strictly_before():
    quotes = at([1, 2, 9], bid=[0.1, 5, 5], ask=[0.2, 5, 5])
    trades = at([1, 2, 2, 2], price=[1, 0.15, 0.1, 2.5])
    result = hz.markouts(trades, quotes, "0s", side="quote")
    assert result.excluded == {"no_mid_before": 1, "at_mid": 1}
    assert result.to_arrow()["markout_bps"].to_pylist() == [pytest.approx((-490_000 + 10_000) / 2)]


def test_a_one_sided_feed_must_be_filled_and_fills_in_row_order():
    quotes = at([0, 0, 0, 0, 5], bid=[90, 0, 100, 0, 1], ask=[0, 200, 0, 102, None])
    trades = at([1], price=100.0, side="buy")
    with pytest.raises(hz.HorizonError, match="5 of 5 quotes .* fill_quotes=True"):
        hz.markouts(trades, quotes, "0s")
    filled = hz.markouts(trades, quotes, "0s", fill_quotes=True)
    assert filled.to_arrow()["markout_bps"].to_pylist() == [100]
    assert hz.markouts(trades, quotes, "0s", fill_quotes=False).unmatched == {"no_mid": 1}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"side": "ask"}, {"by": "symbol"}, "has the side 'ask'"),
        ({"side": 0}, {"by": "symbol"}, "has the side 0"),
        ({"side": True}, {"by": "symbol"}, "has the side 'true'"),
        ({"price": "1"}, {"by": "symbol"}, "must be a number"),
        ({}, {}, "pass by='symbol'"),
        ({}, {"by": "symbol", "side": "way"}, "no column 'way'.*side='quote'"),
        ({}, {"by": "symbol", "hours": ("9.30am", "16:00", None)}, "not a time of day"),
        ({}, {"by": "symbol", "hours": ("9:30", "16:00", "Mars/Olympus")}, "Mars/Olympus"),
        ({"ts": pd.Timestamp(0)}, {"by": "symbol"}, "time zone"),
    ],
)
def test_what_would_mislead_is_refused(change, options, message):
    quotes, trades = random_market(1, 10, 5)
    with pytest.raises(hz.HorizonError, match=message):
        hz.markouts(trades.assign(**change), quotes, "1s", **options)


def test_names_are_never_sql_and_files_are_tables(tmp_path):
    quotes, trades = random_market(2, 200, 50)
    expected = hz.markouts(trades, quotes, "1s", by="symbol", group_by="symbol").to_pandas()
    odd = {"symbol": 'it\'s "a".b; --', "price": "Px $1"}
    trades.rename(columns=odd).to_csv(tmp_path / "t.csv", sep=";")
    quotes.rename(columns=odd).to_parquet(tmp_path / "q.parquet")
    options = dict(by=odd["symbol"], group_by=odd["symbol"], price="Px $1")
    result = hz.markouts(tmp_path / "t.csv", tmp_path / "q.parquet", "1s", **options)
    pd.testing.assert_frame_equal(result.to_pandas(), expected.rename(columns=odd))


def test_the_plot_has_a_curve_and_a_band_for_each_group():
    quotes, trades = random_market(3)
    result = hz.markouts(trades, quotes, ["0s", "50ms", "1m"], by="symbol", group_by="symbol")
    axes = result.plot()
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["A", "B"]
    assert [text.get_text() for text in axes.get_xticklabels()] == ["0", "50ms", "1m"]
    assert list(axes.lines[1].get_ydata()) == result.to_pandas().markout_bps.tolist()[3:]
    assert len(axes.collections) == 2


def test_one_call_reproduces_the_reference_study():
    if not {"HORIZON_TICKS", "HORIZON_CASES"} <= os.environ.keys():
        pytest.skip("set HORIZON_TICKS and HORIZON_CASES to the real ticks and their answers")
    ticks, cases = Path(os.environ["HORIZON_TICKS"]), Path(os.environ["HORIZON_CASES"])
    result = hz.markouts(
        ticks / "trades.parquet",
        ticks / "quotes.parquet",
        ["-1s", "0s", "50ms", "1s", "15s", "1m", "5m"],
        by="symbol",
        group_by="symbol",
        side="quote",
        fill_quotes=True,
        hours=HOURS,
    ).to_pandas()
    expected = pd.read_csv(cases / "study" / "expected.csv")
    assert result.matched.tolist() == expected.matched.tolist()
    pd.testing.assert_frame_equal(result[expected.columns], expected, rtol=1e-8)
