"""Keeps classes and source lines in the manifest for as long as a variable needs them."""

import linecache

from stepwell_sandbox.snapshot.baseline import Baseline, live_entries, variables
from stepwell_sandbox.snapshot.chunks import bytes_entry, read_whole
from stepwell_sandbox.snapshot.class_registry import is_class_key
from stepwell_sandbox.snapshot.contract import Delta, Loaded, reason

SOURCE = "source:"


class Definitions:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._sources: set[str] = set()

    def new_sources(self, needed: set[str]) -> Delta:
        delta: Delta = {}
        for name in sorted(needed - self._sources):
            if name.startswith("<cell ") and (lines := linecache.getlines(name)):
                text = "".join(lines).encode("utf-8", "surrogatepass")
                delta[SOURCE + name] = bytes_entry(text, self._baseline.context.host)
        return delta

    def drop_unused(self, delta: Delta, sources: Delta) -> None:
        """Add `sources` to a delta that was just applied, and remove the unused classes and sources."""
        delta |= sources
        self._sources.update(key.removeprefix(SOURCE) for key in sources)
        if delta and self._baseline.lost_definitions:
            self._baseline.lost_definitions = False
            self._drop_classes(delta)
            self._drop_sources(delta)

    def _drop_classes(self, delta: Delta) -> None:
        baseline = self._baseline
        if not baseline.context.registry.by_key:
            return
        groups = list(baseline.all_groups())
        # A class that only a library holds can still be used, and still change.
        used = baseline.unowned.names.union(*(entry["meta"].get("classes", ()) for entry in baseline.state.values()))
        kept = [g for g in groups if variables(g.names) or not used.isdisjoint(g.names)]
        reached = set(kept)
        for group in kept:
            keys = [name for name in group.traits.uses.names if is_class_key(name)] if group.traits else []
            keys += [k for saved in baseline.saved_in(group.names) for k in saved.entry["meta"].get("classes", ())]
            for key in keys:
                if (other := baseline.groups.get(key)) and other not in reached:
                    reached.add(other)
                    kept.append(other)
        for group in groups:
            if group not in reached:
                delta |= dict.fromkeys(saved.key for saved in baseline.saved_in(group.names))
                baseline.dissolve(group)
                for name in group.names:
                    delta |= dict.fromkeys(live_entries(name, baseline.live.pop(name, [])))
                    baseline.forget(name)
                baseline.context.registry.drop(group.names)

    def _drop_sources(self, delta: Delta) -> None:
        entries = [*(saved.entry for saved in self._baseline.saved.values()), *self._baseline.state.values()]
        unused = self._sources.difference(*(entry["meta"].get("sources", ()) for entry in entries))
        self._sources -= unused
        delta |= dict.fromkeys(SOURCE + name for name in sorted(unused))

    def restore(self, delta: Delta, result: Loaded) -> None:
        for key, entry in delta.items():
            name = key.removeprefix(SOURCE)
            if entry is None:
                self._sources.discard(name)
                continue
            self._sources.add(name)
            try:
                text = read_whole(entry, self._baseline.context.host).decode("utf-8", "surrogatepass")
            except Exception as error:
                result.notices.append(f"Tracebacks will not show the lines of {name} ({reason(error)}).")
            else:
                lines = [line + "\n" for line in text.removesuffix("\n").split("\n")]
                linecache.cache[name] = (len(text), None, lines, name)
