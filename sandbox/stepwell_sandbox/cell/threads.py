"""Threads end with their cell: one that ran on would change variables behind the snapshot."""

import ctypes
import sys
import threading
import time
from types import FrameType

from stepwell_sandbox.cell.namespace import cell_frames
from stepwell_sandbox.cell.stopping import Stopped


def wait_for_threads(seconds: float) -> list[threading.Thread]:
    """The threads that still work for the cell after `seconds`."""
    deadline = time.monotonic() + seconds
    while (busy := _busy()) and time.monotonic() < deadline:
        time.sleep(0.002)
    return busy


def stop_threads(threads: list[threading.Thread]) -> bool:
    """Whether they ended. One that waits inside C code does not."""
    for thread in threads:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Stopped))
    return not wait_for_threads(0.2)


def _busy() -> list[threading.Thread]:
    if threading.active_count() == 1:
        return []
    frames = sys._current_frames()
    others = [thread for thread in threading.enumerate() if thread is not threading.main_thread()]
    return [thread for thread in others if thread.ident in frames and _works(thread, frames[thread.ident])]


def _works(thread: threading.Thread, frame: FrameType) -> bool:
    """The idle thread of a pool and the daemon of a library do no work for a cell."""
    idle = frame.f_code.co_name == "_worker" and frame.f_globals.get("__name__") == "concurrent.futures.thread"
    return bool(cell_frames(frame)) or not (thread.daemon or idle)
