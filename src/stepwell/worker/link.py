"""One conversation with a worker at a time: frames both ways, its output, and the chunks that it moves.

Nothing here blocks on the worker, which may have stopped reading or writing at any point.
"""

import contextlib
import os
import select
import signal
import socket
import time
from collections import deque
from collections.abc import Iterable, Iterator

from stepwell.errors import ChunkError
from stepwell.schema.settings import Limits
from stepwell.schema.state import Blob, Chunks
from stepwell.worker import bytecode_cache, validation
from stepwell.worker.capture import Capture
from stepwell.worker.fonts import font_list
from stepwell.worker.process import Process
from stepwell.worker.store_chunks import ChunkLinkFolder, StoreChunks
from stepwell.worker.thread import WakeupPipe
from stepwell.worker.validation import ProtocolError
from stepwell_sandbox.wire import protocol
from stepwell_sandbox.wire.constants import CHUNK_BYTES, IMAGE_BYTES, OUT_OF_MEMORY
from stepwell_sandbox.wire.frames import FrameError, FrameParser, WireFrame, encode

_HEADER_BYTES = 256 << 20
_PIPE_BYTES = 1 << 20
_LEAST_CHUNK_COST = 4096
_LINK_COST = 64 << 10
_BACKLOG = 100_000
_SENDS_IN_A_ROW = 32
_GATHER_SECONDS = 0.002
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)


class WorkerExited(Exception):
    """The worker has ended. `type` and the message become the error of its cell."""

    def __init__(self, type: str, message: str) -> None:
        super().__init__(message)
        self.type = type


