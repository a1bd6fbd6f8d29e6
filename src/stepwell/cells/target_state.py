"""Turning the head of the log into the `TargetState` that the interpreter brings a worker to."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from stepwell.cells.recording import recorded_host
from stepwell.events import Assigned, CellFinished
from stepwell.log import View
from stepwell.schema.state import Chunks
from stepwell.worker.operations import Assign, HostFunction, RunCell, Step, TargetState

FUNCTIONS = (
    HostFunction("submit", "submit(value): give the answer, and end the cell and the turn."),
    HostFunction("history"),
    HostFunction("llm_query", "llm_query(prompt, output=None): one reply of a language model."),
    HostFunction("llm_query_batch", "llm_query_batch(prompts, output=None, concurrency=None): many, in order."),
    HostFunction("spawn", "spawn(task, variables=None, *, tools=None, output=None): what a child session submits."),
    HostFunction("continue_as", "continue_as(task, **variables): start afresh with only these."),
    HostFunction("note", "note(key, text): keep a note that survives compaction."),
    HostFunction("sql.query"),  # How sql() queries a database on the host. No code can spell the name.
)
_RESERVED = frozenset(("display", "load_table", *(function.name for function in FUNCTIONS)))


def reserved_names(view: View) -> frozenset[str]:
    return _RESERVED | {tool.name for tool in view.options.tools}


def target_state_of(view: View, chunks: Chunks, inputs: Mapping[str, Path], libraries: Sequence[Path]) -> TargetState:
    namespace = view.namespace
    return TargetState(
        id=namespace.step_id,
        manifest=namespace.manifest,
        steps=lambda: [
            step_of(event, view, chunks) for event in view.path if isinstance(event, Assigned | CellFinished)
        ],
        readonly=frozenset(namespace.bindings),
        inputs=inputs,
        libraries=libraries,
        functions=(*FUNCTIONS, *(HostFunction(tool.name, tool.description) for tool in view.options.tools)),
        describe_variables=view.options.previews != "off",
    )


def step_of(event: Assigned | CellFinished, view: View, chunks: Chunks) -> Step:
    """Undone cells are steps too, since what they did to a connection or a generator has lasted."""
    if isinstance(event, Assigned):
        return Step(event.id, Assign(event.values, event.removed), event.commit.delta)
    cell = view.history.cells[event.cell]
    action = RunCell(cell.started.code, cell.started.on_error, partial(recorded_host, cell, view.history.items, chunks))
    if event.commit is None:
        return Step(cell.step, action, {}, undone=True)
    return Step(cell.step, action, event.commit.delta, value=event.output.value)
