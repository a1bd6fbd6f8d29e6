"""The worker's end of the conversation with its host."""

import itertools
import json
import os
import threading
from collections.abc import Sequence
from typing import Any

from stepwell_sandbox.snapshot import ChunkMissing
from stepwell_sandbox.wire.frames import OUT_OF_MEMORY, PREFIX, encode

Message = dict[str, Any]
_REQUESTS = 0
"""The id under which the host's own requests arrive."""


class Channel:
    """Safe for many threads. Whichever of them waits does the reading, so a reply costs no thread switch.

    If the stream breaks, or an exception leaves it in the middle of a frame, the process ends.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._ids = itertools.count(_REQUESTS + 1)
        self._writing = threading.Lock()
        self._turn = threading.Condition()
        self._reading = False
        self._arrived: dict[int, Message] = {}
        self._targets: dict[int, memoryview] = {}

    def send(self, message: Message, payload: Any = b"") -> None:
        view = memoryview(payload)
        head = encode(message, view.nbytes)
        with self._writing:
            try:
                self._write(memoryview(head))
                if view.nbytes:
                    self._write(view.cast("B"))
            except BaseException:
                os._exit(1)

    def ask(self, message: Message, payload: Any = b"") -> Message:
        """The host's reply, with its bytes under `payload`."""
        number = next(self._ids)
        self.send({**message, "id": number}, payload)
        return self._wait(number)

    def next_request(self) -> Message:
        return self._wait(_REQUESTS)

    def put(self, pieces: Sequence[Any]) -> list[str]:
        if not pieces:
            return []
        for piece in pieces:
            self.send({"kind": "put"}, piece)
        keys: list[str] = self.ask({"kind": "keys", "count": len(pieces)})["keys"]
        return keys

    def read_into(self, keys: Sequence[str], target: memoryview) -> None:
        number = next(self._ids)
        self._targets[number] = target.cast("B") if target.nbytes else memoryview(bytearray())
        try:
            self.send({"kind": "read", "id": number, "keys": list(keys), "size": target.nbytes})
            reply = self._wait(number)
        finally:
            del self._targets[number]
        if "error" in reply:
            raise ChunkMissing(reply["error"])

    def _wait(self, number: int) -> Message:
        while True:
            with self._turn:
                while self._reading and number not in self._arrived:
                    self._turn.wait()
                if number in self._arrived:
                    return self._arrived.pop(number)
                self._reading = True
            message = self._read_message()
            with self._turn:
                self._arrived[message.get("id", _REQUESTS)] = message
                self._reading = False
                self._turn.notify_all()

    def _read_message(self) -> Message:
        try:
            while True:
                _, header_size, size = PREFIX.unpack(self._read(PREFIX.size))
                message: Message = json.loads(self._read(header_size))
                if "at" not in message:
                    return message | {"payload": self._read(size)}
                self._fill(self._targets[message["id"]][message["at"] : message["at"] + size])
        except MemoryError:
            os._exit(OUT_OF_MEMORY)
        except BaseException:
            os._exit(1)

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        self._fill(memoryview(data))
        return data

    def _fill(self, target: memoryview) -> None:
        while target.nbytes:
            count = os.readv(self._descriptor, [target])
            if not count:
                raise EOFError
            target = target[count:]

    def _write(self, data: memoryview) -> None:
        while data.nbytes:
            data = data[os.write(self._descriptor, data) :]
