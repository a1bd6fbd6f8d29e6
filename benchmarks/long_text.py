"""Can a model answer plain questions about a read-only text a hundred times its window? Usage: long_text.py MODEL"""

import random
import sys
from collections import Counter

from stepwell import Limits, ModelSettings, Session

WINDOW = 8192
LINES = 100_000


def main(model: str) -> None:
    generator = random.Random(0)
    levels = generator.choices(["INFO", "WARNING", "ERROR"], [90, 8, 2], k=LINES)
    users = generator.choices(["amara", "bo", "chen", "dalia", "emeka"], k=LINES)
    lines = [
        f"{level} user={user} request={generator.getrandbits(32):08x} took={generator.randint(1, 999)}ms"
        for level, user in zip(levels, users, strict=True)
    ]
    questions = {
        "How many lines of `log` start with ERROR?": Counter(levels)["ERROR"],
        "How many times does 'user=chen' occur in `log`?": Counter(users)["chen"],
        "Which line of `log` contains " + repr(lines[77_777].split()[2]) + "? Give the whole line.": lines[77_777],
        "Each line of `log` ends like 'took=12ms'. What is the sum of these times?": sum(
            int(line.rpartition("=")[2].removesuffix("ms")) for line in lines
        ),
    }
    log = "\n".join(lines)
    print(f"{len(log):,} characters, and a window of {WINDOW:,} tokens")
    limits, settings = Limits(steps=3, context_tokens=WINDOW, result_chars=1500), ModelSettings(max_tokens=400)
    for question, expected in questions.items():
        with Session(model, bindings={"log": log}, limits=limits, settings=settings) as session:
            result = session.ask(question, output=type(expected))
        answer = result.value if result.status == "finished" else result.status
        verdict = "right" if answer == expected else f"wrong, not {expected!r}"
        print(f"{question} {answer!r}: {verdict}; {result.usage.tokens:,} tokens, session {session.id[:8]}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
