"""Word matching: what is relevant to a question, and what the user really said."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")

_FILLER = "a an and are as at be by do does for how i in is it its me my of on our s that the this to we what which"
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Scripts without spaces are matched character by character.
_LONGEST_STATEMENT = 600


def line(text: str, limit: int) -> str:
    """Make `text` one short line, so that it cannot pose as a section of a prompt."""
    text = " ".join(text.encode(errors="replace").decode().split())
    return text if len(text) <= limit else text[: limit - 1] + "…"


def words(text: str) -> list[str]:
    """The words that carry meaning, without their common English endings."""
    filler = _FILLER.split()
    found = re.findall(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+", text.casefold())
    return [re.sub(r"(?<=...)(ing|ies|ed|es|[esy])$", "", word) for word in found if word not in filler]


def rank(query: str, items: Sequence[T], text_of: Callable[[T], str]) -> list[T]:
    """The items that share a word with the query, best first. Rare words weigh most; ties keep order."""
    wanted = set(words(query))
    shared = [wanted.intersection(words(text_of(item))) for item in items]
    counts = Counter(word for found in shared for word in found)
    scores = [math.fsum(math.log(1 + len(items) / counts[word]) for word in found) for found in shared]
    return [items[n] for n in sorted(range(len(items)), key=lambda n: -scores[n]) if scores[n]]


def excerpt(text: str, query: str) -> str:
    """A short part of the text, from just before its first word of the query."""
    first = re.search("|".join(map(re.escape, words(query))), text, re.IGNORECASE)
    start = first.start() - 150 if first and first.start() > 300 else 0
    return ("…" if start else "") + line(text[start : start + 2000], 500)


def quoted(quote: str, questions: Sequence[str]) -> str | None:
    """The user's sentences that hold the quote, whole, so that a quote cannot drop a "not"."""
    wanted = " ".join(quote.casefold().split()).strip("\"'“”.!。 ")
    if not words(wanted):
        return None
    for question in reversed(questions):
        sentences = _sentences(question)
        for count in (1, 2, 3):
            for start in range(len(sentences) - count + 1):
                passage = " ".join(sentences[start : start + count])
                if wanted in passage.casefold() and len(passage) <= _LONGEST_STATEMENT:
                    return passage
    return None


def restated(text: str, questions: Iterable[str]) -> str | None:
    """The user's latest statement that holds every word of the text."""
    wanted = set(words(text))
    sentences = [sentence for question in questions for sentence in _sentences(question)]
    for sentence in reversed(sentences) if len(wanted) > 1 else ():
        is_statement = not sentence.endswith(("?", "？")) and len(sentence) <= _LONGEST_STATEMENT
        if is_statement and wanted <= set(words(sentence)):
            return sentence
    return None


def _sentences(text: str) -> list[str]:
    """Split into sentences. Prose may be wrapped, so a single line break ends one only before a list item."""
    parts = re.split(r"(?<=[.!?])(?<!\.\w\.)\s+|(?<=[。！？])|\n(?=[ \t]*(?:\r?\n|[-*•] |\d+[.)] ))", text)
    return [" ".join(part.split()) for part in parts if part.strip()]
