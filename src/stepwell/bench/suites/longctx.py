"""Generated questions about a text of any size."""

import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell.bench.suites.scorers import Number, match
from stepwell.bench.suites.suite import Suite, Task, digest

COUNT, SIZE = 30, 200_000
_CITIES = ("Accra", "Bergen", "Cusco", "Dakar", "Essen", "Fukuoka", "Gdansk", "Hanoi", "Izmir", "Jaipur", "Kigali")
_GOODS = ("bolts", "candles", "drums", "easels", "fans", "globes", "hinges", "kettles", "lamps")
_SENTENCES = (
    "Order {code} sent {count} {goods} to {city}.",
    "In {city}, {count} {goods} arrived under order {code}.",
    "The depot in {city} signed for order {code}, which held {count} {goods}.",
)
_ASIDES = (
    "A clerk in {city} asked about {goods}, and placed no order.",
    "The price list for {goods} was printed {count} times.",
    "Rain held up the post in {city}.",
)
_KINDS = ("lookup", "count", "lookup", "sum", "lookup", "most")
_PROMPT = "The str `text` holds a log of orders, among other remarks. {question}"


@dataclass(frozen=True, slots=True)
class _Order:
    code: str
    count: int
    goods: str
    city: str


class LongContext(Suite):
    def __init__(self, seed: int, count: int | None, size: int | None) -> None:
        self._seed, self._size = seed, size or SIZE
        self._expected: dict[str, int | str] = {}
        self.ids = [str(place) for place in range(count or COUNT)]

    def sample(self, limit: int | None, seed: int | None) -> list[str]:
        return self.ids

    def fingerprint(self, id: str) -> str:
        return digest(self._seed, self._size, id, _SENTENCES, _ASIDES, _KINDS)[:12]

    def paths(self, id: str) -> list[Path]:
        return []

    def task(self, id: str) -> Task:
        generator, kind = random.Random(f"{self._seed}/{id}"), _KINDS[int(id) % len(_KINDS)]
        text, orders = _log(generator, self._size)
        question, self._expected[id] = _question(kind, generator.choice(orders), orders)
        return Task(
            id=id,
            prompt=_PROMPT.format(question=question),
            level="lookup" if kind == "lookup" else "aggregation",
            output=str if kind == "most" else Number,
            variables={"text": text},
        )

    async def score(self, id: str, answer: Any) -> bool:
        if id not in self._expected:
            self.task(id)
        return match(answer, self._expected[id])


def _log(generator: random.Random, size: int) -> tuple[str, list[_Order]]:
    lines: list[str] = []
    orders: dict[str, _Order] = {}
    length = 0
    while length < size:
        code, count = f"{generator.getrandbits(40):010X}", generator.randint(2, 9999)
        goods, city = generator.choice(_GOODS), generator.choice(_CITIES)
        aside = code in orders or (bool(orders) and generator.random() < 0.3)
        if not aside:
            orders[code] = _Order(code, count, goods, city)
        sentence = generator.choice(_ASIDES if aside else _SENTENCES)
        lines.append(sentence.format(code=code, count=count, goods=goods, city=city))
        length += len(lines[-1]) + 1
    return "\n".join(lines), list(orders.values())


def _question(kind: str, one: _Order, orders: list[_Order]) -> tuple[str, int | str]:
    if kind == "lookup":
        return f"How many items were in order {one.code}?", one.count
    if kind == "count":
        return f"How many orders went to {one.city}?", sum(order.city == one.city for order in orders)
    totals: Counter[str] = Counter()
    for order in orders:
        if order.goods == one.goods:
            totals[order.city] += order.count
    if kind == "sum":
        return f"How many {one.goods} went to {one.city} in all?", totals[one.city]
    question = f"Which city got the most {one.goods} in all? Give only its name; in a tie, the first by alphabet."
    return question, min(totals, key=lambda city: (-totals[city], city))
