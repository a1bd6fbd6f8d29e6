"""Loads variables from their entries, to undo a step or to go to another point of the log."""

from collections.abc import Iterable

from stepwell_sandbox.snapshot.baseline import LIVE, Baseline, Group, SavedEntry, live_entries, variables
from stepwell_sandbox.snapshot.class_registry import class_name, is_class_key, listed
from stepwell_sandbox.snapshot.commit_plan import shown_names
from stepwell_sandbox.snapshot.contract import Delta, Entry, Loaded, Undone, reason
from stepwell_sandbox.snapshot.entries import load
from stepwell_sandbox.snapshot.object_graph import find_clusters
from stepwell_sandbox.snapshot.reducers import handles
from stepwell_sandbox.snapshot.touched import Touched
from stepwell_sandbox.snapshot.traits import Cluster, Traits


class _Reload:
    """Unbinds first and loads later, so that a value is never in memory twice and files can go between."""

    def __init__(self, baseline: Baseline, result: Loaded) -> None:
        self._baseline, self._result = baseline, result
        self._wanted: dict[str, Entry] = {}
        self._kept: list[str] = []

    def _unbind(self, groups: Iterable[Group], names: set[str]) -> None:
        baseline = self._baseline
        for group in groups:
            baseline.dissolve(group)
            self._kept += [name for name in group.names if name not in names]
        for name in names:
            baseline.forget(name)
            if name in baseline.scope:
                baseline.scope[name] = None  # keeps its place in the order of variables
        self._unbound = names

    def finish(self) -> None:
        baseline = self._baseline
        homes = {name: key for key, entry in self._wanted.items() for name in entry["meta"].get("names", ())}
        started: set[str] = set()
        for key in self._wanted:
            self._load(key, homes, started)
        for name in self._unbound - baseline.saved.keys():
            baseline.scope.pop(name, None)
            baseline.context.registry.drop([name])
        baseline.regroup(self._kept)

    def _load(self, key: str, homes: dict[str, str], started: set[str]) -> None:
        if key in started:
            return
        started.add(key)
        baseline, entry = self._baseline, self._wanted[key]
        meta = entry["meta"]
        try:
            for needed in meta.get("classes", ()):
                if needed in homes:
                    self._load(homes[needed], homes, started)
                present = needed in homes or needed in baseline.groups or needed in self._kept
                if needed in baseline.broken or not present:
                    raise LookupError(f"the class `{class_name(needed)}` could not be restored")
            values = load(baseline.context, entry)
        except Exception as error:
            self._result.failed[key] = reason(error)
            baseline.broken |= dict.fromkeys(meta.get("names", ()), key)
            return
        saved = SavedEntry(entry)
        baseline.scope.update((name, values[name]) for name in variables(values))
        baseline.saved |= dict.fromkeys(values, saved)
        if "classes" in meta or "sources" in meta or "databases" in meta:
            self._kept += values
        else:
            baseline.add_loaded(saved)

    def _notice_parted(self, group: Group, reloaded: set[str], how: str) -> None:
        """A live value keeps the objects that it had, while the variables that shared them get new ones."""
        live = [name for name in variables(group.names) if name in self._baseline.live and name not in reloaded]
        parted = [name for name in variables(group.names) if name in reloaded and name in self._baseline.saved]
        if live and parted:
            self._result.notices.append(f"{listed(live)} still refers to the {how} value of {listed(parted)}.")


class Undo(_Reload):
    def __init__(self, baseline: Baseline, touched: Touched) -> None:
        self.result = Undone()
        super().__init__(baseline, self.result)
        bound, gone = touched.rebound()
        went = [name for name in bound + gone if name not in baseline.ids or name in baseline.held or name in gone]
        for name in bound + gone:
            if name in baseline.held:
                baseline.scope[name] = baseline.held[name]
            elif name not in baseline.ids:
                del baseline.scope[name]
        stale = None
        while stale is None:
            groups = touched.suspects(bound + gone)
            stale = self._stale([group for group in groups if touched.groups[group].mutable], went, touched)
        self._wanted = {saved.key: saved.entry for saved in stale}
        names = {name for saved in stale for name in saved.names}
        for group in groups:
            self._notice_parted(group, names, "undone")
        live = [n for group in groups if group in touched.named for n in group.names if n in baseline.live]
        for name in baseline.related_live(touched.named):
            baseline.undone.setdefault(name, []).append(touched.step)
            self.result.partial = True
        if live:
            self.result.notices.append(
                f"{listed(live)} cannot be saved, so whatever the failed cell did to it has not been undone."
            )
        self.result.names = shown_names(baseline, went)
        self._unbind(groups, names)

    def _stale(self, groups: list[Group], went: list[str], touched: Touched) -> list[SavedEntry] | None:
        """List the entries that no longer match their variables, and add those that differ to `went`.

        `None` means that more groups have become suspects.
        """
        baseline = self._baseline
        names = [name for group in groups for name in group.names if baseline.is_bound(name)]
        entries = baseline.saved_in(name for group in groups for name in group.names)
        try:
            clusters = find_clusters(baseline.context, names, baseline.held, scans=touched.unchanged.scans())
        except MemoryError:
            went += [name for saved in entries for name in saved.names]
            return entries
        if touched.unchanged.withdraw_for(clusters):
            return None
        marks = {key: mark for group in groups for key, mark in group.marks.items()}
        for cluster in clusters:
            handles.put_back(cluster.handles, marks)
        homes = {name: cluster for cluster in clusters for name in cluster.names}
        stale = [saved for saved in entries if self._differs(saved, homes, went)]
        # Equal pickles do not show that two groups have come to share an object.
        for cluster in clusters:
            sound = [saved for saved in baseline.saved_in(cluster.names) if saved not in stale]
            if len({baseline.groups[saved.names[0]] for saved in sound}) > 1:
                stale += sound
        return stale

    def _differs(self, saved: SavedEntry, homes: dict[str, Cluster], went: list[str]) -> bool:
        baseline, traits = self._baseline, Traits()
        present = [name for name in saved.names if name in homes]
        for cluster in {id(homes[name]): homes[name] for name in present}.values():
            traits.update(cluster.traits)
        if present == saved.names and saved.matches(baseline.digest(present, traits) or ""):
            return False
        alone = traits.alone()
        for name in present:
            unknown = len(saved.names) == 1 or name not in saved.members
            if unknown or saved.members[name] != baseline.digest([name], alone):
                went.append(name)
        return True


