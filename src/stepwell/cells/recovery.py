"""Bringing a worker to a target state, also where the snapshot is not enough.

What cannot be pickled, and what no longer loads, is made again by the steps that made it. They run
against recorded effects, and the snapshot then takes back all else that they changed, files included.
"""

import contextlib
import functools
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from itertools import takewhile

from stepwell.cells.rerun import Rerun
from stepwell.errors import ChunkError
from stepwell.schema.state import Commit, Delta, Entry
from stepwell.worker.link import WorkerExited
from stepwell.worker.operations import Assign, Step, TargetState
from stepwell.worker.worker import RequestFailed, Worker, difference
from stepwell_sandbox.wire.constants import CLASS_PREFIX, FILE_PREFIX
from stepwell_sandbox.wire.protocol import RestoreReply

_UNDERSCORE = re.compile(r"(?<![\w.])_(?!\w)")


class Recovery:
    """After `restore`, the worker is at the target but for `repairs`; `notices` and `lost` are for the user."""

    def __init__(self, worker: Worker, target: TargetState, last_value: Step | None = None) -> None:
        self.notices: list[str] = []
        self.lost: list[str] = []
        self.repairs = Commit()
        self._target = target
        self._worker = worker
        self._last_value = last_value
        """A step to run again only because a cell reads its value as `_`."""
        self._values: dict[str, str | None] = {}
        """The text of the value that each step showed when it was run again."""
        self._wanted: Mapping[str, Entry] = target.manifest
        """The manifest of the target, with new entries in place of those that did not load."""
        self._faults: dict[str, str] = {}
        """Why each step that was run again did not commit."""
        self._unloadable: set[tuple[str, str]] = set()
        """The entries of earlier snapshots that did not load, by step and key."""
        self._strayed: dict[str, list[str]] = {}
        """The variables that came out otherwise than the first time, for each such step."""
        self._deadly = False
        """Whether loading the snapshot ends the worker, so that no stored entry can be trusted."""
        self._fatal: set[str] = set()
        """The steps that killed the worker when they were run again."""

    async def restore(self) -> None:
        while True:
            try:
                return await self._attempt()
            except _StartOver:
                await self._worker.start(self._target)
                self.notices, self.lost, self._wanted = [], [], self._target.manifest

    async def _attempt(self) -> None:
        loaded = await self._load()
        if any(name.startswith(CLASS_PREFIX) for name in loaded.missing):
            loaded = await self._rebuild(loaded.missing)  # Its instances load only after that.
        if loaded.failed:
            loaded = await self._recompute(loaded)
        self.notices += loaded.notices
        if loaded.missing:
            notices = (await self._rebuild(loaded.missing)).notices
            self.notices += notices
        if self._last_value:
            await self._remake_last_value(self._last_value)
        await self._worker.configure(self._target)
        if self._wanted is not self._target.manifest or self.lost:
            delta = difference(self._target.manifest, self._worker.manifest)
            self.repairs = Commit(delta=delta, variables=dict.fromkeys(self.lost))

    async def _remake_last_value(self, step: Step) -> None:
        await self._rebuild({"_": [step.id]})
        if step.id not in self._faults:
            then, now = (re.sub(r" at 0x\w+", "", text or "") for text in (step.value, self._values.get(step.id)))
            outcome = "" if then == now else " It came out otherwise than the first time."
            self.notices.append(f"The value of `_` was no longer in memory, so its cell ran again.{outcome}")

    async def _load(self) -> RestoreReply:
        """Load the snapshot. If that kills a new worker, every variable in it counts as failed."""
        used = self._worker.used
        try:
            loaded = await self._worker.restore(self._wanted)
        except WorkerExited as ended:
            if self._worker.operation.interrupted:
                raise
            if used:
                raise _StartOver from None
            await self._worker.start(self._target)
            failed = {key: str(ended) for key in self._wanted if not key.startswith(FILE_PREFIX)}
            self._deadly = True
            self._unloadable.update((step.id, key) for step in self._steps for key in step.delta)
            return RestoreReply(missing={}, failed=failed, notices=[])
        if used and any("MemoryError" in reason for reason in loaded.failed.values()):
            raise _StartOver
        return loaded

    async def _recompute(self, loaded: RestoreReply) -> RestoreReply:
        """Run again the steps that wrote the entries that failed. All other entries stay as stored."""
        failed = {key: self._wanted[key] for key in loaded.failed if key in self._wanted}
        writers = {key: step.id for step in self._steps for key in step.delta if key in failed}
        self._unloadable.update((step, key) for key, step in writers.items())
        wanted = {step.id for step in self._steps} if self._deadly else set(writers.values())
        computed = await self._run_with_prerequisites(wanted, {})
        remade = {key: failed[key] for key, step in writers.items() if step not in self._faults}
        sound = {key: entry for key, entry in self._wanted.items() if key not in failed}
        reply = await self._restore_what_loads(_successors(remade, computed) | sound)
        # Variables that only share an entry with the one at fault keep their stored values.
        shared = {key: entry for key, entry in failed.items() if len(entry.listed("names")) > 1}
        intact: list[str] = []
        with contextlib.suppress(RequestFailed):
            intact = await self._worker.salvage(self._target.id or "", shared) if shared and not self._deadly else []
        self._wanted = dict(self._worker.manifest)
        self._report_recomputed(loaded.failed, intact, len(wanted))
        return reply

    async def _restore_what_loads(self, manifest: dict[str, Entry]) -> RestoreReply:
        while (loaded := await self._worker.restore(manifest)).failed.keys() & manifest.keys():
            manifest = {key: entry for key, entry in manifest.items() if key not in loaded.failed}
        return loaded

    def _report_recomputed(self, failed: Mapping[str, str], intact: Collection[str], count: int) -> None:
        stored = self._target.manifest
        kept = names_in(self._wanted)
        broken = {key: stored[key] for key in failed if key in stored}
        again = [name for name in names_in(broken) if name in kept and name not in intact]
        self.notices.append(
            f"Part of the snapshot did not load ({next(iter(failed.values()))}), so it fell back on replay: "
            f"{_count(count)} ran again, with calls answered from the log"
            + (f", to compute {_listed(again)} anew." if again else ".")
        )
        different = names_in({key: entry for key, entry in broken.items() if self._wanted.get(key) != entry})
        if other := [name for name in again if name in different]:
            self.notices.append(f"If {_listed(other)} came from the clock or from chance, the value is now another.")
        for key in [key for key in stored if key in broken or key not in self._wanted]:
            origin = next((step for step in reversed(self._steps) if key in step.delta), None)
            for name in names_in({key: stored[key]}):
                if name not in kept:
                    self._lose(name, "its stored value does not load", origin, is_file=key.startswith(FILE_PREFIX))

    async def _rebuild(self, missing: Mapping[str, Sequence[str]]) -> RestoreReply:
        wanted = {step for steps in missing.values() for step in steps}
        live = _live_values(self._wanted)
        await self._run_with_prerequisites(wanted, live)
        bystanders = self._bystanders(live, wanted)
        loaded = await self._worker.restore(self._wanted, keep_live=True)
        rebuilt = {name: steps for name, steps in live.items() if name not in bystanders}
        await self._report_rebuilt(rebuilt | loaded.missing, loaded.missing, sum(s.id in wanted for s in self._steps))
        return RestoreReply(missing={}, failed=loaded.failed, notices=loaded.notices)

    async def _run_with_prerequisites(self, wanted: set[str], live: Mapping[str, list[str]]) -> dict[str, Entry]:
        """Run the `wanted` steps, adding those that they turn out to need. Gives the manifest that results."""
        while True:
            known = len(self._unloadable)
            manifest, needed = await self._run_from_snapshots(wanted, self._bystanders(live, wanted))
            if needed <= wanted and known == len(self._unloadable):
                return manifest
            wanted |= needed

    def _bystanders(self, live: Mapping[str, list[str]], wanted: set[str]) -> set[str]:
        """The live values that can stay as they are. The steps of all others are added to `wanted`."""
        bystanders = set(live)
        for step in self._steps:
            written = names_in({key: entry for key, entry in step.delta.items() if entry})
            # A name that once meant something else must be free to mean that again.
            bystanders -= {name for name in written if step.id not in live.get(name, ())}
        while True:
            wanted.update(step for name in live.keys() - bystanders for step in live[name])
            if not (involved := {name for name in bystanders if wanted.intersection(live[name])}):
                return bystanders
            bystanders -= involved

    async def _run_from_snapshots(self, wanted: set[str], bystanders: set[str]) -> tuple[dict[str, Entry], set[str]]:
        """Run each wanted step from the snapshot before it. Gives the manifest, and more steps that one may need."""
        pinned = {key: entry for key, entry in self._wanted.items() if _live_values({key: entry}).keys() & bystanders}
        needed: set[str] = set()

        async def run(step: Step, manifest: dict[str, Entry]) -> Delta:
            before = await self._worker.restore(manifest | pinned, keep_live=True)
            ran = await self._run_again(step)
            if not ran:
                needed.update(earlier.id for earlier in [self._last_value_before(step)] if earlier)
                needed.update(earlier for steps in before.missing.values() for earlier in steps)
            for key in before.failed:
                # A step may change a file or a database without its earlier content, as an append does.
                if not ran or (key in step.delta and key.startswith((FILE_PREFIX, "state:"))):
                    writers = [it.id for it in self._steps_before(step) if key in it.delta]
                    # Where two versions of an entry fail in a row, the earlier ones are unlikely to load.
                    writers = writers if key in step.delta else writers[-1:]
                    needed.update(writers)
                    self._unloadable.update((writer, key) for writer in writers)
            return await self._made_again(step) if ran else step.delta

        await (walk := _Walk(wanted - self._fatal, run)).walk(self._steps)
        return walk.manifest, needed

    async def _made_again(self, step: Step) -> Delta:
        """The delta of a step that has just run again, with new entries for those that do not load."""
        now = self._worker.manifest
        other = {key: entry for key, entry in step.delta.items() if entry and now.get(key) != entry}
        unloadable = {key: entry for key, entry in other.items() if (step.id, key) in self._unloadable}
        variables = {
            key: entry
            for key, entry in other.items()
            if entry.listed("names") and not entry.listed("steps") and key not in unloadable
        }
        if variables and (names := await self._worker.differing(variables)):
            self._strayed[step.id] = list(names)
        else:
            self._strayed.pop(step.id, None)
        return step.delta | dict.fromkeys(unloadable) | _successors(unloadable, now)

    async def _report_rebuilt(self, rebuilt: Mapping[str, list[str]], absent: Collection[str], count: int) -> None:
        """A value that missed one of its steps is removed: it would be silently wrong."""
        by_id = {step.id: step for step in self._steps}
        gone = []
        for name, steps in rebuilt.items():
            faulty = [step for step in steps if step in self._faults]
            if faulty or name in absent:
                gone.append(name)
                self._lose(name, "it cannot be saved", by_id.get(next(iter(faulty or steps), "")))
        if made := [name for name in rebuilt if name not in gone]:
            self.notices.append(f"Rebuilt {_listed(made)}, which cannot be saved, by running {_count(count)} again.")
        for step, names in self._strayed.items():
            if doubtful := [name for name in made if step in rebuilt[name]]:
                self.notices.append(
                    f"Check {_listed(doubtful)}: cell {step} computed another {_listed(names)} than the first time."
                )
        if gone:
            await self._worker.assign(self._target.id or "", Assign({}, gone))

    async def _run_again(self, step: Step) -> bool:
        """Run a step again, and tell whether it committed, or else failed as it had the first time."""
        if step.id in self._fatal:
            return False
        worker, action = self._worker, step.action
        # A name that is read-only now may have been an ordinary variable then.
        await worker.configure(self._target, protect=False)
        try:
            if isinstance(action, Assign):
                outcome = await worker.assign(step.id, action)
            else:
                outcome = await worker.run_cell(step.id, action, last_value=self._last_value_before(step))
            self._values[step.id] = outcome.output.value
            committed, error = bool(outcome.commit), outcome.output.error
            fault = f"{error.type}: {error.message}" if error else "it did not finish"
        except (WorkerExited, RequestFailed, ChunkError) as failure:
            committed, fault = False, str(failure)
        if worker.operation.interrupted:
            raise WorkerExited("Cancelled", "the operation was cancelled")
        if (committed or step.undone) and worker.alive:
            self._faults.pop(step.id, None)
            return True
        self._faults[step.id] = fault[:200]
        if not worker.alive:
            self._fatal.add(step.id)
            raise _StartOver
        return False

    def _lose(self, name: str, why: str, origin: Step | None, *, is_file: bool = False) -> None:
        if not is_file and not name.startswith(CLASS_PREFIX):
            self.lost.append(name)
        if origin is None:
            source = "the cell that it came from is not in the log"
        elif isinstance(origin.action, Assign):
            source = f"it was given by the host in step {origin.id}"
        else:
            fault = self._faults.get(origin.id, "it gave no such value")
            line = origin.action.code.strip().partition("\n")[0][:80]
            source = f"running cell {origin.id} (`{line}`) again failed ({fault})"
        self.notices.append(f"{_listed([name])} is lost: {why}, and {source}. Make it again if it is needed.")

    def _last_value_before(self, step: Step) -> Step | None:
        if isinstance(step.action, Assign) or not _UNDERSCORE.search(step.action.code):
            return None
        return last_value_in(self._steps_before(step))

    def _steps_before(self, step: Step) -> Sequence[Step]:
        return list(takewhile(lambda other: other is not step, self._steps))

    @functools.cached_property
    def _steps(self) -> Sequence[Step]:
        steps = self._target.steps()
        lasting = behind_live_values(step.delta for step in steps)
        return [step for step in steps if not step.undone or step.id in lasting]


