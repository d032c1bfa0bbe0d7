"""Seeded tick data, written once as PyArrow writes Parquet by default."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

Integers = NDArray[np.integer]
Columns = dict[str, object]

START_US = 1_736_121_600_000_000  # 2025-01-06T00:00:00
MAX_GAP_US = 400
ROW_GROUP_ROWS = 1024 * 1024  # PyArrow's default
RARE_SYMBOLS = 10
QUOTES_PER_RARE_SYMBOL = 100
RARE_TRADE_SHARE = 0.01
PRICE_LEVELS = 10_000
DEPTH_COLUMNS = tuple(f"depth_{level}" for level in range(18))


@dataclass(frozen=True)
class Symbols:
    """How often each symbol occurs: uniformly, or by Zipf's law with this exponent."""

    count: int
    zipf: float = 0.0

    def draw(self, rng: np.random.Generator, rows: int) -> Integers:
        if not self.zipf:
            return rng.integers(self.count, size=rows, dtype=np.int32)
        weights = np.arange(1, self.count + 1) ** -self.zipf
        return rng.choice(self.count, size=rows, p=weights / weights.sum())

    def names(self) -> pa.Array:
        return pa.array([f"S{code:05}" for code in range(self.count + RARE_SYMBOLS)])


@dataclass(frozen=True)
class Dataset(ABC):
    """The recipe for one file. Equal recipes share it."""

    rows: int
    symbols: Symbols
    #: Adds the symbol as an integer, as two columns, and as an undictionaried string.
    other_keys: bool = False

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> tuple[Integers, Integers]:
        """Every row's time and symbol code."""

    @abstractmethod
    def columns(self, times: Integers, symbols: pa.Array) -> Columns:
        """The columns of a run of rows."""

    def scaled(self, scale: float) -> "Dataset":
        return replace(self, rows=_scaled(self.rows, scale))

    def file(self, folder: Path, seed: int) -> Path:
        """The file in `folder`, which is generated unless it is there."""
        digest = hashlib.sha256(repr((self, seed)).encode()).hexdigest()[:8]
        kind = type(self).__name__.lower()
        path = folder / f"{kind}_{self.rows}_{digest}.parquet"
        if not path.exists():
            print(f"generating {path}", flush=True)
            partial = path.with_suffix(".partial")
            self._write(partial, np.random.default_rng(int(digest, 16)))
            partial.rename(path)
        return path

    def _write(self, path: Path, rng: np.random.Generator) -> None:
        times, codes = self.draw(rng)
        names = self.symbols.names()

        def row_group(start: int) -> pa.Table:
            rows = slice(start, start + ROW_GROUP_ROWS)
            columns = self.columns(times[rows], names.take(codes[rows]))
            if self.other_keys:
                columns |= _other_keys(codes[rows], names.take)
            return pa.table(columns)

        first = row_group(0)
        encoded = [name for name in first.column_names if name != "plain_symbol"]
        with pq.ParquetWriter(path, first.schema, use_dictionary=encoded) as writer:
            writer.write_table(first)
            for start in range(ROW_GROUP_ROWS, self.rows, ROW_GROUP_ROWS):
                writer.write_table(row_group(start))


@dataclass(frozen=True)
class Quotes(Dataset):
    """`market_data(timestamp, symbol, best_bid, best_ask)`, 0 to 400 µs apart."""

    rare: Literal["none", "scattered", "first"] = "none"
    order: Literal["time", "symbol", "shuffled"] = "time"
    depth: bool = False

    def draw(self, rng: np.random.Generator) -> tuple[Integers, Integers]:
        times = _clock(rng, self.rows, min_gap_us=0)
        codes = self.symbols.draw(rng, self.rows)
        rare_codes = self.symbols.count + np.arange(RARE_SYMBOLS)
        if self.rare == "scattered":
            rare_codes = rare_codes.repeat(QUOTES_PER_RARE_SYMBOL)
            codes[rng.integers(self.rows, size=len(rare_codes))] = rare_codes
        elif self.rare == "first":
            codes[:RARE_SYMBOLS] = rare_codes
        if self.order == "symbol":
            narrow = codes.astype(np.min_scalar_type(codes.max()))
            order = np.argsort(narrow, kind="stable")
            return times[order], codes[order]
        if self.order == "shuffled":
            rng.shuffle(times)
        return times, codes

    def columns(self, times: Integers, symbols: pa.Array) -> Columns:
        bid = _cents(times, salt=0)
        columns: Columns = {
            "timestamp": pa.array(times, pa.timestamp("us")),
            "symbol": symbols,
            "best_bid": bid / 100,
            "best_ask": (bid + 1 + bid % 5) / 100,
        }
        for salt, name in enumerate(DEPTH_COLUMNS if self.depth else (), start=1):
            columns[name] = _cents(times, salt) / 100
        return columns


