"""The attempts at one question share their calls of tools that have effects, so that each effect happens once."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from stepwell.events import CallFinished
from stepwell.loop.halt import Halt


@dataclass
class SharedEffects:
    """The calls that any attempt has made, by a digest of their tool and arguments."""

    calls: defaultdict[str, list[CallFinished]] = field(default_factory=lambda: defaultdict(list))
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class AttemptEffects:
    """One attempt's part in the shared calls. All effects together are those that a single attempt asked for."""

    def __init__(self, shared: SharedEffects) -> None:
        self._shared = shared
        self._made: Counter[str] = Counter()

    def record(self, done: CallFinished) -> None:
        self._made[done.key] += 1
        if self._made[done.key] > len(self._shared.calls[done.key]):
            self._shared.calls[done.key].append(done)

    def missed(self) -> list[CallFinished]:
        """The effects that other attempts have had, and this one has not asked for."""
        calls = (done for key, results in self._shared.calls.items() for done in results[self._made[key] :])
        return [done for done in calls if done.outcome != "denied"]

    async def call(
        self,
        key: str,
        name: str,
        perform: Callable[[], Awaitable[CallFinished]],
        reuse: Callable[[CallFinished], Awaitable[CallFinished]],
    ) -> CallFinished:
        """Reuse the result of an equal call, or else make the call. Raises `Halt` if it would add to another's."""
        async with self._shared.lock:
            if earlier := self._shared.calls[key][self._made[key] :]:
                done = await reuse(earlier[0])
            elif missed := self.missed():
                raise Halt(
                    "stalled",
                    f"another attempt had called {missed[0].call.name}, so this one could not call {name} in another "
                    "way; if a tool has no effects, declare it with tool(read_only=True)",
                )
            else:
                done = await perform()
            self.record(done)
            return done
