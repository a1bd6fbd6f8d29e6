"""A runtime in which a language model reasons by writing Python."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stepwell.util.imports import import_large

if TYPE_CHECKING:
    from stepwell.agent.results import Cell, Result
    from stepwell.cells.bindings import Lazy
    from stepwell.errors import (
        ConfigError,
        ConfinementError,
        InputError,
        ModelError,
        NoAnswer,
        NotFound,
        SessionBusy,
        StepwellError,
        StoreError,
        ToolError,
        TransferError,
        WorkerError,
    )
    from stepwell.hooks import Hooks
    from stepwell.memory import Profile, Rulebook, Skills
    from stepwell.messages import Image, Message, ToolCall, Usage
    from stepwell.models import ScriptedModel
    from stepwell.schema.settings import Limits, ModelSettings, Sandbox
    from stepwell.session.async_session import AsyncSession
    from stepwell.session.blocking import Session
    from stepwell.session.provenance import Lineage
    from stepwell.session.replay.replay_report import ReplayReport
    from stepwell.session.transcript import Transcript
    from stepwell.store import Store, open_store
    from stepwell.tools import MCPServer, tool

__version__ = "0.1.0"

__all__ = [
    "AsyncSession", "Cell", "ConfigError", "ConfinementError", "Hooks", "Image", "InputError", "Lazy", "Limits",
    "Lineage", "MCPServer", "Message", "ModelError", "ModelSettings", "NoAnswer", "NotFound", "Profile",
    "ReplayReport", "Result", "Rulebook", "Sandbox", "ScriptedModel", "Session", "SessionBusy", "Skills",
    "StepwellError", "Store", "StoreError", "ToolCall", "ToolError", "Transcript", "TransferError", "Usage",
    "WorkerError", "open_store", "tool",
]  # fmt: skip

# Names load on first use, so that `stepwell --help` and a short script pay only for what they touch.
_HOMES = {
    "cells.bindings": "Lazy",
    "hooks": "Hooks",
    "memory": "Profile Rulebook Skills",
    "messages": "Image Message ToolCall Usage",
    "models": "ScriptedModel",
    "session.blocking": "Session",
    "session.async_session": "AsyncSession",
    "session.replay.replay_report": "ReplayReport",
    "agent.results": "Cell Result",
    "session.provenance": "Lineage",
    "session.transcript": "Transcript",
    "schema.settings": "Limits ModelSettings Sandbox",
    "store": "Store open_store",
    "tools": "MCPServer tool",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'stepwell' has no attribute {name!r}")
    home = next((module for module, names in _HOMES.items() if name in names.split()), "errors")
    return getattr(import_large(f"stepwell.{home}"), name)


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(ipython: Any) -> None:
    """Add the magic `%%ask` to an IPython kernel. `%load_ext stepwell` calls this."""
    import_module("stepwell.cli.kernel_command").add_magics(ipython)
