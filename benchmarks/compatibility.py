"""Does ordinary Python just work? Runs the HumanEval and DS-1000 solutions as cells.

    python benchmarks/compatibility.py DATA_FOLDER
    python benchmarks/compatibility.py --libraries

With --libraries, it takes typical objects of each installed library through an undo, a resume and a replay instead.

DATA_FOLDER holds humaneval/HumanEval.jsonl.gz and ds1000/ds1000.jsonl.gz. Each problem that passes under
plain CPython here must pass as cells, and the incremental snapshot of each cell must miss no change that
a full one finds. The plain runs are not confined, but each has an empty network namespace, since a few
solutions download data sets. Where Linux does not give one, none of them runs. Their verdicts are cached.
"""

import argparse
import ast
import asyncio
import contextlib
import ctypes
import gzip
import hashlib
import importlib
import importlib.metadata
import json
import os
import re
import signal
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import library_state

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.bench_top import BenchTop

WARM_MODULES = ["scipy.stats", "scipy.optimize", "sklearn.ensemble", "matplotlib.pyplot", "seaborn", "torch"]
PLAIN_SECONDS = 120
CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
STILL_ONLINE = 97
DRAWS = re.compile(r"\b(plt|sns|seaborn)\.|\.plot\b")


@dataclass
class Problem:
    suite: str
    name: str
    arrangements: list[list[str]]
    """Ways to cut it into cells, the most telling first. The first that passes plainly is used."""


def records(path):
    with gzip.open(path, "rt") as lines:
        return [json.loads(line) for line in lines]


def humaneval(folder):
    for record in records(folder / "humaneval" / "HumanEval.jsonl.gz"):
        cells = [
            record["prompt"] + record["canonical_solution"],
            record["test"],
            f"check({record['entry_point']})",
        ]
        yield Problem("HumanEval", record["task_id"], [cells])


def ds1000(folder):
    for record in records(folder / "ds1000" / "ds1000.jsonl.gz"):
        # The published harness hides the solution inside `exec`, where a snapshot has nothing to miss.
        arrangements = [[record["code_context"], f"test_execution({record['reference_code']!r})"]]
        with contextlib.suppress(SyntaxError, StopIteration):
            arrangements.insert(0, at_top_level(record))
        yield Problem("DS-1000", f"DS-1000/{record['metadata']['problem_id']}", arrangements)


def at_top_level(record):
    """The set-up, the solution and the check of each test case as cells of their own."""
    harness = record["code_context"]
    assignments = (node for node in ast.parse(harness).body if isinstance(node, ast.Assign))
    template = next(node.value.value for node in assignments if ast.unparse(node.targets[0]) == "exec_context")
    program = template.replace("[insert]", record["reference_code"])
    lines = program.split("\n")
    boundary = template[: template.index("[insert]")].count("\n")
    # Figures are closed at the end of a cell, so all that draws or inspects them shares one.
    draws = record["metadata"]["library"] == "Matplotlib"
    cut = 0
    for statement in ast.parse(program).body:
        if statement.end_lineno > boundary or (draws and DRAWS.search(ast.unparse(statement))):
            break
        cut = statement.end_lineno
    solution, check = "\n".join(lines[cut:]), "assert exec_test(result, expected_result)"
    cells = [harness]
    for case in range(1, max(1, record["metadata"]["test_case_cnt"]) + 1):
        cells += [f"test_input, expected_result = generate_test_case({case})", "\n".join(lines[:cut])]
        cells += [f"{solution}\n{check}"] if draws else [solution, check]
    return cells


def refuse_network(event, _):
    if event.startswith("socket.") and event not in ("socket.__new__", "socket.gethostname"):
        raise OSError("the benchmark uses no network")


def leave_network():
    """The namespace also binds C libraries and subprocesses. The hook keeps look-ups from a local resolver."""
    user, group = os.getuid(), os.getgid()
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    try:
        if ctypes.CDLL(None).unshare(CLONE_NEWUSER | CLONE_NEWNET):
            os._exit(STILL_ONLINE)
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
    except (OSError, AttributeError):
        os._exit(STILL_ONLINE)
    sys.addaudithook(refuse_network)


def passes_plainly(cells):
    with tempfile.TemporaryDirectory() as folder:
        if pid := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            if status == STILL_ONLINE:
                sys.exit("the plain runs cannot be kept off the network here: that takes Linux with user namespaces")
            return status == 0
        try:
            leave_network()
            os.chdir(folder)
            os.environ["HOME"] = folder
            for descriptor in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            signal.alarm(PLAIN_SECONDS)
            names = {"__name__": "__main__"}
            for cell in cells:
                exec(cell, names)
            os._exit(0)
        finally:
            os._exit(1)


def baseline(problems, cache):
    """For each problem, the cells that pass under plain CPython, or `None`."""
    packages = ["numpy", "pandas", "scipy", "scikit-learn", "matplotlib", "seaborn"]
    versions = [sys.version, *map(importlib.metadata.version, packages)]
    known = json.loads(cache.read_text()) if cache.exists() else {}
    os.environ.update(MPLBACKEND="agg", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

    def passes(cells):
        key = hashlib.sha256(json.dumps([versions, cells]).encode()).hexdigest()[:16]
        if key not in known:
            for module in WARM_MODULES:
                with contextlib.suppress(ImportError):
                    importlib.import_module(module)
            known[key] = passes_plainly(cells)
            cache.write_text(json.dumps(known))
        return known[key]

    return [next(filter(passes, problem.arrangements), None) for problem in problems]


async def run_as_cells(bench, problem, cells, counts):
    bench.reset()
    bench.chunks.data.clear()
    for cell in cells:
        outcome = await bench.run(cell)
        counts["cells"] += 1
        for notice in outcome.notices:
            if notice.startswith("Missed change"):
                counts["missed changes"] += 1
                print(f"{problem.name}: {notice}", flush=True)
        if error := outcome.output.error:
            print(f"{problem.name}: {error.type}: {error.message[:200]}", flush=True)
            return
    counts["pass as cells"] += 1


async def measure(problems, chosen):
    totals = {}
    async with BenchTop(checking=True) as bench:
        for problem, cells in zip(problems, chosen, strict=True):
            counts = totals.setdefault(problem.suite, Counter({"missed changes": 0}))
            counts["problems"] += 1
            if cells:
                counts["pass under CPython"] += 1
                counts["at the top level"] += len(cells) > 2
                await run_as_cells(bench, problem, cells, counts)
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER", nargs="?")
    parser.add_argument("--libraries", action="store_true", help="print the table of libraries")
    parser.add_argument("--verbose", action="store_true", help="with --libraries, show what differs")
    parser.add_argument("--only", default="", help="a regular expression for names, such as 'DS-1000/(7|12)$'")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "stepwell-compatibility.json")
    options = parser.parse_args()
    if options.libraries:
        return library_state.table(options.only, options.verbose)
    if options.data is None:
        parser.error("give DATA_FOLDER or --libraries")
    problems = [p for p in (*humaneval(options.data), *ds1000(options.data)) if re.search(options.only, p.name)]
    totals = asyncio.run(measure(problems, baseline(problems, options.cache)))
    for suite, counts in totals.items():
        print(f"{suite}: " + ", ".join(f"{what} {count:,}" for what, count in counts.items()))
    return any(c["pass as cells"] != c["pass under CPython"] or c["missed changes"] for c in totals.values())


if __name__ == "__main__":
    sys.exit(main())
