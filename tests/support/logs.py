"""Writes sessions straight into a store, as the journal would."""

import subprocess
import sys
from pathlib import Path

from stepwell.events import (
    CellFinished,
    CellStarted,
    ModelFinished,
    ModelStarted,
    Options,
    Rewound,
    SessionStarted,
    TurnEnded,
    TurnStarted,
    new_id,
)
from stepwell.messages import Usage
from stepwell.schema.state import Commit, Entry, Output


class Script:
    """One open session."""

    def __init__(self, store, session=None, *, parent=None, options=None, **fields):
        self.store = store
        self.id = session or new_id()
        self.writer = store.writer(self.id)
        self.head = parent
        self.events = []
        self.add(SessionStarted(options=Options(**options or {}), store=store.id, seed=1, **fields))

    @classmethod
    def resume(cls, store, session):
        self = cls.__new__(cls)
        self.store, self.id, self.writer = store, session, store.writer(session)
        self.events = store.events(session)
        self.head = next(event.id for event in reversed(self.events) if not event.aside)
        return self

    def add(self, *events):
        head, placed = self.head, []
        for seq, event in enumerate(events, len(self.events)):
            placed.append(event.model_copy(update={"session": self.id, "parent": head, "seq": seq}))
            head = head if event.aside else event.id
        self.writer.append(placed)
        self.head = head
        self.events += placed
        return head

    def entry(self, data):
        return Entry(size=len(data), chunks=(self.writer.chunks.put(data),))

    def cell(self, code="x = 1", stdout="", **variables):
        """Each variable is the bytes of its snapshot, or None to delete it."""
        delta = {name: data and self.entry(data) for name, data in variables.items()}
        started = CellStarted(code=code)
        finished = CellFinished(cell=started.id, output=Output(stdout=stdout), commit=Commit(delta=delta))
        return self.add(started, finished)

    def turn(self, prompt, answer="", status="finished", tokens=0):
        request = ModelStarted(model="m")
        reply = ModelFinished(request=request.id, model="m", usage=Usage(input_tokens=tokens, requests=1))
        started = TurnStarted(prompt=prompt, text=f"rendered {prompt}")
        return self.add(started, request, reply, TurnEnded(status=status, text=answer))

    def rewind(self, checkpoint):
        left, self.head = self.head, checkpoint
        self.add(Rewound(left=left))

    def close(self):
        self.writer.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def on_disk(store):
    """All bytes in the store's folder."""
    return b"".join(path.read_bytes() for path in store.path.rglob("*") if path.is_file())


def chunk_contents(store):
    return {path.read_bytes() for path in (store.path / "chunks").iterdir()}


def start_python(code, store, *, wrapper=()):
    """Another process, in which `store` is open and `Script` is imported."""
    prelude = (
        f"import os, sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
        "from support.logs import Script; from stepwell.store import open_store\n"
        f"store = open_store({str(store)!r})\n"
    )
    command = [*wrapper, sys.executable, "-u", "-c", prelude + code]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run_python(code, store, **options):
    with start_python(code, store, **options) as process:
        output, _ = process.communicate(timeout=90)
    assert process.returncode == 0
    return output
