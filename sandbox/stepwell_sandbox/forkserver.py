"""Starts workers by forking. It runs no cell and sees no data, so each fork is as clean as a new Python.

The host writes one line of JSON for each request and reads one back. A worker stays unreaped until
the host asks, so its process id cannot pass to a stranger while the host may still signal it.
"""

import contextlib
import ctypes
import gc
import json
import os
import select
import signal
import socket
import sys
import time
from typing import Any, NoReturn

from stepwell_sandbox import worker

_PR_SET_PDEATHSIG = 1
_HOST_CHECK_SECONDS = 0.5


def serve() -> NoReturn:
    control = socket.socket(fileno=0)
    host = os.getppid()
    workers: set[int] = set()
    gc.freeze()
    gc.enable()  # The host has it off for the imports above.
    try:
        # The end of the stream is not enough: a fork of the host may keep it open.
        while os.getppid() == host:
            if select.select([control], [], [], _HOST_CHECK_SECONDS)[0]:
                _answer(control, workers)
    finally:
        for pid in workers:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        os._exit(0)


def _answer(control: socket.socket, workers: set[int]) -> None:
    line, descriptors, _, _ = socket.recv_fds(control, 1 << 16, 3)
    while not line.endswith(b"\n"):
        if not (more := control.recv(1 << 16)):
            raise EOFError
        line += more
    request = json.loads(line)
    reply: dict[str, Any]
    try:
        if "reap" in request:
            workers.discard(request["reap"])
            reply = {"status": os.waitstatus_to_exitcode(os.waitpid(request["reap"], 0)[1])}
        else:
            reply = {"pid": _fork(request, descriptors)}
            workers.add(reply["pid"])
    except OSError as error:
        reply = {"error": str(error)}
    for descriptor in descriptors:
        os.close(descriptor)
    control.sendall(json.dumps(reply).encode() + b"\n")


def _fork(request: dict[str, Any], descriptors: list[int]) -> int:
    server = os.getpid()
    if pid := os.fork():
        return pid
    try:
        # Standard input was the control socket; this takes it out of the worker's reach.
        for target, descriptor in enumerate(descriptors):
            os.dup2(descriptor, target)
            os.close(descriptor)
        os.setsid()
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if os.getppid() == server:
            os.environ.clear()
            os.environ.update(request["environment"])
            time.tzset()
            worker.serve()
    except BaseException as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
    os._exit(1)
