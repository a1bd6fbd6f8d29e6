"""The worker's end of the conversation with its host."""

import itertools
import json
import os
import threading
from collections.abc import Sequence
from typing import Any, cast

from stepwell_sandbox.snapshot import ChunkMissing
from stepwell_sandbox.wire import protocol
from stepwell_sandbox.wire.constants import OUT_OF_MEMORY
from stepwell_sandbox.wire.frames import PREFIX, encode
from stepwell_sandbox.wire.protocol import ReplyT, WireMessage, WireRequest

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
        self._arrived: dict[int, WireMessage] = {}
        self._targets: dict[int, memoryview] = {}

    def send(self, message: WireMessage, payload: Any = b"") -> None:
        view = memoryview(payload)
        head = encode(message, view.nbytes)
        with self._writing:
            try:
                self._write(memoryview(head))
                if view.nbytes:
                    self._write(view.cast("B"))
            except BaseException:
                os._exit(1)

    def ask(self, request: WireRequest[ReplyT], payload: Any = b"") -> ReplyT:
        request.id = next(self._ids)
        self.send(request, payload)
        return cast(ReplyT, self._wait(request.id))

    def next_request(self) -> WireMessage:
        return self._wait(_REQUESTS)

    def put(self, pieces: Sequence[Any]) -> list[str]:
        if not pieces:
            return []
        for piece in pieces:
            self.send(protocol.PutChunk(), piece)
        return self.ask(protocol.KeysRequest(len(pieces))).keys

    def link(self, keys: Sequence[str]) -> str | None:
        return self.ask(protocol.LinkRequest(list(keys))).folder

    def read_into(self, keys: Sequence[str], target: memoryview) -> None:
        number = next(self._ids)
        self._targets[number] = target.cast("B") if target.nbytes else memoryview(bytearray())
        try:
            self.send(protocol.ReadRequest(list(keys), target.nbytes, id=number))
            reply = self._wait(number)
        finally:
            del self._targets[number]
        if isinstance(reply, protocol.FailureReply):
            raise ChunkMissing(reply.reason)

    def _wait(self, number: int) -> WireMessage:
        while True:
            with self._turn:
                while self._reading and number not in self._arrived:
                    self._turn.wait()
                if number in self._arrived:
                    return self._arrived.pop(number)
                self._reading = True
            message = self._read_message()
            with self._turn:
                self._arrived[message.id] = message
                self._reading = False
                self._turn.notify_all()

    def _read_message(self) -> WireMessage:
        try:
            while True:
                _, header_size, size = PREFIX.unpack(self._read(PREFIX.size))
                fields = json.loads(self._read(header_size))
                message = protocol.KINDS[fields.pop("kind")](**fields)
                if not isinstance(message, protocol.ChunkData):
                    message.payload = self._read(size)
                    return message
                self._fill(self._targets[message.id][message.at : message.at + size])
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