class _Walk(Rerun):
    """From an empty manifest, gives the `chosen` steps to `run`, and takes all others as they were recorded."""

    def __init__(self, chosen: Collection[str], run: Callable[[Step, dict[str, Entry]], Awaitable[Delta]]) -> None:
        super().__init__({})
        self._chosen, self._run = chosen, run

    def must_run(self, step: Step) -> bool:
        return step.id in self._chosen

    async def run_again(self, step: Step) -> Delta:
        return await self._run(step, self.manifest)


class _StartOver(Exception):
    """Recovery needs a new worker. Each restart rules out one more cause, so it cannot go on for ever."""


def last_value_in(earlier: Sequence[Step]) -> Step | None:
    """The step whose value `_` stands for after these steps."""
    return next((step for step in reversed(earlier) if step.value is not None), None)


def behind_live_values(deltas: Iterable[Delta]) -> set[str]:
    """The steps that made or used a value that cannot be pickled. A failed one is among them if its effect lasted."""
    return {step for delta in deltas for entry in delta.values() if entry for step in entry.listed("steps")}


def names_in(entries: Mapping[str, Entry]) -> list[str]:
    """The variables and files that these entries hold."""
    names: list[str] = []
    for key, entry in entries.items():
        is_file = key.startswith(FILE_PREFIX)
        names += [key.removeprefix(FILE_PREFIX)] if is_file else filter(str.isidentifier, entry.listed("names"))
    return names


def _successors(old: Mapping[str, Entry], manifest: Mapping[str, Entry]) -> dict[str, Entry]:
    """The entries of `manifest` that hold what the `old` ones did. Variables may have been grouped otherwise."""
    names = {name for entry in old.values() for name in entry.listed("names")}
    return {key: it for key, it in manifest.items() if key in old or names.intersection(it.listed("names"))}


def _live_values(entries: Mapping[str, Entry]) -> dict[str, list[str]]:
    """The variables and classes that cannot be pickled, with the steps that they came from."""
    live: dict[str, list[str]] = {}
    for entry in entries.values():
        for name in entry.listed("names") if "steps" in entry.meta else ():
            live.setdefault(name, []).extend(entry.listed("steps"))
    return live


def _listed(names: Sequence[str]) -> str:
    shown = (re.sub(rf"^{CLASS_PREFIX}.*:(.*):\d+$", r"\1", name) for name in names[:10])
    return ", ".join(f"`{name}`" for name in shown) + (" and more" if len(names) > 10 else "")


def _count(cells: int) -> str:
    return "1 cell" if cells == 1 else f"{cells} cells"
