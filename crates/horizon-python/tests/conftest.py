import os
import sys
from pathlib import Path

import pytest

import datafusion_horizon as hz

os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture
def session():
    return hz.Session(threads=2)


@pytest.fixture
def environment(tmp_path):
    """A child process's whole environment, so that none of the user's settings reach it."""
    package = Path(hz.__file__).parent.parent
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return kept | {"HOME": str(tmp_path), "PYTHONPATH": str(package), "TERM": "xterm"}


@pytest.fixture(params=["binary", "python"])
def shell(request):
    """The two ways to start the shell."""
    if request.param == "python":
        return [sys.executable, "-m", "datafusion_horizon"]
    if "HORIZON_BINARY" not in os.environ:
        pytest.skip("set HORIZON_BINARY to the horizon executable")
    return [os.environ["HORIZON_BINARY"]]