@dataclass(frozen=True)
class Trades(Dataset):
    """`fx_trades(timestamp, symbol, side, price, quantity)`, in time order."""

    #: The number of quotes over whose time range the trades are spread.
    quotes: int = 0
    #: The share of that range, about its middle, that holds them.
    middle: float = 1.0
    rare: bool = False
    nanoseconds: bool = True

    def scaled(self, scale: float) -> "Trades":
        rows, quotes = _scaled(self.rows, scale), _scaled(self.quotes, scale)
        return replace(self, rows=rows, quotes=quotes)

    def draw(self, rng: np.random.Generator) -> tuple[Integers, Integers]:
        per_us = 1000 if self.nanoseconds else 1
        span = self.quotes * MAX_GAP_US // 2 * per_us
        margin = int(span * (1 - self.middle) / 2)
        times = START_US * per_us + rng.integers(margin, span - margin, self.rows)
        times.sort()
        codes = self.symbols.draw(rng, self.rows)
        if self.rare:
            rows = np.flatnonzero(rng.random(self.rows) < RARE_TRADE_SHARE)
            codes[rows] = self.symbols.count + rng.integers(RARE_SYMBOLS, size=len(rows))
        return times, codes

    def columns(self, times: Integers, symbols: pa.Array) -> Columns:
        return {
            "timestamp": pa.array(times, pa.timestamp("ns" if self.nanoseconds else "us")),
            "symbol": symbols,
            "side": pa.array(["buy", "sell"]).take(_cents(times, salt=1) % 2),
            "price": _cents(times, salt=2) / 100,
            "quantity": (_cents(times, salt=3) % 100 + 1) * 100.0,
        }


@dataclass(frozen=True)
class Ticks(Dataset):
    """`ticks(ts, symbol, price)`, 1 to 400 µs apart."""

    def draw(self, rng: np.random.Generator) -> tuple[Integers, Integers]:
        return _clock(rng, self.rows, min_gap_us=1), self.symbols.draw(rng, self.rows)

    def columns(self, times: Integers, symbols: pa.Array) -> Columns:
        return {
            "ts": pa.array(times, pa.timestamp("us")),
            "symbol": symbols,
            "price": _cents(times, salt=0) / 100,
        }


def _scaled(rows: int, scale: float) -> int:
    return max(round(rows * scale), 100)


def _clock(rng: np.random.Generator, rows: int, min_gap_us: int) -> Integers:
    times = rng.integers(min_gap_us, MAX_GAP_US, size=rows, endpoint=True)
    times[0] += START_US
    return np.cumsum(times, out=times)


def _cents(times: Integers, salt: int) -> Integers:
    """A price that is a hash of the time.

    A match on the wrong row changes the answer. A choice among tied rows, which
    DuckDB and ClickHouse leave open, does not.
    """
    mixed = (times.astype(np.uint64) + np.uint64(salt)) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(29)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(33)).astype(np.int32) % PRICE_LEVELS + PRICE_LEVELS


def _other_keys(codes: Integers, name: Callable[[Integers], pa.Array]) -> Columns:
    return {
        "plain_symbol": name(codes),
        "symbol_id": codes.astype(np.int64),
        "venue": name(codes % 5),
        "instrument": name(codes // 5),
    }
