"""Turns what a step touched into a delta. The ledger changes only when all of it has been worked out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stepwell_sandbox.snapshot import handles
from stepwell_sandbox.snapshot.chunks import Shelf
from stepwell_sandbox.snapshot.classes import class_name, is_class_key
from stepwell_sandbox.snapshot.contract import Committed, Entry, Refused, reason
from stepwell_sandbox.snapshot.equality import EqualityCheck
from stepwell_sandbox.snapshot.facts import Cluster, Facts
from stepwell_sandbox.snapshot.ledger import Ledger, Saved, live_entries, variables
from stepwell_sandbox.snapshot.pickling import Dump, load
from stepwell_sandbox.snapshot.survey import survey
from stepwell_sandbox.snapshot.touched import Touched


@dataclass
class _Outcome:
    cluster: Cluster
    saved: Saved | None = None
    unpicklable: dict[str, str] = field(default_factory=dict)


class Plan:
    def __init__(self, ledger: Ledger, touched: Touched, given: Mapping[str, Entry | None]) -> None:
        """`given` has the entries of variables that the host has just assigned; `None` if it removed one."""
        self._ledger, self._touched = ledger, touched
        self._given = {name: entry for name, entry in given.items() if entry is not None}
        self._absent = given.keys() - ledger.scope.keys()
        self.result = Committed()
        self._rebound, self.result.removed = touched.rebound()
        self._moved = {*self._rebound, *self.result.removed}
        self._refuse_rebinding()
        self._groups = touched.suspects(self._moved)
        self._old = [name for group in self._groups for name in group.names]
        self._shelf = Shelf(ledger.context.host, [saved.entry for saved in ledger.saved_in(self._old)])
        names = [name for name in dict.fromkeys(self._rebound + self._old) if ledger.is_bound(name)]
        names = [name for name in names if name not in self._given]
        clusters = survey(ledger.context, names, ledger.held, known=ledger.groups.__contains__)
        self._outcomes = [self._save(cluster) for cluster in clusters]
        self._save_hidden_classes()
        self._steps = self._live_steps()
        self._find_changed()

    def _refuse_rebinding(self) -> None:
        for name in sorted(self._touched.readonly & self._moved):
            raise _refusal(name, "assigned to" if name in self._ledger.scope else "deleted")

    def _save(self, cluster: Cluster) -> _Outcome:
        ledger, outcome = self._ledger, _Outcome(cluster)
        handles.settle(cluster.handles)
        names = sorted(cluster.names, key=self._place)
        # One that could not be pickled before is unlikely to be now, so try the others without it first.
        for name in names:
            if name in ledger.live and name not in self._moved:
                self._try(outcome, [name], keep=False)
        names = [name for name in names if name not in outcome.unpicklable]
        if names and not self._try(outcome, names) and len(names) > 1:
            outcome.unpicklable = {n: why for n, why in outcome.unpicklable.items() if n not in names}
            names = [name for name in names if self._try(outcome, [name], keep=False)]
            if names:
                self._try(outcome, names)
        return outcome

    def _place(self, name: str) -> tuple[bool, int, str]:
        """Classes first, since instances need them; then long containers, whose chunks then stay put."""
        value = self._ledger.value(name)
        length = len(value) if type(value) in (list, dict, set, tuple) else 0
        return not is_class_key(name), -length.bit_length(), name

    def _try(self, outcome: _Outcome, names: list[str], *, keep: bool = True) -> bool:
        ledger, facts = self._ledger, outcome.cluster.facts
        old = ledger.saved.get(names[0])
        if old is not None and set(old.names) != set(names):
            old = None
        try:
            # Chunks of a loaded value may differ from its entry's though the value does not.
            if keep and old and old.digest and not _is_own_digest(old) and self._unchanged(old, facts):
                outcome.saved = old
                return True
            pickled = ledger.dump(names, facts, self._shelf if keep else None)
        except Exception as error:
            outcome.unpicklable |= dict.fromkeys(names, reason(error))
            return False
        if keep:
            unchanged = old and old.names == names and old.matches(pickled.packer.digest())
            outcome.saved = old if unchanged else self._new_saved(names, pickled, facts)
        return True

    def _unchanged(self, old: Saved, facts: Facts) -> bool:
        return old.matches(self._ledger.dump(old.names, facts).packer.digest())

    def _new_saved(self, names: list[str], pickled: Dump, facts: Facts) -> Saved:
        saved = Saved(pickled.entry(names), pickled.packer.digest())
        saved.members = self._ledger.member_digests(saved, facts, self._touched.readonly)
        return saved

    def _save_hidden_classes(self) -> None:
        """Pickling can come across a class that the survey could not see, as in an annotation."""
        ledger = self._ledger
        done = {name for outcome in self._outcomes for name in outcome.cluster.names}
        for outcome in self._outcomes:
            needed = outcome.saved.entry["meta"].get("classes", ()) if outcome.saved else ()
            outcome.cluster.facts.reach.names.update(needed)
            if hidden := [key for key in needed if key not in done and key not in ledger.groups]:
                found = survey(ledger.context, hidden, ledger.held, known=lambda k: k in done or k in ledger.groups)
                done.update(name for cluster in found for name in cluster.names)
                self._outcomes += map(self._save, found)

    def _live_steps(self) -> dict[str, list[str]]:
        """The steps behind each unpicklable value that this step, or a failed one before it, made or used."""
        ledger, step = self._ledger, self._touched.step
        used = sorted(name for group in self._touched.named for name in group.names if name in ledger.live)
        inherited = list(dict.fromkeys(past for name in used for past in ledger.history(name)))
        now = {name: why for outcome in self._outcomes for name, why in outcome.unpicklable.items()}
        steps = {}
        kin = ledger.live_kin(self._touched.named)
        for name in dict.fromkeys([*kin, *ledger.undone]):
            if name in now or name not in self._old:
                past = ledger.history(name)
                steps[name] = [*past, step] if name in kin and step not in past[-1:] else past
        for name, why in now.items():
            if name not in ledger.live or name in self._moved:
                steps[name] = [*(past for past in inherited if past != step), step]
                if name not in ledger.live or name not in ledger.groups:
                    self.result.notices.append(_unpicklable_notice(name, why))
        return steps

    def _find_changed(self) -> None:
        ledger = self._ledger
        changed = list(self._given)
        for outcome in self._outcomes:
            changed += [n for n in outcome.unpicklable if n in self._moved or n not in ledger.live]
            if (saved := outcome.saved) and saved is not ledger.saved.get(saved.names[0]):
                changed += [name for name in saved.names if not self._same(name, saved)]
        for name in sorted(self._touched.readonly.intersection(changed) & ledger.saved.keys()):
            if not self._equals_its_entry(name):
                raise _refusal(name, "changed in place")
            changed.remove(name)
        order = {name: at for at, name in enumerate(self._rebound)}
        self.result.changed = sorted(shown_names(ledger, changed), key=lambda n: (order.get(n, -1), n))

    def _same(self, name: str, saved: Saved) -> bool:
        old = self._ledger.saved.get(name)
        return old is not None and old.member_matches(name, saved.members.get(name))

    def _equals_its_entry(self, name: str) -> bool:
        """Reading a value can change its pickle, and that is no reason to refuse a cell."""
        ledger = self._ledger
        try:
            before = load(ledger.context, ledger.saved[name].entry, dry=True)[name]
        except Exception:
            return False
        comparison = EqualityCheck(ordered=True)
        return comparison.equal(before, ledger.scope[name]) and comparison.certain

    def sources(self) -> set[str]:
        """The files whose code is in the entries."""
        entries = (outcome.saved.entry for outcome in self._outcomes if outcome.saved)
        return {name for entry in entries for name in entry["meta"].get("sources", ())}

    def apply(self) -> Committed:
        ledger = self._ledger
        names = {*self._old, *self._given, *(n for o in self._outcomes for n in o.cluster.names)}
        names |= self._absent
        before = self._entries(names | self._steps.keys())
        stale = {ledger.broken[name] for name in names & ledger.broken.keys()}
        if stale:
            ledger.broken = {name: key for name, key in ledger.broken.items() if key not in stale}
        for group in self._groups:
            ledger.dissolve(group)
        still_live = {name for outcome in self._outcomes for name in outcome.unpicklable}
        for name in names:
            ledger.forget(name)
            if name not in still_live:
                ledger.live.pop(name, None)
        ledger.live |= self._steps
        ledger.undone = {}
        for outcome in self._outcomes:
            if outcome.saved:
                ledger.saved |= dict.fromkeys(outcome.saved.names, outcome.saved)
            ledger.add(outcome.cluster)
        for name, entry in self._given.items():
            ledger.saved[name] = Saved(entry)
            ledger.add_loaded(ledger.saved[name])
        after = self._entries(names | self._steps.keys())
        self.result.delta = dict.fromkeys(sorted((before.keys() | stale) - after.keys()))
        self.result.delta |= {key: after[key] for key in sorted(after) if before.get(key) != after[key]}
        return self.result

    def _entries(self, names: set[str]) -> dict[str, Entry]:
        ledger = self._ledger
        entries = {saved.key: saved.entry for saved in ledger.saved_in(names)}
        for name in names:
            if name in ledger.live:
                entries |= live_entries(name, ledger.live[name])
        return entries


def _is_own_digest(saved: Saved) -> bool:
    return Saved(saved.entry).matches(saved.digest or "")


def shown_names(ledger: Ledger, names: list[str]) -> list[str]:
    """The variables among `names`, and in the place of a class the variables that are bound to it."""
    known = ledger.context.registry.by_key
    kinds = {id(known[name]) for name in names if name in known}
    bound = [name for name, value in ledger.ids.items() if value in kinds] if kinds else []
    return list(dict.fromkeys(variables(names) + [name for name in bound if name in ledger.scope]))


def _refusal(name: str, how: str) -> Refused:
    return Refused(f"`{name}` is a read-only binding and was {how}; work on a copy under another name")


def _unpicklable_notice(name: str, why: str) -> str:
    what = f"The class `{class_name(name)}`" if is_class_key(name) else f"`{name}`"
    return f"{what} cannot be saved ({why}). It stays usable, and after a restart its cells are run again."
