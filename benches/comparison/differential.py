"""Seeded random joins, on our engine and on QuestDB, which must agree."""

import random
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from .answers import canonical, difference
from .datasets import START_US
from .engines import Failed, Horizon, Setup
from .engines.questdb import Server, jar
from .measure import Options

JOINS_PER_PAIR_OF_TABLES = 25
MICROSECONDS = {"U": 1, "T": 10**3, "s": 10**6, "m": 60 * 10**6, "h": 3600 * 10**6}


def run(options: Options, joins: int) -> int:
    """Prints each join that differs, and returns the exit status."""
    rng = random.Random(options.seed)
    differing = 0
    with TemporaryDirectory(dir=options.folder) as scratch:
        folder = Path(scratch)
        with closing(Server(folder / "root", folder, jar(), options.threads)) as server:
            for first in range(0, joins, JOINS_PER_PAIR_OF_TABLES):
                numbers = range(first, min(first + JOINS_PER_PAIR_OF_TABLES, joins))
                differing += _compare(rng, server, folder, numbers)
    print(f"{differing} of {joins} joins differ (seed {options.seed})")
    return int(differing > 0)


def _compare(rng: random.Random, server: Server, folder: Path, numbers: range) -> int:
    # Times and offsets lie on one grid, so that ties and exact hits are common.
    unit = rng.choice(list(MICROSECONDS))
    steps = rng.choice([5, 40, 300])
    tables = {}
    for name, sizes in {"trades": [1, 20, 300], "quotes": [1, 30, 500, 20_000]}.items():
        tables[name] = folder / f"{name}.parquet"
        pq.write_table(_table(rng, rng.choice(sizes), unit, steps), tables[name])
        server.ask(f"DROP TABLE IF EXISTS {name}")
        server.load(tables[name])
    setup = Setup(
        tables,
        rng.choice(["memory", "undeclared", "parquet"]),
        threads=rng.choice([1, 2, 5]),
        folder=folder,
        seed=0,
    )
    differing = 0
    with closing(Horizon(setup)) as ours:
        for number in numbers:
            sql = (_asof_join if rng.random() < 0.25 else _horizon_join)(rng, unit)
            ours.settings = (
                f"horizon.scan={rng.choice(['adaptive', 'backward', 'forward'])}",
                f"datafusion.execution.batch_size={rng.choice([7, 100, 8192])}",
            )
            expected = canonical(server.table(sql))
            try:
                ours.run_sql(sql)
                found = difference(expected, canonical(ours.answer()))
            except Failed as error:
                found = str(error)
            if found:
                differing += 1
                print(f"join {number}, {setup.source}, {ours.settings}\n  {sql}\n  {found}")
    return differing


def _table(rng: random.Random, rows: int, unit: str, steps: int) -> pa.Table:
    """`id` tells the rows apart, so that a sum of it shows any wrong match."""
    per_us, time_unit = rng.choice([(1, "us"), (1000, "ns")])
    jitter = rng.choice([0, 0, 1])
    times = sorted(
        (START_US + rng.randrange(steps) * MICROSECONDS[unit]) * per_us
        + rng.randint(-jitter, jitter)
        for _ in range(rows)
    )
    symbols = [f"S{code}" for code in range(rng.choice([1, 3, 12]))]
    weights = [(rank + 1) ** -rng.choice([0, 4]) for rank in range(len(symbols))]
    prices = [rng.random() if rng.random() < 0.9 else None for _ in times]
    return pa.table(
        {
            "timestamp": pa.array(times, pa.timestamp(time_unit)),
            "symbol": rng.choices(symbols, weights, k=rows),
            "venue": rng.choices(range(3), k=rows),
            "id": rng.sample(range(1, 10**6), rows),
            "price": pa.array(prices, pa.float64()),
        }
    )


def _on(rng: random.Random) -> str:
    keys = rng.choice([[], ["symbol"], ["symbol"], ["venue"], ["symbol", "venue"]])
    if not keys:
        return ""
    if rng.random() < 0.5:
        return f" ON ({', '.join(keys)})"
    return " ON " + " AND ".join(f"t.{key} = q.{key}" for key in keys)


def _where(rng: random.Random) -> str:
    filters = ["t.venue > 0", "t.symbol = 'S0'", "t.id % 3 = 1"]
    return f" WHERE {rng.choice(filters)}" if rng.random() < 0.3 else ""


def _horizon_join(rng: random.Random, unit: str) -> str:
    if rng.random() < 0.5:
        first = rng.randint(-20, 10)
        last, step = first + rng.randint(0, 30), rng.randint(1, 7)
        offsets = f"RANGE FROM {first}{unit} TO {last}{unit} STEP {step}{unit}"
    else:
        listed = sorted(rng.sample(range(-50, 50), rng.randint(1, 6)))
        offsets = f"LIST ({', '.join(f'{n}{unit}' if n else '0' for n in listed)})"
    keys = rng.sample(["h.offset", "t.symbol", "t.id", "q.venue"], rng.randint(0, 3))
    values = ["count() AS n", "count(q.id) AS matched", "sum(q.id) AS checksum"]
    values += rng.sample(["avg(q.price) AS a", "max(q.price - t.price) AS b"], 1)
    group = f" GROUP BY {', '.join(keys)}" if keys and rng.random() < 0.5 else ""
    return (
        f"SELECT {', '.join(keys + values)} FROM trades t HORIZON JOIN quotes q{_on(rng)}"
        f" {offsets} AS h{_where(rng)}{group}"
    )


def _asof_join(rng: random.Random, unit: str) -> str:
    tolerance = f" TOLERANCE {rng.randint(1, 9)}{unit}" if rng.random() < 0.6 else ""
    return (
        "SELECT t.id, q.id AS quote, q.price FROM trades t"
        f" ASOF JOIN quotes q{_on(rng)}{tolerance}{_where(rng)}"
    )
