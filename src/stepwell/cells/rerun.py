"""The one walk over recorded steps. Replay, replay on new data, edit and recovery are subclasses of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

from stepwell.schema.state import Delta, Entry
from stepwell.worker.operations import Step


class Rerun(ABC):
    """For each step, it either runs the step again or applies what the step committed the first time."""

    def __init__(self, start: Mapping[str, Entry]) -> None:
        self.recorded = dict(start)
        """The manifest that the first run had at this point."""
        self.manifest = dict(start)
        """The manifest that the walk has made."""
        self.differing: set[str] = set()
        """The keys at which the two differ."""

    @abstractmethod
    def must_run(self, step: Step) -> bool: ...

    @abstractmethod
    async def run_again(self, step: Step) -> Delta:
        """Run the step from `manifest`, and return what it changed."""

    async def keep(self, step: Step) -> Delta:
        """What a step changes that does not run."""
        return step.delta

    async def walk(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.advance(step.delta, await (self.run_again(step) if self.must_run(step) else self.keep(step)))

    def advance(self, recorded: Delta, made: Delta) -> None:
        for manifest, delta in ((self.recorded, recorded), (self.manifest, made)):
            for key, entry in delta.items():
                if entry is None:
                    manifest.pop(key, None)
                else:
                    manifest[key] = entry
        keys = recorded.keys() | made.keys()
        self.differing -= keys
        self.differing |= {key for key in keys if self.recorded.get(key) != self.manifest.get(key)}
