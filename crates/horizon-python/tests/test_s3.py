"""Reads and writes an S3-compatible server on loopback."""

import subprocess
import sys

import boto3
import pytest
from moto.server import ThreadedMotoServer


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(endpoint):
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    bucket = boto3.resource("s3", "us-east-1", endpoint_url=endpoint, **keys).Bucket("ticks")
    bucket.create()
    for day, bid in [("04", 1.5), ("05", 2.5)]:
        body = f"Quotes\r\nTS;Bid\r\n2025-03-{day} 09:30:00;{bid}\r\n"
        bucket.put_object(Key=f"quotes/day={day}/part.csv", Body=body)
    yield bucket
    bucket.objects.delete()


@pytest.fixture
def run(endpoint, environment):
    environment |= {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
    }
    return lambda *command: subprocess.run(command, env=environment, capture_output=True, text=True)


def keys(bucket):
    return [item.key for item in bucket.objects.all() if not item.key.startswith("quotes/")]


def test_the_shell_reads_files_folders_and_globs(shell, bucket, run):
    sql = """
        SELECT bid FROM 's3://ticks/quotes/day=05/part.csv';
        SELECT day, bid FROM 's3://ticks/quotes' ORDER BY day;
        SELECT sum(bid) AS bid FROM 's3://ticks/quotes/*/p*.csv'"""
    done = run(*shell, "--format", "csv", "-c", sql)
    assert (done.stdout, done.stderr) == ("bid\n2.5\nday,bid\n04,1.5\n05,2.5\nbid\n4.0\n", "")


def test_copy_replaces_an_object_only_on_success(shell, bucket, run):
    def copy(expression):
        query = f"SELECT {expression} AS x FROM generate_series(1, 50000)"
        return run(*shell, "-c", f"COPY ({query}) TO 's3://ticks/out.parquet'").returncode

    assert (copy("1"), copy("2"), copy("1 / (value - 40000)")) == (0, 0, 1)
    done = run(*shell, "--format", "csv", "-c", "SELECT sum(x) s FROM 's3://ticks/out.parquet'")
    assert done.stdout == "s\n100000\n"
    assert keys(bucket) == ["out.parquet"]


def test_a_frame_joins_files_in_a_bucket(bucket, run):
    program = """
import datetime, pyarrow as pa, datafusion_horizon as hz
trades = pa.table({"ts": [datetime.datetime(2025, 3, 6), datetime.datetime(2025, 3, 5)]})
print(hz.asof_join(trades, "s3://ticks/quotes/")["bid"].to_pylist())
"""
    done = run(sys.executable, "-c", program)
    assert (done.stdout, done.stderr) == ("[2.5, 1.5]\n", "")
