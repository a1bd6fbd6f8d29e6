"""Projecting variables into the prompt."""

from collections.abc import Iterable, Mapping
from textwrap import indent

from stepwell.log import Namespace
from stepwell.prompt.render import paragraphs
from stepwell.schema.settings import Previews
from stepwell.schema.state import Variable
from stepwell.util.text import clip

_READ_ONLY = "Read-only variables, already loaded; use them by name:\n"
_VALUES, _PROFILE, _SCHEMA, _TYPES = range(4)


def describe(namespace: Namespace, previews: Previews, cap: int, names: Iterable[str] | None = None) -> str:
    """The sections on bindings and variables: all of them, or those among `names`."""
    chosen = list({**namespace.variables, **namespace.lazy} if names is None else names)
    bindings = [_binding(name, namespace) for name in chosen if name in namespace.bindings]
    section = _READ_ONLY + clip("\n".join(bindings), cap // 2) if bindings else ""
    ordinary = {name: namespace.variables.get(name) for name in chosen if name not in namespace.bindings}
    heading = "Variables, already loaded; use them by name:" if names is None else "Variables changed:"
    return paragraphs(section, changes(ordinary, previews, cap - len(section), heading))


def changed_by_cell(variables: Mapping[str, Variable | None], previews: Previews, cap: int) -> str:
    """Of the large frames that a cell made, all but the last are steps on the way, and show only their columns."""
    frames = [name for name, now in variables.items() if now and now.profile and now.columns][:-1]
    blank = {"profile": "", "preview": ""}
    brief = {name: now.model_copy(update=blank) if now and name in frames else now for name, now in variables.items()}
    return changes(brief, previews, cap)


def changes(
    variables: Mapping[str, Variable | None],
    previews: Previews,
    cap: int,
    heading: str = "Variables changed:",
) -> str:
    if previews == "off":
        return ""
    present = {name: now for name, now in variables.items() if now and now.type != "module"}
    lines = _fitted(present, _VALUES if previews == "values" else _SCHEMA, cap)
    if modules := [name for name, now in variables.items() if now and now.type == "module"]:
        lines.append(clip(f"imported: {', '.join(modules)}", cap // 4))
    if removed := [name for name, now in variables.items() if now is None]:
        lines.append(clip(f"removed: {', '.join(removed)}", cap // 4))
    return "\n".join((heading, *lines)) if lines else ""


def _binding(name: str, namespace: Namespace) -> str:
    if name in namespace.lazy:
        return f"{name}: {namespace.lazy[name] or 'a value'} (loaded when first used)"
    variable = namespace.variables.get(name)
    return _line(name, variable, _TYPES) if variable else name


def _fitted(variables: Mapping[str, Variable], detail: int, cap: int) -> list[str]:
    """Fit the lines into `cap`: simplify the longest first, and then drop those of the oldest variables."""
    lines = {name: _line(name, variable, detail) for name, variable in variables.items()}
    excess = sum(len(line) + 1 for line in lines.values()) - cap
    for plainer in range(detail + 1, _TYPES + 1):
        for name in sorted(lines, key=lambda name: -len(lines[name])):
            if excess <= 0:
                return list(lines.values())
            shorter = _line(name, variables[name], plainer)
            excess -= len(lines[name]) - len(shorter)
            lines[name] = shorter
    left_out = 0
    for name in list(lines):
        if excess <= 0:
            break
        excess -= len(lines.pop(name)) + 1
        left_out += 1
    return [*lines.values(), *([f"and {left_out:,} more; dir() lists them"] if left_out else [])]


def _line(name: str, variable: Variable, detail: int) -> str:
    head = f"{name}: {', '.join(filter(None, (variable.type, variable.size)))}"
    if detail == _VALUES and variable.whole and "\n" not in variable.preview and not variable.columns:
        return f"{name}: {variable.type} = {variable.preview}"
    if detail <= _SCHEMA and variable.shape:
        head += f"; {variable.shape}"
    if detail <= _PROFILE and variable.profile:
        head += f"\n{indent(variable.profile, '  ')}"
    says_nothing = variable.type in ("Figure", "Axes") or not variable.preview
    if detail > _VALUES or says_nothing:
        return head
    label = "" if variable.whole else f"  Preview only; `{name}` holds all of it:\n"
    return f"{head}\n{label}{indent(variable.preview, '  ')}"
