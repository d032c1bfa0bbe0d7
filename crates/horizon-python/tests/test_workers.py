import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import datafusion_horizon as hz

MARKOUT = """SELECT h.offset, count(q.price) AS matched, sum(q.price) AS total
    FROM trades t HORIZON JOIN quotes q ON symbol LIST (-1s, 0, 5s) AS h ORDER BY h.offset"""


@pytest.fixture
def workers(environment, monkeypatch):
    monkeypatch.setenv("HORIZON_TOKEN", "a-secret-for-tests")
    command = [sys.executable, "-m", "datafusion_horizon", "worker", "--listen", "127.0.0.1:0"]
    environment |= {"HORIZON_TOKEN": "a-secret-for-tests"}
    processes = [
        subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    try:
        yield [process.stderr.readline().split()[-1] for process in processes]
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def ticks(seconds):
    return pd.DataFrame(
        {"ts": pd.to_datetime(seconds, unit="s"), "symbol": seconds % 3, "price": seconds}
    )


def test_a_frame_joins_files_on_the_workers(workers, tmp_path):
    folder = tmp_path / "quotes"
    folder.mkdir()
    for day in range(3):
        ticks(np.arange(5_000) + day * 5_000).to_parquet(folder / f"{day}.parquet")
    alone, cluster = hz.Session(), hz.Session(workers=workers)
    cluster.sql("SET distributed.file_scan_config_bytes_per_partition = 1")
    for session in (alone, cluster):
        session.register("trades", ticks(np.arange(0, 15_000, 101)))
        session.register("quotes", folder)

    assert cluster.sql(MARKOUT).to_arrow() == alone.sql(MARKOUT).to_arrow()
    plan = cluster.sql(f"EXPLAIN ANALYZE {MARKOUT}").to_arrow()["plan"][0].as_py()
    assert "HorizonSieveExec" in plan


def test_workers_need_the_secret(monkeypatch):
    monkeypatch.delenv("HORIZON_TOKEN", raising=False)
    with pytest.raises(hz.HorizonError, match="set HORIZON_TOKEN"):
        hz.Session(workers=["http://127.0.0.1:1"])
