"""Works out the delta of a step. The baseline changes only when the whole plan has been made."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from stepwell_sandbox.snapshot.baseline import Baseline, SavedEntry, live_entries, variables
from stepwell_sandbox.snapshot.chunks import ChunkSender
from stepwell_sandbox.snapshot.class_registry import class_name, is_class_key, listed
from stepwell_sandbox.snapshot.contract import Committed, Entry, Refused, reason
from stepwell_sandbox.snapshot.entries import Pickled, load
from stepwell_sandbox.snapshot.equality import EqualityCheck
from stepwell_sandbox.snapshot.object_graph import find_clusters
from stepwell_sandbox.snapshot.reducers import handles
from stepwell_sandbox.snapshot.touched import Touched
from stepwell_sandbox.snapshot.traits import Cluster, Traits
from stepwell_sandbox.snapshot.trial_load import DoesNotLoad, try_loading


@dataclass
class _ClusterResult:
    cluster: Cluster
    saved: SavedEntry | None = None
    unpicklable: dict[str, str] = field(default_factory=dict)


class CommitPlan:
    def __init__(
        self, baseline: Baseline, touched: Touched, given: Mapping[str, Entry | None], classes: Iterable[str]
    ) -> None:
        """`given` has the entries that the host has just assigned or removed. `classes` are saved in any case."""
        self._baseline, self._touched = baseline, touched
        self._given = {name: entry for name, entry in given.items() if entry is not None}
        self._absent = given.keys() - baseline.scope.keys()
        self.result = Committed()
        self._rebound, self.result.removed = touched.rebound()
        self._moved = {*self._rebound, *self.result.removed}
        self._refuse_rebinding()
        clusters = self._find_clusters()
        if touched.unchanged.withdraw_for(clusters):
            del clusters
            clusters = self._find_clusters()
        self._sender = ChunkSender(baseline.context.host, [saved.entry for saved in baseline.saved_in(self._old)])
        self._outcomes = [self._save(cluster) for cluster in clusters]
        self._save_hidden_classes(classes)
        self._steps = self._live_steps()
        self._find_changed()

    def _find_clusters(self) -> list[Cluster]:
        baseline, scans = self._baseline, self._touched.unchanged.scans()
        self._groups = self._touched.suspects(self._moved)
        self._old = [name for group in self._groups for name in group.names]
        names = [name for name in dict.fromkeys(self._rebound + self._old) if baseline.is_bound(name)]
        names = [name for name in names if name not in self._given]
        return find_clusters(baseline.context, names, baseline.held, known=baseline.groups.__contains__, scans=scans)

    def _refuse_rebinding(self) -> None:
        for name in sorted(self._touched.readonly & self._moved):
            raise _refusal(name, "assigned to" if name in self._baseline.scope else "deleted")

    def _save(self, cluster: Cluster) -> _ClusterResult:
        baseline, outcome = self._baseline, _ClusterResult(cluster)
        handles.mark_positions(cluster.handles)
        names = sorted(cluster.names, key=self._place)
        # One that could not be pickled before is unlikely to be now, so try the others without it first.
        for name in names:
            if name in baseline.live and name not in self._moved:
                self._try(outcome, [name], keep=False)
        names = [name for name in names if name not in outcome.unpicklable]
        if names and not self._try(outcome, names) and len(names) > 1:
            outcome.unpicklable = {n: why for n, why in outcome.unpicklable.items() if n not in names}
            names = [name for name in names if self._try(outcome, [name], keep=False)]
            if names:
                self._try(outcome, names)
        return outcome

    def _place(self, name: str) -> tuple[bool, int, str]:
        """Sort classes first, since instances need them, then long containers, so that their chunks are reused."""
        value = self._baseline.value(name)
        length = len(value) if type(value) in (list, dict, set, tuple) else 0
        return not is_class_key(name), -length.bit_length(), name

    def _try(self, outcome: _ClusterResult, names: list[str], *, keep: bool = True) -> bool:
        baseline, traits = self._baseline, outcome.cluster.traits
        old = baseline.saved.get(names[0])
        if old is not None and set(old.names) != set(names):
            old = None
        try:
            # Chunks of a loaded value may differ from its entry's though the value does not.
            if keep and old and old.digest and not _is_own_digest(old) and self._unchanged(old, traits):
                outcome.saved = old
                return True
            pickled = baseline.dump(names, traits, self._sender if keep else None)
            if old and old.names == names and old.matches(pickled.writer.digest()):
                outcome.saved = old if keep else outcome.saved
                return True
            unequal = try_loading(baseline.context, {name: baseline.value(name) for name in names}, traits, pickled)
            if unequal is not None and keep:  # Comparing a value fills caches that libraries pickle with it.
                pickled = baseline.dump(names, traits, self._sender)
        except Exception as error:
            why = f"it would not load again: {error}" if isinstance(error, DoesNotLoad) else reason(error)
            outcome.unpicklable |= dict.fromkeys(names, why)
            return False
        for name in unequal or ():
            self.result.notices.append(
                f"`{name}` is not equal to its saved copy, so check it after an undo or a restart."
            )
        if keep:
            outcome.saved = self._new_saved(names, pickled, traits)
            if pickled.needs.losses and (bound := [name for name in names if name in self._moved]):
                losses = "; ".join(sorted(pickled.needs.losses)[:3])
                self.result.notices.append(f"{listed(bound)} is saved only in part: {losses}.")
        return True

    def _unchanged(self, old: SavedEntry, traits: Traits) -> bool:
        return old.matches(self._baseline.dump(old.names, traits).writer.digest())

    def _new_saved(self, names: list[str], pickled: Pickled, traits: Traits) -> SavedEntry:
        saved = SavedEntry(pickled.entry(names), pickled.writer.digest())
        saved.members = self._baseline.member_digests(saved, traits, self._touched.readonly)
        return saved

    def _save_hidden_classes(self, others: Iterable[str]) -> None:
        """Pickling can come across a class that the graph walk could not see, as in an annotation."""
        baseline = self._baseline
        done = {name for outcome in self._outcomes for name in outcome.cluster.names}

        def save(keys: Iterable[str]) -> None:
            if hidden := [key for key in keys if key not in done and key not in baseline.groups]:
                known = done | baseline.groups.keys()
                found = find_clusters(baseline.context, hidden, baseline.held, known=known.__contains__)
                done.update(name for cluster in found for name in cluster.names)
                self._outcomes += map(self._save, found)

        save(others)
        for outcome in self._outcomes:
            needed = outcome.saved.entry["meta"].get("classes", ()) if outcome.saved else ()
            outcome.cluster.traits.uses.names.update(needed)
            save(needed)

    def _live_steps(self) -> dict[str, list[str]]:
        """Update the history of each unpicklable value that this step, or a failed one before it, used."""
        baseline, step = self._baseline, self._touched.step
        used = sorted(name for group in self._touched.named for name in group.names if name in baseline.live)
        inherited = list(dict.fromkeys(past for name in used for past in baseline.history(name)))
        now = {name: why for outcome in self._outcomes for name, why in outcome.unpicklable.items()}
        steps = {}
        related = baseline.related_live(self._touched.named)
        for name in dict.fromkeys([*related, *baseline.undone]):
            if name in now or name not in self._old:
                past = baseline.history(name)
                steps[name] = [*past, step] if name in related and step not in past[-1:] else past
        for name, why in now.items():
            if name not in baseline.live or name in self._moved:
                steps[name] = [*(past for past in inherited if past != step), step]
                if name not in baseline.live or name not in baseline.groups:
                    self.result.notices.append(_unpicklable_notice(name, why))
        return steps

    def _find_changed(self) -> None:
        baseline = self._baseline
        changed = list(self._given)
        for outcome in self._outcomes:
            changed += [n for n in outcome.unpicklable if n in self._moved or n not in baseline.live]
            if (saved := outcome.saved) and saved is not baseline.saved.get(saved.names[0]):
                changed += [name for name in saved.names if not self._same(name, saved)]
        for name in sorted(self._touched.readonly.intersection(changed) & baseline.saved.keys()):
            if not self._equals_its_entry(name):
                raise _refusal(name, "changed in place")
            changed.remove(name)
        order = {name: at for at, name in enumerate(self._rebound)}
        self.result.changed = sorted(shown_names(baseline, changed), key=lambda n: (order.get(n, -1), n))

    def _same(self, name: str, saved: SavedEntry) -> bool:
        old = self._baseline.saved.get(name)
        return old is not None and old.member_matches(name, saved.members.get(name))

    def _equals_its_entry(self, name: str) -> bool:
        """Reading a value can change its pickle, and that is no reason to refuse a cell."""
        baseline = self._baseline
        try:
            before = load(baseline.context, baseline.saved[name].entry, dry=True)[name]
        except Exception:
            return False
        comparison = EqualityCheck(ordered=True)
        return comparison.equal(before, baseline.scope[name]) and comparison.certain

    def sources(self) -> set[str]:
        """List the cells whose code is in the new entries."""
        entries = (outcome.saved.entry for outcome in self._outcomes if outcome.saved)
        return {name for entry in entries for name in entry["meta"].get("sources", ())}

    def apply(self) -> Committed:
        baseline = self._baseline
        names = {*self._old, *self._given, *(n for o in self._outcomes for n in o.cluster.names)}
        names |= self._absent
        before = self._entries(names | self._steps.keys())
        stale = {baseline.broken[name] for name in names & baseline.broken.keys()}
        if stale:
            baseline.broken = {name: key for name, key in baseline.broken.items() if key not in stale}
        for group in self._groups:
            baseline.dissolve(group)
        still_live = {name for outcome in self._outcomes for name in outcome.unpicklable}
        for name in names:
            baseline.forget(name)
            if name not in still_live:
                baseline.live.pop(name, None)
        baseline.live |= self._steps
        baseline.undone = {}
        for outcome in self._outcomes:
            if outcome.saved:
                baseline.saved |= dict.fromkeys(outcome.saved.names, outcome.saved)
            baseline.add(outcome.cluster)
        for name, entry in self._given.items():
            baseline.saved[name] = SavedEntry(entry)
            baseline.add_loaded(baseline.saved[name])
        after = self._entries(names | self._steps.keys())
        self.result.delta = dict.fromkeys(sorted((before.keys() | stale) - after.keys()))
        self.result.delta |= {key: after[key] for key in sorted(after) if before.get(key) != after[key]}
        return self.result

    def _entries(self, names: set[str]) -> dict[str, Entry]:
        baseline = self._baseline
        entries = {saved.key: saved.entry for saved in baseline.saved_in(names)}
        for name in names:
            if name in baseline.live:
                entries |= live_entries(name, baseline.live[name])
        return entries


def _is_own_digest(saved: SavedEntry) -> bool:
    return SavedEntry(saved.entry).matches(saved.digest or "")


def shown_names(baseline: Baseline, names: list[str]) -> list[str]:
    """List the variables among `names`, replacing each class key by the variables bound to that class."""
    known = baseline.context.registry.by_key
    kinds = {id(known[name]) for name in names if name in known}
    bound = [name for name, value in baseline.ids.items() if value in kinds] if kinds else []
    return list(dict.fromkeys(variables(names) + [name for name in bound if name in baseline.scope]))


def _refusal(name: str, how: str) -> Refused:
    return Refused(f"`{name}` is a read-only binding and was {how}; work on a copy under another name")


def _unpicklable_notice(name: str, why: str) -> str:
    what = f"The class `{class_name(name)}`" if is_class_key(name) else f"`{name}`"
    return f"{what} cannot be saved ({why}). It stays usable, and after a restart its cells are run again."
