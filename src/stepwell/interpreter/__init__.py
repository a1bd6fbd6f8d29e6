"""The host's side of the worker: start it, talk to it, time it out, replace it."""

from stepwell.interpreter.interpreter import Interpreter

__all__ = ["Interpreter"]
