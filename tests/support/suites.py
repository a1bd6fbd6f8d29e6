"""Tiny benchmarks in their authors' formats, and models that answer them."""

import gzip
import json
import re
from collections import Counter

from stepwell import ScriptedModel, Usage
from stepwell.messages import Message
from stepwell.models import Reply

ADD = {
    "task_id": "Tiny/0",
    "prompt": 'def twice(x):\n    return 2 * x\n\n\ndef add(a, b):\n    """The pair of the sum and its double."""\n',
    "entry_point": "add",
    "test": "def check(candidate):\n    assert candidate(2, 3) == (5, twice(5))\n"
    "    assert candidate(40000, b=1234) == (41234, 82468)\n",
}


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "".join(json.dumps(row) + "\n" for row in rows).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def dabench(folder):
    question = {
        "id": 7,
        "question": "What is the mean weight, and which animals are above it?",
        "constraints": "Use all rows.",
        "format": "@mean_weight[x] @heavy[a, b] where x is rounded to two decimal places.",
        "file_name": "zoo list.csv",
        "level": "easy",
    }
    write_lines(folder / "da-dev-questions.jsonl", [question])
    labels = [["mean_weight", "6.670"], ["heavy", "elk, yak"]]
    write_lines(folder / "da-dev-labels.jsonl", [{"id": 7, "common_answers": labels}])
    (folder / "da-dev-tables").mkdir()
    (folder / "da-dev-tables" / "zoo list.csv").write_text("animal,weight\nant,1\nelk,9\nyak,10\n")
    return folder


def gsm8k(folder):
    row = {"question": "A crate holds 1111 pears. How many are in 7 crates?", "answer": "Multiply.\n#### 7,777"}
    return write_lines(folder / "test.jsonl", [row]).parent


def humaneval(folder):
    return write_lines(folder / "HumanEval.jsonl.gz", [ADD]).parent


def squares(folder, count):
    levels = ("easy", "hard")
    rows = [{"id": n, "question": f"Square {n}.", "answer": n * n, "level": levels[n % 2]} for n in range(count)]
    return write_lines(folder / "squares.jsonl", rows)


def cell(code):
    return f"```python\n{code}\n```"


def asked(request):
    return int(re.search(r"Square (\d+)", request.messages[0].text)[1])


def squarer(*, wrong=(), cost=None, name="squarer"):
    """It answers `squares` in plain text, and gets those in `wrong` wrong."""

    def reply(request):
        n = asked(request)
        usage = Usage(input_tokens=100 + 10 * n, output_tokens=5, cost=cost)
        return Reply(Message(role="assistant", text=str(n * n + (n in wrong))), usage=usage)

    return ScriptedModel(reply, name=name)


def solve_log(text, question):
    """Answers longctx by reading its text, as a model's cell would."""
    orders = []
    for line in text.splitlines():
        if code := re.search(r"rder ([0-9A-F]{10})", line):
            count, goods = re.search(r" (\d+) (?!sent)([a-z]+)", line.replace(code[1], "")).groups()
            orders.append((code[1], int(count), goods, re.search(r"(?:to|In|in) ([A-Z]\w+)", line)[1]))
    words = set(re.findall(r"\w+", question))
    if "items" in words:
        return next(count for code, count, _, _ in orders if code in words)
    if "orders went" in question:
        return sum(city in words for *_, city in orders)
    totals = Counter()
    for _, count, goods, city in orders:
        totals[city] += count * (goods in words)
    return max(sorted(totals), key=totals.get) if "most" in words else sum(totals[word] for word in words)