class Link:
    def __init__(
        self, process: Process, limits: Limits, chunks: Chunks, wakeup: WakeupPipe, links: ChunkLinkFolder | None = None
    ) -> None:
        self.process = process
        self.known: set[str] = set()
        """The chunks that this worker was given or has put: all that it may read or name."""
        self.capture = Capture(limits)
        self.host_seconds = 0.0
        """Time spent on the host's own work for the worker, which no limit charges to it."""
        self.header_bytes = 0
        """The size of the latest message, without its payload."""
        self._limits = limits
        self._chunks = chunks
        self._wakeup = wakeup
        self._parser = FrameParser(_HEADER_BYTES + 6 * limits.output_chars, max(limits.value_mb << 20, IMAGE_BYTES))
        self._outbox: deque[Iterator[bytes]] = deque()
        self._unsent = memoryview(b"")
        self._new_keys: list[str] = []
        self._staged: list[str] = []
        self._unstored: bytearray | None = None
        """The latest chunk. It is stored once its key has been sent, so that the worker can go on meanwhile."""
        self._links = links
        self._allowance = 0
        self._poll, self._poll_channel = select.poll(), select.poll()
        self._poll_channel.register(process.channel, select.POLLIN)
        for descriptor in (wakeup.fileno(), process.channel.fileno(), *process.streams):
            self._poll.register(descriptor, select.POLLIN)

    def begin(self, capture: Capture) -> None:
        """Start a request. What was printed since the last one belongs to no cell."""
        self.read_output()
        self.capture = capture
        self._new_keys.clear()
        self._unstored = None
        # A pickle can be larger than its value, and a step may both store and load.
        self._allowance = (4 * self._limits.memory_mb + 2 * self._limits.workspace_mb) << 20

    def grant(self, entry: Blob) -> protocol.Fields:
        """Let the worker read the chunks of `entry`, and give the form in which it is sent."""
        self.known.update(entry.chunks)
        return {"meta": {}, **entry.model_dump(mode="json")}

    def release_chunks(self, kept: Iterable[Blob]) -> None:
        """Let gc free the chunks that the worker has put, unless they are in `kept`."""
        staged, self._staged = self._staged, []
        if staged and isinstance(self._chunks, StoreChunks):
            unused = set(staged).difference(*(entry.chunks for entry in kept))
            if unused:
                self._chunks.release(key for key in staged if key in unused)

    def send(self, message: protocol.WireMessage, payload: bytes = b"") -> None:
        self._queue([encode(message, len(payload)), payload])

    def receive(self, seconds: float) -> protocol.WireMessage | None:
        """Wait up to `seconds`, or until woken, for a message that is not about chunks or fonts."""
        try:
            self._flush()
            channel = self.process.channel.fileno()
            self._poll.modify(channel, select.POLLIN | (select.POLLOUT if self._unsent or self._outbox else 0))
            ready = dict(self._poll.poll(max(0, min(seconds, 3600)) * 1000))
            if self._wakeup.fileno() in ready:
                self._wakeup.clear()
            if ready.keys() & self.process.streams.keys() and self.read_output() < select.PIPE_BUF:
                # Let a trickle of output gather, rather than wake for each write. A frame still ends the wait.
                self._poll_channel.poll(_GATHER_SECONDS * 1000)
            frame = self._read_frame() if channel in ready else None
        except (EOFError, ConnectionError):
            raise self._died() from None
        except FrameError as error:
            raise ProtocolError(str(error)) from None
        if frame is None:
            return None
        message, self.header_bytes = validation.parse(frame), len(frame.header)
        return None if self._serve(message) else message

    def read_output(self) -> int:
        """Take all that the pipes hold, and give its size."""
        size = 0
        for descriptor, name in self.process.streams.items():
            with contextlib.suppress(BlockingIOError):
                if data := os.read(descriptor, _PIPE_BYTES):
                    self.capture.write(name, data)
                    size += len(data)
                else:
                    with contextlib.suppress(KeyError):
                        self._poll.unregister(descriptor)
        return size

    def kill(self) -> int:
        status = self.process.kill()
        self.read_output()
        return status

    def _died(self) -> WorkerExited:
        status = self.kill()
        if status == OUT_OF_MEMORY:
            return WorkerExited("MemoryError", out_of_memory(self._limits))
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        words = self.capture.last_line()
        return WorkerExited("WorkerDied", f"the worker ended unexpectedly ({how}){f': {words}' if words else ''}")

    def _read_frame(self) -> WireFrame | None:
        while True:
            try:
                with self._parser.space() as space:
                    count = self.process.channel.recv_into(space)
            except BlockingIOError:
                return None
            if not count:
                raise EOFError
            if frame := self._parser.advance(count):
                return frame

    def _queue(self, pieces: Iterable[bytes]) -> None:
        if len(self._outbox) > _BACKLOG:
            raise ProtocolError("requests without reading the replies")
        self._outbox.append(iter(pieces))

    def _flush(self) -> None:
        for _ in range(_SENDS_IN_A_ROW):
            if self._unsent:
                try:
                    self._unsent = self._unsent[self.process.channel.send(self._unsent, _NO_SIGNAL) :]
                except BlockingIOError:
                    return
            elif not self._outbox:
                return
            elif (piece := next(self._outbox[0], None)) is None:
                self._outbox.popleft()
            else:
                self._unsent = memoryview(piece)

    def _serve(self, message: protocol.WireMessage) -> bool:
        match message:
            case protocol.PutChunk(payload=payload):
                if len(payload) > CHUNK_BYTES:
                    raise ProtocolError("an oversized chunk")
                self._spend(len(payload))
                self._store_chunk()
                self._unstored = payload
            case protocol.KeysRequest(id=number, count=count):
                if self._unstored is not None and isinstance(self._chunks, StoreChunks):
                    new = [*self._new_keys, self._chunks.key_of(self._unstored)]
                else:
                    self._store_chunk()
                    new = self._new_keys
                keys = new[len(new) - count :]
                self.send(protocol.KeysReply(keys, id=number))
                with contextlib.suppress(ConnectionError):  # The next `receive` tells how the worker died.
                    self._flush()
                self._store_chunk()
                self._new_keys.clear()
                self.known.update(keys)
            case protocol.ReadRequest() | protocol.LinkRequest() if not self.known.issuperset(message.keys):
                raise ProtocolError("the key of a chunk that is not its own")
            case protocol.ReadRequest():
                self._queue(self._stream(message))
            case protocol.LinkRequest(keys, id=number):
                self._spend(len(keys) * _LINK_COST)
                if self._links:
                    with self._on_host_time():
                        self._links.offer(keys)
                self.send(protocol.LinkReply(str(self._links.path) if self._links else None, id=number))
            case protocol.FontsRequest(id=number):
                with self._on_host_time():
                    name, content = font_list()
                self.send(protocol.FontsReply(name, id=number), content)
            case protocol.Uncompiled(paths):
                bytecode_cache.compile_later(paths)
            case _:
                return False
        return True

    def _store_chunk(self) -> None:
        data, self._unstored = self._unstored, None
        if data is not None:
            with self._on_host_time():
                self._new_keys.append(self._chunks.put(data))
            self._staged.append(self._new_keys[-1])

    def _stream(self, request: protocol.ReadRequest) -> Iterator[bytes]:
        """One chunk is in memory at a time, and goes straight to its place in the worker."""
        at = 0
        try:
            for key in request.keys:
                with self._on_host_time():
                    data = self._chunks.get(key)
                self._spend(len(data))
                if at + len(data) <= request.size:
                    yield from (encode(protocol.ChunkData(at, id=request.id), len(data)), data)
                at += len(data)
            if at != request.size:
                raise ChunkError(f"its chunks hold {at:,} bytes, not {request.size:,}")
            yield encode(protocol.Acknowledged(id=request.id))
        except ChunkError as error:
            yield encode(protocol.FailureReply(str(error), id=request.id))

    def _spend(self, size: int) -> None:
        self._allowance -= max(size, _LEAST_CHUNK_COST)
        if self._allowance < 0:
            raise ProtocolError("more data in one step than its memory and workspace can hold")

    @contextlib.contextmanager
    def _on_host_time(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.host_seconds += time.monotonic() - started


def out_of_memory(limits: Limits) -> str:
    return f"out of memory under Limits(memory_mb={limits.memory_mb}); work in pieces, or delete variables"
