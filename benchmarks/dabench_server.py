"""One copy of the weights for all the questions that dabench.py asks at once, on a socket file.

It only predicts the next token. The chat template, sampling and stopping are those of the version that asks.
"""

import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Listener
from queue import Empty, SimpleQueue
from typing import Any

from dabench_network import ROUND, WINDOW, Memory, Network
from tokenizers import Tokenizer

from stepwell.models.local.model_source import chat_template, end_tokens, locate

LIKELIEST = 256
"""Other tokens are never sampled."""
_GUESSED = 7
_PATIENCE = 0.05  # seconds that a pass waits for the sequences of the pass before


@dataclass
class Job:
    memory: Memory
    tokens: list[int]
    done: Future[None] = field(default_factory=Future)


class Server:
    def __init__(self, model: str) -> None:
        self._folder = locate(model.removeprefix("local:")).weights()
        self._network = Network(self._folder)
        self._tokenizer = Tokenizer.from_file(str(self._folder / "tokenizer.json"))
        self._tokenizer.encode_special_tokens = True
        self._arrivals: SimpleQueue[Job] = SimpleQueue()
        self._memories: dict[Connection, Memory] = {}
        # The same text gets the same prediction in every arm, whatever else was in its pass.
        self._known: dict[int, tuple[Any, Any]] = {}

    def listen(self, listener: Listener) -> None:
        while True:
            threading.Thread(target=self._talk, args=(listener.accept(),), daemon=True).start()

    def _talk(self, client: Connection) -> None:
        memory = self._memories[client] = self._network.memory()
        controls = {t.content: i for i, t in self._tokenizer.get_added_tokens_decoder().items() if t.special}
        facts = {"template": chat_template(self._folder), "ends": frozenset(end_tokens(self._folder))}
        calls = {
            "facts": lambda _: (
                facts | {"controls": controls, "window": WINDOW, "size": self._tokenizer.get_vocab_size()}
            ),
            "encode": lambda text: self._tokenizer.encode(text, add_special_tokens=False).ids,
            "decode": self._tokenizer.decode,
            "predict": lambda tokens: self._predict(memory, tokens),
        }
        with client, suppress(EOFError, OSError):
            while True:
                name, argument = client.recv()
                client.send(calls[name](argument))
        del self._memories[client]

    def _predict(self, memory: Memory, tokens: list[int]) -> tuple[Any, Any]:
        if (key := hash(tuple(tokens))) not in self._known:
            self._arrivals.put(job := Job(memory, tokens))
            job.done.result()
        return self._known[key]

    def compute(self) -> None:
        jobs: list[Job] = []
        expected = 0
        while True:
            jobs = jobs or [self._arrivals.get()]
            with suppress(Empty):
                while True:
                    jobs.append(self._arrivals.get(len(jobs) < expected, _PATIENCE))
            expected = len(jobs)
            jobs = self._one_pass(jobs)

    def _one_pass(self, jobs: list[Job]) -> list[Job]:
        """Give a token to each reply, the rest of the pass to prompts, and what is then left to guesses."""
        for job in jobs:
            del job.memory.tokens[_shared(job.memory.tokens, job.tokens[:-1]) :]
        writing = [job for job in jobs if len(job.memory.tokens) == len(job.tokens) - 1]
        room, work = ROUND - len(writing), []
        for job in jobs:
            if room > 0 and len(job.memory.tokens) < len(job.tokens) - 1:
                self._borrow(job)
                if new := job.tokens[len(job.memory.tokens) : -1][:room]:
                    work.append((job.memory, new, 0))
                    room -= len(new)
        keys = []
        for job in writing:
            guess = _guess(job.tokens)[: max(room - ROUND // 2, 0) // len(writing)]
            work.append((job.memory, [job.tokens[-1], *guess], 1 + len(guess)))
            keys += [hash((*job.tokens, *guess[:count])) for count in range(1 + len(guess))]
        if work:
            best = self._network.read(work).topk(LIKELIEST)
            for key, tokens, logits in zip(keys, best.indices.int().numpy(), best.values.numpy(), strict=True):
                self._known.setdefault(key, (tokens.copy(), logits.copy()))
        for job in writing:
            job.done.set_result(None)
        return [job for job in jobs if not job.done.done()]

    def _borrow(self, job: Job) -> None:
        """Copy the longest start that another sequence has, which is mostly the system prompt."""
        if len(job.tokens) - len(job.memory.tokens) > ROUND:
            other = max(list(self._memories.values()), key=lambda memory: _shared(memory.tokens, job.tokens))
            if (length := _shared(other.tokens, job.tokens[:-1])) > len(job.memory.tokens):
                job.memory.copy_start(other, length)


def _shared(first: list[int], second: list[int]) -> int:
    length = min(len(first), len(second))
    return length if first[:length] == second[:length] else next(i for i in range(length) if first[i] != second[i])


def _guess(tokens: list[int]) -> list[int]:
    """What followed the last tokens when they were last seen. A wrong guess changes no reply."""
    for length in (4, 2):
        for end in range(len(tokens) - 1, length, -1):
            if tokens[end - 1] == tokens[-1] and tokens[end - length : end] == tokens[-length:]:
                return tokens[end : end + _GUESSED]
    return []


if __name__ == "__main__":
    model, address = sys.argv[1:]
    server = Server(model)
    threading.Thread(target=server.listen, args=(Listener(address, backlog=64),), daemon=True).start()
    print("ready", flush=True)
    server.compute()
