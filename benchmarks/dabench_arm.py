"""Answer DABench questions for one arm of dabench.py, and append a line for each to a file.

This also runs in a Python that has commit bb0a56b installed, so it uses only names which that commit has.
"""

import asyncio
import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from stepwell import Limits, Message, ModelError, ModelSettings, Session, Usage
from stepwell.bench.suites.dabench import DABench
from stepwell.models import Model, Request, resolve_model

STEPS = 4
REPLY_TOKENS = 500
RESULT_CHARS = 1500
LIBRARIES = ("pandas", "numpy", "scipy", "sklearn", "statsmodels", "matplotlib", "seaborn")
MODELS_OWN_FAULTS = ("overflow", "refusal", "empty")


class SharedEngine:
    """The engine of a `local:` model whose weights are in dabench_server.py."""

    bos = eos = ""
    rewinds = True

    def __init__(self, address: str) -> None:
        self._server, self._held = Client(address), list[int]()
        facts = self._call("facts", None)
        self.template, self.controls, self.ends = facts["template"], facts["controls"], facts["ends"]
        self.window = self.batch = facts["window"]
        self._size = facts["size"]

    def encode(self, text: str) -> list[int]:
        return self._call("encode", text)

    def decode(self, tokens: Sequence[int]) -> str:
        return self._call("decode", tokens)

    def feed(self, tokens: Sequence[int], start: int, cancelled: Callable[[], bool]) -> Any:
        self._held[start:] = tokens
        likeliest, values = self._call("predict", self._held)
        logits = np.full(self._size, -np.inf, np.float32)
        logits[likeliest] = values
        return logits

    def truncate(self, length: int) -> None:
        del self._held[length:]

    def save(self) -> list[int]:
        return self._held.copy()

    def restore(self, state: list[int]) -> None:
        self._held = state.copy()

    def _call(self, name: str, argument: object) -> Any:
        self._server.send((name, argument))
        return self._server.recv()


def use_shared_weights(address: str) -> None:
    from stepwell.models.local import model

    choice = getattr(model, "engine_choice", None) or model.loading  # its name at bb0a56b
    choice.engines = lambda: ["transformers"]
    choice.load = lambda name: SharedEngine(address)


def ask_stepwell(task: Any, model: Model, store: Path, **options: int) -> tuple[Any, Usage]:
    limits, settings = Limits(steps=STEPS, result_chars=RESULT_CHARS), ModelSettings(max_tokens=REPLY_TOKENS)
    labels = {"task": task.id}
    with Session(model, data=task.data, store=store, limits=limits, settings=settings, labels=labels) as session:
        try:
            result = session.ask(task.prompt, output=task.output, **options)
        except ModelError as error:
            if error.fault not in MODELS_OWN_FAULTS:
                raise
            return None, session.usage
        return result.value if result.status == "finished" else None, session.usage


def ask_smolagents(task: Any, model: Model) -> tuple[Any, Usage]:
    import pandas as pd
    import smolagents

    class SameWeights(smolagents.Model):
        usage = Usage()

        def generate(self, messages: list[Any], stop_sequences: list[str] | None = None, **_: Any) -> Any:
            system, *turns = self._prepare_completion_kwargs(messages)["messages"]
            conversation = [Message(role=turn["role"].value, text=turn["content"]) for turn in turns]
            settings = ModelSettings(max_tokens=REPLY_TOKENS, stop=stop_sequences)
            reply = asyncio.run(model.generate(Request(system["content"], conversation, (), settings), _ignore))
            self.usage += reply.usage
            return smolagents.ChatMessage(role=smolagents.MessageRole.ASSISTANT, content=reply.message.text)

    weights = SameWeights(flatten_messages_as_text=True)
    agent = smolagents.CodeAgent(
        tools=[],
        model=weights,
        max_steps=STEPS,
        max_print_outputs_length=RESULT_CHARS,
        additional_authorized_imports=[pattern for name in LIBRARIES for pattern in (name, f"{name}.*")],
        verbosity_level=smolagents.LogLevel.OFF,
    )
    tables = {name: pd.read_csv(path) for name, path in task.data.items()}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        try:
            return agent.run(task.prompt, additional_args=tables), weights.usage
        except smolagents.AgentGenerationError as error:
            if getattr(error.__cause__, "fault", None) not in MODELS_OWN_FAULTS:
                raise
            return None, weights.usage


async def _ignore(delta: object) -> None:
    pass


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def main(arm: str, data: str, results: str, model_name: str, *ids: str) -> None:
    if address := os.environ.get("DABENCH_SERVER"):
        use_shared_weights(address)
    suite, model, path = DABench(Path(data)), resolve_model(model_name), Path(results)
    options = {"attempts": 3} if arm == "attempts" else {}
    for id in ids:
        task, began = suite.task(id), time.monotonic()
        if arm == "smolagents":
            answer, usage = ask_smolagents(task, model)
        else:
            answer, usage = ask_stepwell(task, model, path.with_suffix("") / id, **options)
        row = {"id": id, "model": model.name, "level": task.level, "tokens": usage.tokens}
        row["answer"] = to_jsonable_python(answer, fallback=_plain)
        with path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        print(f"{arm}: question {id} took {time.monotonic() - began:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
