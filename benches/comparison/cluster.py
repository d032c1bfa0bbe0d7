"""Times markouts on workers with one core each, against one process with two."""

import os
import re
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from .answers import canonical, difference
from .cases import OURS, Case
from .engines import horizon
from .measure import Options

SHELL = os.environ.get("HORIZON_BINARY", str(horizon.TARGET / "release" / "horizon"))
WORKLOADS = ["markouts/sparse/parquet", "markouts/equity/parquet"]
FILES = 4
RUNS = 3
MULTIPLES = {"": 1.0, " K": 1e3, " M": 1e6, " B": 1e9}


def run(cases: list[Case], options: Options) -> int:
    """Prints a line of figures for each case. It needs Linux and two cores."""
    os.environ["HORIZON_TOKEN"] = secrets.token_hex(32)
    cores = sorted(os.sched_getaffinity(0))[:2]
    for case in cases:
        tables = dict(options.setup(case, OURS).tables)
        quotes = pq.read_metadata(tables["market_data"]).num_rows
        tables["market_data"] = _split(tables["market_data"])
        shell = [SHELL, "--threads=2", "--format=csv"]
        shell += [f"--table={name}={path}" for name, path in tables.items()]
        sql = horizon.sql(case.query)

        alone, expected = _time(shell, sql, cores)
        times = []
        for count in (1, 2):
            with ExitStack() as workers:
                urls = [workers.enter_context(_worker(core)) for core in cores[:count]]
                coordinator = [*shell, f"--workers={','.join(urls)}"]
                seconds, answer = _time(coordinator, sql, cores)
                if wrong := difference(expected, answer):
                    print(f"{case.name} on {count} workers: {wrong}")
                    return 1
                times.append(seconds)
                moved = _rows_moved(coordinator, sql) if count == 2 else 0
        one, two = times
        print(
            f"{case.name}: one process {alone:.2f} s, one worker {one:.2f} s,"
            f" two workers {two:.2f} s ({one / two:.2f}x one worker's speed,"
            f" {two / alone:.2f}x one process's time),"
            f" {moved / quotes:.2%} of the quotes moved",
            flush=True,
        )
    return 0


def _split(file: Path) -> Path:
    """A folder with the file's row groups in several files, written unless it is there."""
    folder = file.with_suffix("")
    if not folder.exists():
        unfinished = file.with_suffix(".splitting")
        unfinished.mkdir(exist_ok=True)
        source = pq.ParquetFile(file)
        groups = source.num_row_groups
        for part in range(FILES):
            path = unfinished / f"{part}.parquet"
            with pq.ParquetWriter(path, source.schema_arrow) as writer:
                for group in range(part * groups // FILES, (part + 1) * groups // FILES):
                    writer.write_table(source.read_row_group(group))
        unfinished.rename(folder)
    return folder


@contextmanager
def _worker(core: int) -> Iterator[str]:
    with subprocess.Popen(
        [SHELL, "worker", "--listen=127.0.0.1:0", "--threads=1"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=partial(os.sched_setaffinity, 0, [core]),
    ) as process:
        try:
            assert process.stderr is not None
            yield process.stderr.readline().split()[-1]
        finally:
            process.kill()


def _time(shell: list[str], sql: str, cores: list[int]) -> tuple[float, pa.Table]:
    """The median time after a warm-up, and the answer."""
    done = subprocess.run(
        [*shell, "--timing", *[f"--command={sql}"] * (1 + RUNS)],
        capture_output=True,
        check=True,
        preexec_fn=partial(os.sched_setaffinity, 0, cores),
    )
    times = re.findall(r"in ([\d.]+) ms", done.stderr.decode())[1:]
    lines = [line for line in done.stdout.splitlines(keepends=True) if line.strip()]
    answer = pyarrow.csv.read_csv(BytesIO(b"".join(lines[: len(lines) // (1 + RUNS)])))
    return median(map(float, times)) / 1000, canonical(answer)


def _rows_moved(shell: list[str], sql: str) -> float:
    """The rows that left the workers' sieves."""
    plan = subprocess.check_output([*shell, "-c", f"EXPLAIN ANALYZE {sql}"], text=True)
    kept = re.findall(r"HorizonSieveExec.*?rows_kept=([\d.]+)( [KMB])?", plan)
    if not kept:
        raise RuntimeError(f"the quotes were not sieved on the workers:\n{plan}")
    return sum(float(count) * MULTIPLES[multiple] for count, multiple in kept)
