"""One adapter for each engine."""

from .base import Engine, Failed, Setup, Stopped
from .embedded import Embedded
from .horizon import Horizon
from .questdb import QuestDb

__all__ = ["Engine", "Failed", "Horizon", "Setup", "Stopped", "start"]


def start(engine: str, setup: Setup) -> Engine:
    """Starts an engine and loads its tables."""
    if engine == "horizon":
        return Horizon(setup)
    if engine == "questdb":
        return QuestDb(setup)
    return Embedded(engine, setup)
