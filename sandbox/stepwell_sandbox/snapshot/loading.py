"""Brings variables back from their entries: after a failed step, or to another point of the log."""

from collections.abc import Iterable

from stepwell_sandbox.snapshot import handles
from stepwell_sandbox.snapshot.classes import class_name, is_class_key
from stepwell_sandbox.snapshot.contract import Delta, Entry, Loaded, Undone, reason
from stepwell_sandbox.snapshot.facts import Cluster, Facts
from stepwell_sandbox.snapshot.ledger import LIVE, Group, Ledger, Saved, live_entries, variables
from stepwell_sandbox.snapshot.pickling import load
from stepwell_sandbox.snapshot.saving import shown_names
from stepwell_sandbox.snapshot.survey import survey
from stepwell_sandbox.snapshot.touched import Touched


class _Reload:
    """Unbinds first and loads later, so that a value is never in memory twice and files can go between."""

    def __init__(self, ledger: Ledger, result: Loaded) -> None:
        self._ledger, self._result = ledger, result
        self._wanted: dict[str, Entry] = {}
        self._kept: list[str] = []

    def _unbind(self, groups: Iterable[Group], names: set[str]) -> None:
        ledger = self._ledger
        for group in groups:
            ledger.dissolve(group)
            self._kept += [name for name in group.names if name not in names]
        for name in names:
            ledger.forget(name)
            if name in ledger.scope:
                ledger.scope[name] = None  # keeps its place in the order of variables
        self._unbound = names

    def finish(self) -> None:
        ledger = self._ledger
        homes = {name: key for key, entry in self._wanted.items() for name in entry["meta"].get("names", ())}
        started: set[str] = set()
        for key in self._wanted:
            self._load(key, homes, started)
        for name in self._unbound - ledger.saved.keys():
            ledger.scope.pop(name, None)
            ledger.context.registry.drop([name])
        ledger.regroup(self._kept)

    def _load(self, key: str, homes: dict[str, str], started: set[str]) -> None:
        if key in started:
            return
        started.add(key)
        ledger, entry = self._ledger, self._wanted[key]
        meta = entry["meta"]
        try:
            for needed in meta.get("classes", ()):
                if needed in homes:
                    self._load(homes[needed], homes, started)
                present = needed in homes or needed in ledger.groups or needed in self._kept
                if needed in ledger.broken or not present:
                    raise LookupError(f"the class `{class_name(needed)}` could not be restored")
            values = load(ledger.context, entry)
        except Exception as error:
            self._result.failed[key] = reason(error)
            ledger.broken |= dict.fromkeys(meta.get("names", ()), key)
            return
        saved = Saved(entry)
        ledger.scope.update((name, values[name]) for name in variables(values))
        ledger.saved |= dict.fromkeys(values, saved)
        if "classes" in meta or "sources" in meta:
            self._kept += values
        else:
            ledger.add_loaded(saved)

    def _notice_parted(self, group: Group, reloaded: set[str], how: str) -> None:
        """A live value keeps the objects that it had, while the variables that shared them get new ones."""
        live = [name for name in variables(group.names) if name in self._ledger.live and name not in reloaded]
        parted = [name for name in variables(group.names) if name in reloaded and name in self._ledger.saved]
        if live and parted:
            self._result.notices.append(f"{_listed(live)} still refers to the {how} value of {_listed(parted)}.")


