"""The host's side of the worker: start it, talk to it, time it out, replace it."""

from stepwell.interpreter.interpreter import Interpreter
from stepwell.interpreter.process import warm_up

__all__ = ["Interpreter", "warm_up"]
