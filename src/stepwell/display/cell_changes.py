"""What a cell changed, in a line."""

from collections.abc import Mapping

from stepwell.display.plain_text import one_line
from stepwell.events import CellFinished
from stepwell.schema.state import FILE_PREFIX, Variable
from stepwell.util.text import listed


def changes_text(changes: Mapping[str, Variable | None]) -> str:
    """Name the variables that were set or removed, apart from imported modules."""
    changed = [_described(name, now) for name, now in changes.items() if now and now.type != "module"]
    removed = [name for name, now in changes.items() if now is None]
    parts = (f"{verb} {listed(names, 8)}." for verb, names in (("Changed", changed), ("Removed", removed)) if names)
    return one_line(" ".join(parts))


def written_files(event: CellFinished) -> list[str]:
    delta = event.commit.delta if event.commit else {}
    return [key.removeprefix(FILE_PREFIX) for key, entry in delta.items() if entry and key.startswith(FILE_PREFIX)]


def _described(name: str, now: Variable) -> str:
    if now.whole and len(now.preview) <= 30 and "\n" not in now.preview:
        return f"{name} = {now.preview}"
    return f"{name} ({', '.join(filter(None, (now.type, now.size)))})"
