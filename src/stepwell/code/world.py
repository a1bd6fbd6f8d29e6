"""A view of the log as the interpreter takes it."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from stepwell.code.recording import recorded_host
from stepwell.events import Assigned
from stepwell.interpreter.contract import Assign, Function, Run, Step, World
from stepwell.state import Chunks
from stepwell.views import CellRecord, View

FUNCTIONS = (
    Function("submit", "submit(value): give the answer, and end the cell and the turn."),
    Function("history"),
    Function("llm_query", "llm_query(prompt, output=None): one reply of a language model."),
    Function("llm_query_batch", "llm_query_batch(prompts, output=None, concurrency=None): many, in order."),
    Function("spawn", "spawn(task, variables=None, *, tools=None, output=None): what a child session submits."),
    Function("continue_as", "continue_as(task, **variables): start afresh with only these."),
    Function("note", "note(key, text): keep a note that survives compaction."),
)
_RESERVED = frozenset(("display", "load_table", *(function.name for function in FUNCTIONS)))


def reserved_names(view: View) -> frozenset[str]:
    return _RESERVED | {tool.name for tool in view.options.tools}


def world_of(view: View, chunks: Chunks, inputs: Mapping[str, Path], libraries: Sequence[Path]) -> World:
    namespace = view.namespace
    return World(
        id=namespace.step_id,
        manifest=namespace.manifest,
        steps=lambda: [_step(step, view, chunks) for step in namespace.steps],
        readonly=frozenset(namespace.bindings),
        inputs=inputs,
        libraries=libraries,
        functions=(*FUNCTIONS, *(Function(tool.name, tool.description) for tool in view.options.tools)),
    )


def _step(step: CellRecord | Assigned, view: View, chunks: Chunks) -> Step:
    if isinstance(step, Assigned):
        return Step(step.id, Assign(step.values, step.removed), step.commit.delta)
    host = partial(recorded_host, step, view.history.items, chunks)
    delta = step.finished.commit.delta if step.finished.commit else {}
    return Step(step.started.id, Run(step.started.code, step.started.on_error, host), delta)
