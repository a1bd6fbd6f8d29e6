"""Incremental snapshots of a namespace, its workspace files and the interpreter's settings."""

from stepwell_sandbox.snapshot.contract import ChunkIO, ChunkMissing, Committed, Loaded, Refused, Undone
from stepwell_sandbox.snapshot.tracker import Tracker

__all__ = ["ChunkIO", "ChunkMissing", "Committed", "Loaded", "Refused", "Tracker", "Undone"]
