"""The signature and documentation of a value, for `obj?` and for the name at the cursor."""

import contextlib
import inspect
import re
from typing import Any

from stepwell_sandbox.cell.cursor import last_expression, surroundings
from stepwell_sandbox.cell.display import clip
from stepwell_sandbox.cell.lookup import InstanceOf, ValueFinder, is_known
from stepwell_sandbox.cell.namespace import Function

_HELP_CHARS = 50_000
_VALUE_CHARS = 200


def help_at(code: str, cursor: int, finder: ValueFinder) -> str:
    """The help on the name at the cursor, or else on the function whose call the cursor is in."""
    end = cursor + len(re.split(r"\W", code[cursor:], maxsplit=1)[0])
    brackets, string_start, _ = surroundings(code[:cursor])
    on_a_name = string_start is None and re.search(r"(?<!\w)[^\W\d]\w*$", code[max(0, end - 200) : end])
    for at in [end] * bool(on_a_name) + brackets:
        with contextlib.suppress(Exception):
            return help_text(finder.value_of(last_expression(code[:at])))
    return ""


def help_text(value: Any, *, source: bool = False) -> str:
    """As IPython's `?` gives it, or with `source` its `??`. No method of `value` is run."""
    is_code = issubclass(type(value), type | Function) or inspect.isroutine(value) or inspect.ismodule(value)
    kind = value.kind if type(value) is InstanceOf else type(value)
    documented = value if is_code or is_known(value) else kind
    fields = {"Type": "function" if kind is Function else kind.__name__}
    with contextlib.suppress(TypeError, ValueError):
        if callable(documented) and (is_code or is_known(value)):
            fields = {"Signature": f"{getattr(value, '__name__', '')}{inspect.signature(value)}"} | fields
    if type(value) in (bool, int, float, str):
        fields["String form"] = clip(str(value), _VALUE_CHARS)
    if is_known(value) and not is_code:
        with contextlib.suppress(TypeError):
            fields["Length"] = f"{len(value):,}"
    text = "\nDocstring:\n" + (inspect.getdoc(documented) or "<no docstring>")
    if source:
        with contextlib.suppress(TypeError, OSError):
            text = "\nSource:\n" + inspect.getsource(value if is_code else kind).rstrip()
    return clip("\n".join(f"{name}: {content}" for name, content in fields.items()) + text, _HELP_CHARS)
