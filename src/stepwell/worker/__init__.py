"""The host's side of the worker: start it, talk to it, time it out, replace it."""

from stepwell.worker.interpreter import Interpreter
from stepwell.worker.process import warm_up

__all__ = ["Interpreter", "warm_up"]
