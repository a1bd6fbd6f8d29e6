"""How often is one model right on held-out DABench questions: in the release, here, with attempts, in smolagents?

Run the same command again to go on after a stop. docs/answers.md gives the method.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from fractions import Fraction
from pathlib import Path
from typing import Any

from stepwell.bench.statistics import accuracy_interval, difference_interval, sign_flip_p
from stepwell.bench.suites.dabench import AnswerFormat, DABench
from stepwell.bench.suites.suite import digest

HERE = Path(__file__).parent
SEED = 14
QUESTIONS = {"release": 40, "default": 40, "attempts": 40, "smolagents": 20}
PAIRS = (("default", "release"), ("attempts", "release"), ("attempts", "default"), ("default", "smolagents"))
Rows = dict[str, dict[str, Any]]


def held_out(ids: Sequence[str]) -> list[str]:
    """Draw from the even ids that neither tuning (ids divisible by 4) nor the sample of 30 with seed 0 has used."""
    even = [id for id in ids if int(id) % 2 == 0]
    used = sorted(even, key=lambda id: digest(0, id))[:30]
    return sorted((id for id in even if int(id) % 4 and id not in used), key=lambda id: digest(SEED, id))


def for_tuning(ids: Sequence[str]) -> list[str]:
    return sorted((id for id in ids if int(id) % 4 == 0), key=lambda id: digest(SEED, id))


def read_rows(path: Path, model: str) -> Rows:
    rows = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    if others := {row["model"] for row in rows} - {model}:
        sys.exit(f"{path} holds answers of {others.pop()}; give that --model, or another folder for the results.")
    return {row["id"]: row for row in rows}


def is_right(suite: DABench, id: str, answer: Any) -> bool:
    """Where one value is asked for, it needs no name: only stepwell's arms have their answer's format checked."""
    names = AnswerFormat.of(suite.task(id).prompt).names
    named = {names[0]: answer} if len(names) == 1 and not isinstance(answer, dict | None) else answer
    spelled = {name.removeprefix("@"): value for name, value in named.items()} if isinstance(named, dict) else named
    return any(asyncio.run(suite.score(id, form)) for form in (answer, spelled))


def report(arms: dict[str, Rows], wanted: dict[str, list[str]]) -> Iterator[str]:
    yield "| Arm | Correct | 95% interval | Hard | Unanswered | Tokens a question | Still to run |"
    yield "|---" * 7 + "|"
    for arm, by_id in arms.items():
        if rows := list(by_id.values()):
            low, high = accuracy_interval([row["right"] for row in rows], 1)
            hard = [row["right"] for row in rows if row["level"] == "hard"]
            yield (
                f"| {arm} | {sum(row['right'] for row in rows)} of {len(rows)} | {low:.0%} to {high:.0%} "
                f"| {sum(hard)} of {len(hard)} | {sum(row['answer'] is None for row in rows)} "
                f"| {sum(row['tokens'] for row in rows) / len(rows):,.0f} | {len(wanted[arm]) - len(rows)} |"
            )
    yield "\n| Pair | Questions | Better | Worse | Points | 95% interval | p | Ratio of tokens |"
    yield "|---" * 8 + "|"
    for first, second in PAIRS:
        if pairs := [(row, arms[second][id]) for id, row in arms[first].items() if id in arms[second]]:
            gains = [Fraction(a["right"] - b["right"]) for a, b in pairs]
            low, high = difference_interval(gains)
            ratio = sum(a["tokens"] for a, _ in pairs) / max(sum(b["tokens"] for _, b in pairs), 1)
            yield (
                f"| {first} - {second} | {len(pairs)} | {gains.count(1)} | {gains.count(-1)} "
                f"| {100 * float(sum(gains)) / len(pairs):+.0f} | {100 * low:+.0f} to {100 * high:+.0f} "
                f"| {sign_flip_p(gains):.2f} | {ratio:.2f} |"
            )


@contextmanager
def shared_weights(model: str) -> Iterator[None]:
    """Serve the model to the programs that start in this block, unless DABENCH_SERVER names a running server."""
    if "DABENCH_SERVER" in os.environ:
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        address = os.environ["DABENCH_SERVER"] = f"{folder}/socket"
        command = [sys.executable, HERE / "dabench_server.py", model, address]
        # A thread that spins for long takes the core from the one that it waits for.
        with subprocess.Popen(command, stdout=subprocess.PIPE, env={"GOMP_SPINCOUNT": "3000", **os.environ}) as server:
            try:
                if not server.stdout.readline():
                    sys.exit("The model did not load.")
                yield
            finally:
                server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds da-dev-questions.jsonl")
    parser.add_argument("results", type=Path, help="a folder for the answers and the stores")
    parser.add_argument("--release", metavar="PYTHON", help="a Python in which commit bb0a56b is installed")
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--arms", nargs="*", choices=QUESTIONS, default=list(QUESTIONS), help="none: only report")
    parser.add_argument("--limit", type=int, default=40, help="the most questions for an arm")
    parser.add_argument("--at-once", type=int, default=1, help="questions side by side, on one 8-bit copy of SmolLM3")
    parser.add_argument("--tuning", action="store_true", help="take the questions that may be read and tuned on")
    given = parser.parse_args()
    if "release" in given.arms and not given.release:
        parser.error("the arm release needs --release; or leave it out of --arms")
    suite = DABench(given.data)
    ids = (for_tuning if given.tuning else held_out)(suite.ids)[: given.limit]
    wanted = {arm: ids[:count] for arm, count in QUESTIONS.items()}
    given.results.mkdir(parents=True, exist_ok=True)
    paths = {arm: given.results.resolve() / f"{arm}.jsonl" for arm in QUESTIONS}
    commands = []
    for arm in given.arms:
        done = read_rows(paths[arm], given.model)
        python = given.release if arm == "release" else sys.executable
        command = [python, HERE / "dabench_arm.py", arm, given.data.resolve(), paths[arm], given.model]
        commands += [[*command, id] for id in wanted[arm] if id not in done]
    with shared_weights(given.model) if commands and given.at_once > 1 else nullcontext():
        statuses = list(ThreadPoolExecutor(given.at_once).map(subprocess.call, commands))
    if any(statuses):
        sys.exit("Some questions were not answered. The other answers are kept; run this again to go on.")
    arms = {
        arm: {
            id: row | {"right": is_right(suite, id, row["answer"])}
            for id, row in read_rows(path, given.model).items()
            if id in wanted[arm]
        }
        for arm, path in paths.items()
    }
    print(*report(arms, wanted), sep="\n")


if __name__ == "__main__":
    main()
