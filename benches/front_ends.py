"""Times the Python package and the shell: against Rust, and against pandas and Polars.

python benches/front_ends.py frames --rows 10000000 --symbols 100
python benches/front_ends.py overhead --trades T.parquet --quotes Q.parquet --query Q.sql
"""

import argparse
import io
import re
import statistics
import subprocess
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow.parquet as pq

import datafusion_horizon as hz


def medians(runs: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Milliseconds for each run. They take turns, so that a slow spell falls on all."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(repeats):
        for name, run in runs.items():
            start = time.perf_counter()
            result = run()
            times[name].append((time.perf_counter() - start) * 1e3)
            del result
    return {name: statistics.median(taken) for name, taken in times.items()}


def ticks(seed: int, rows: int, symbols: int, values: list[str]) -> pl.DataFrame:
    """In time order, 0 to 400 µs apart, with symbols as plain strings."""
    random = np.random.default_rng(seed)
    columns: dict[str, Any] = {"ts": random.integers(0, 400_000, rows).cumsum().view("M8[ns]")}
    if symbols:
        names = pl.Series([f"S{n}" for n in range(symbols)])
        columns["symbol"] = names.gather(random.integers(0, symbols, rows))
    return pl.DataFrame(columns | {name: random.random(rows) for name in values})


def frames(arguments: argparse.Namespace) -> None:
    """`asof_join` against each library's own, with its frames in and out."""
    warnings.filterwarnings("ignore", "Sortedness")
    trades = ticks(1, arguments.rows, arguments.symbols, ["price"])
    quotes = ticks(2, arguments.rows, arguments.symbols, ["bid", "ask"])
    by = "symbol" if arguments.symbols else None
    rivals: dict[str, tuple[Any, Any, Any, Any]] = {
        "pandas": (trades.to_pandas(), quotes.to_pandas(), pd.merge_asof, pd.testing),
        "Polars": (trades, quotes, pl.DataFrame.join_asof, polars.testing),
    }
    for name, (left, right, theirs, testing) in rivals.items():
        runs = {
            "ours": partial(hz.asof_join, left, right, on="ts", by=by),
            "theirs": partial(theirs, left, right, on="ts", by=by),
        }
        testing.assert_frame_equal(runs["ours"](), runs["theirs"](), check_exact=True)
        taken = medians(dict(runs), arguments.repeats)
        ratio = taken["theirs"] / taken["ours"]
        print(f"{name} {taken['theirs']:.2f} ms, asof_join {taken['ours']:.2f} ms: {ratio:.2f}x")


def output_of(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)


def warm_median(report: str) -> float:
    return statistics.median(map(float, re.findall(r"([\d.]+) ms", report)[1:]))


def overhead(arguments: argparse.Namespace) -> None:
    """One query through each interface, from SQL text to last row, after a warm-up."""
    tables = {"fx_trades": arguments.trades, "market_data": arguments.quotes}
    named = [f"--table={name}={path}" for name, path in tables.items()]
    query, runs = arguments.query.read_text().rstrip("; \n"), arguments.repeats + 1
    source = "memory" if arguments.memory else "parquet"
    rust = [arguments.bin / "horizon-bench", f"--source={source}", f"--repeats={runs}"]
    taken = {"Rust": warm_median(output_of(*rust, *named, f"--file={arguments.query}").stdout)}

    session = hz.Session(progress=False)
    for name, path in tables.items():
        if arguments.memory:
            table = pq.read_table(path, read_dictionary=["symbol", "side"]).unify_dictionaries()
            session.register(name, table, sorted_by="timestamp")
        else:
            session.register(name, path)
    answer = session.sql(query).to_polars()
    taken |= medians({"Python": lambda: session.sql(query).to_arrow()}, arguments.repeats)

    # The shell has no way to declare a table's order, so it is timed on files alone.
    if not arguments.memory:
        shell = [arguments.bin / "horizon", "--timing", "--format=csv", *named]
        done = output_of(*shell, *["-c", query] * runs)
        taken["shell"] = warm_median(done.stderr)
        first = "\n".join(done.stdout.splitlines()[: len(answer) + 1])
        printed = pl.read_csv(io.StringIO(first), schema=answer.schema)
        polars.testing.assert_frame_equal(printed, answer, check_row_order=False)
    print(", ".join(f"{name} {milliseconds:.1f} ms" for name, milliseconds in taken.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("frames", help=frames.__doc__)
    command.add_argument("--rows", type=int, default=10_000_000, help="on each side")
    command.add_argument("--symbols", type=int, default=100, help="0 for a join with no key")
    command.set_defaults(run=frames)

    command = commands.add_parser("overhead", help=overhead.__doc__)
    for name in ("--trades", "--quotes", "--query"):
        command.add_argument(name, type=Path, required=True)
    command.add_argument("--memory", action="store_true", help="load the tables beforehand")
    command.add_argument("--bin", type=Path, default=Path("target/release"))
    command.set_defaults(run=overhead)

    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