class Restore(_Reload):
    def __init__(
        self, baseline: Baseline, delta: Delta, result: Loaded, keep_live: bool, stale: Iterable[Group]
    ) -> None:
        """The `stale` groups are loaded again even if their entries stay the same."""
        super().__init__(baseline, result)
        baseline.broken = {name: key for name, key in baseline.broken.items() if key not in delta}
        rebuilt: list[Group] = []
        names = self._replaced(delta) | self._outdated_live(delta, keep_live)
        for saved in baseline.saved_in(name for group in stale for name in group.names):
            if saved.key not in delta:
                self._wanted[saved.key] = saved.entry
                names.update(saved.names)
        self._add_instances(names, delta)
        # A value that an earlier version could not save has just been rebuilt, and may be one that this version saves.
        for name in variables(names & baseline.live.keys() & baseline.saved.keys()) if keep_live else ():
            if baseline.context.registry.step in baseline.live[name] or name in baseline.rebuilt:
                baseline.rebuilt.add(name)
                names.remove(name)
                del baseline.saved[name]
                baseline.held[name] = baseline.scope[name]
                rebuilt.append(baseline.groups[name])
        groups = list(dict.fromkeys(baseline.groups[name] for name in names if name in baseline.groups))
        for group in groups:
            self._notice_parted(group, names, "earlier")
        self._unbind(dict.fromkeys(groups + rebuilt), names)

    def _replaced(self, delta: Delta) -> set[str]:
        """Note the entries to load, and give the names whose saved value they replace or remove."""
        baseline = self._baseline
        names: set[str] = set()
        for key, entry in delta.items():
            if key.startswith(LIVE):
                continue
            old = baseline.saved.get(key if is_class_key(key) else key.partition(":")[2])
            if old and old.key == key:
                if old.entry == entry:
                    continue
                names.update(old.names)
            if entry is not None:
                self._wanted[key] = entry
        for entry in self._wanted.values():
            for name in entry["meta"].get("names", ()):
                names.update(baseline.saved[name].names if name in baseline.saved else [name])
        return names

    def _outdated_live(self, delta: Delta, keep_live: bool) -> set[str]:
        """Record the history of each unpicklable value, and return the names whose history differs."""
        baseline = self._baseline
        names = set()
        for name, steps in self._live_steps(delta).items():
            alive = name in baseline.live and name in baseline.groups
            if alive and not (steps and (keep_live or steps == baseline.live[name])):
                names.add(name)
            baseline.live.pop(name, None)
            if steps:
                baseline.live[name] = steps
        if not keep_live:
            baseline.rebuilt.clear()
            names.update(baseline.undone)  # No snapshot holds what a failed step did to them.
        baseline.undone = {}
        return names

    def _add_instances(self, names: set[str], delta: Delta) -> None:
        """A class that cannot be pickled comes back as another object, so all that refers to it is loaded again."""
        baseline = self._baseline
        going = {name for name in names if is_class_key(name) and name in baseline.live}
        for saved in baseline.saved_in(baseline.saved) if going else ():
            if saved.key not in delta and going.intersection(saved.entry["meta"].get("classes", ())):
                self._wanted[saved.key] = saved.entry
                names.update(saved.names)

    def _live_steps(self, delta: Delta) -> dict[str, list[str]]:
        steps = {}
        for name in {key.split(":", 2)[2] for key in delta if key.startswith(LIVE)}:
            pages: Delta = {**live_entries(name, self._baseline.live.get(name, [])), **delta}
            found: list[str] = []
            page = 0
            while entry := pages.get(f"{LIVE}{page}:{name}"):
                found += entry["meta"]["steps"]
                page += 1
            steps[name] = found
        return steps

    def finish(self) -> None:
        super().finish()
        baseline = self._baseline
        self._result.missing = {name: steps for name, steps in baseline.live.items() if name not in baseline.groups}
