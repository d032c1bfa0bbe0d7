"""Markouts, horizon joins and as-of joins on Apache DataFusion."""

from ._joins import asof_join, horizon_join
from ._markouts import Markouts, markouts
from ._native import VERSION as __version__
from ._native import HorizonError
from ._offsets import log_offsets
from ._result import Result
from ._session import Session

__all__ = [
    "HorizonError",
    "Markouts",
    "Result",
    "Session",
    "__version__",
    "asof_join",
    "horizon_join",
    "log_offsets",
    "markouts",
]