class Undo(_Reload):
    def __init__(self, ledger: Ledger, touched: Touched) -> None:
        self.result = Undone()
        super().__init__(ledger, self.result)
        bound, gone = touched.rebound()
        went = bound + gone
        groups = touched.suspects(went)
        went = [name for name in went if name not in ledger.ids or name in ledger.held or name in gone]
        for name in bound + gone:
            if name in ledger.held:
                ledger.scope[name] = ledger.held[name]
            elif name not in ledger.ids:
                del ledger.scope[name]
        stale = self._stale([group for group in groups if touched.groups[group].mutable], went)
        self._wanted = {saved.key: saved.entry for saved in stale}
        names = {name for saved in stale for name in saved.names}
        for group in groups:
            self._notice_parted(group, names, "undone")
        live = [n for group in groups if group in touched.named for n in group.names if n in ledger.live]
        for name in ledger.live_kin(touched.named):
            ledger.undone.setdefault(name, []).append(touched.step)
            self.result.partial = True
        if live:
            self.result.notices.append(
                f"{_listed(live)} cannot be saved, so whatever the failed cell did to it has not been undone."
            )
        self.result.names = shown_names(ledger, went)
        self._unbind(groups, names)

    def _stale(self, groups: list[Group], went: list[str]) -> list[Saved]:
        """The entries that no longer describe their variables. Adds those that differ to `went`."""
        ledger = self._ledger
        names = [name for group in groups for name in group.names if ledger.is_bound(name)]
        entries = ledger.saved_in(name for group in groups for name in group.names)
        try:
            clusters = survey(ledger.context, names, ledger.held)
        except MemoryError:
            went += [name for saved in entries for name in saved.names]
            return entries
        marks = {key: mark for group in groups for key, mark in group.marks.items()}
        for cluster in clusters:
            handles.put_back(cluster.handles, marks)
        homes = {name: cluster for cluster in clusters for name in cluster.names}
        stale = [saved for saved in entries if self._differs(saved, homes, went)]
        # Equal pickles do not show that two groups have come to share an object.
        for cluster in clusters:
            sound = [saved for saved in ledger.saved_in(cluster.names) if saved not in stale]
            if len({ledger.groups[saved.names[0]] for saved in sound}) > 1:
                stale += sound
        return stale

    def _differs(self, saved: Saved, homes: dict[str, Cluster], went: list[str]) -> bool:
        ledger, facts = self._ledger, Facts()
        present = [name for name in saved.names if name in homes]
        for cluster in {id(homes[name]): homes[name] for name in present}.values():
            facts.update(cluster.facts)
        if present == saved.names and saved.matches(ledger.digest(present, facts) or ""):
            return False
        alone = Facts(namespaces=facts.namespaces)
        for name in present:
            unknown = len(saved.names) == 1 or name not in saved.members
            if unknown or saved.members[name] != ledger.digest([name], alone):
                went.append(name)
        return True


class Restore(_Reload):
    def __init__(self, ledger: Ledger, delta: Delta, result: Loaded, keep_live: bool) -> None:
        super().__init__(ledger, result)
        ledger.broken = {name: key for name, key in ledger.broken.items() if key not in delta}
        names = self._replaced(delta) | self._outdated_live(delta, keep_live)
        self._add_instances(names, delta)
        groups = list(dict.fromkeys(ledger.groups[name] for name in names if name in ledger.groups))
        for group in groups:
            self._notice_parted(group, names, "earlier")
        self._unbind(groups, names)

    def _replaced(self, delta: Delta) -> set[str]:
        """Note the entries to load, and give the names whose saved value they replace or remove."""
        ledger = self._ledger
        names: set[str] = set()
        for key, entry in delta.items():
            if key.startswith(LIVE):
                continue
            old = ledger.saved.get(key if is_class_key(key) else key.partition(":")[2])
            if old and old.key == key:
                if old.entry == entry:
                    continue
                names.update(old.names)
            if entry is not None:
                self._wanted[key] = entry
        for entry in self._wanted.values():
            for name in entry["meta"].get("names", ()):
                names.update(ledger.saved[name].names if name in ledger.saved else [name])
        return names

    def _outdated_live(self, delta: Delta, keep_live: bool) -> set[str]:
        """Note the steps behind each live value, and give those that other steps have shaped."""
        ledger = self._ledger
        names = set()
        for name, steps in self._live_steps(delta).items():
            alive = name in ledger.live and name in ledger.groups
            if alive and not (steps and (keep_live or steps == ledger.live[name])):
                names.add(name)
            ledger.live.pop(name, None)
            if steps:
                ledger.live[name] = steps
        if not keep_live:
            names.update(ledger.undone)  # No snapshot holds what a failed step did to them.
        ledger.undone = {}
        return names

    def _add_instances(self, names: set[str], delta: Delta) -> None:
        """A class that cannot be pickled comes back as another object, so all that refers to it is loaded again."""
        ledger = self._ledger
        going = {name for name in names if is_class_key(name) and name in ledger.live}
        for saved in ledger.saved_in(ledger.saved) if going else ():
            if saved.key not in delta and going.intersection(saved.entry["meta"].get("classes", ())):
                self._wanted[saved.key] = saved.entry
                names.update(saved.names)

    def _live_steps(self, delta: Delta) -> dict[str, list[str]]:
        steps = {}
        for name in {key.split(":", 2)[2] for key in delta if key.startswith(LIVE)}:
            pages: Delta = {**live_entries(name, self._ledger.live.get(name, [])), **delta}
            found: list[str] = []
            page = 0
            while entry := pages.get(f"{LIVE}{page}:{name}"):
                found += entry["meta"]["steps"]
                page += 1
            steps[name] = found
        return steps

    def finish(self) -> None:
        super().finish()
        ledger = self._ledger
        self._result.missing = {name: steps for name, steps in ledger.live.items() if name not in ledger.groups}


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{class_name(name) if is_class_key(name) else name}`" for name in names)
