"""From a value to its MIME bundle, by Jupyter's `_repr_*_` methods, and to a short text that a model can read."""

import base64
import contextlib
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

from stepwell_sandbox.wire.bundle_rules import is_json_type, is_shallow, is_valid
from stepwell_sandbox.wire.protocol import Fields

_METHODS = {
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "image/svg+xml": "_repr_svg_",
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
    "application/pdf": "_repr_pdf_",
    "application/javascript": "_repr_javascript_",
}
_LONGEST_SIDE = 2000
"""In pixels. Providers shrink or refuse larger images."""
_TEXT_CHARS = 4000
_MARKUP_CHARS = 200_000
_NAMES_ONLY_THE_TYPE = re.compile(r"<[\w.<>]+ (object( at 0x\w+)?|at 0x\w+)>|")
_INVISIBLE = re.compile(r"<(script|style)\b.*?(</\1\s*>|\Z)|<!--.*?(-->|\Z)", re.DOTALL | re.IGNORECASE)
_LINE_END = re.compile(r"</(tr|p|div|li|h\d|caption)\s*>|<br\s*/?>", re.IGNORECASE)


def forms_of(value: Any) -> tuple[Fields, Fields]:
    """The bundle and metadata that `value` offers, as its methods give them."""
    if (figure := figure_of(value)) is not None:
        return {"image/png": _attempt(value, lambda: _render(figure))[0]}, {}
    if type(value).__name__ == "DuckDBPyRelation":
        return {}, {}  # Each form would run its query again.
    offered, metadata = _call(value, "_repr_mimebundle_", include=None, exclude=None)
    data, metadata = dict(offered) if isinstance(offered, Mapping) else {}, dict(metadata)
    for mime_type, method in _METHODS.items():
        if mime_type in data or _chart_type(data) or (mime_type == "image/jpeg" and "image/png" in data):
            continue
        content, own_metadata = _call(value, method)
        data |= {} if content is None else {mime_type: content}
        metadata |= {mime_type: own_metadata} if own_metadata else {}
    return data, metadata


def as_json(data: Mapping[Any, Any]) -> Fields:
    """A bundle as nbformat holds it, without what does not fit its MIME type. A chart needs only its JSON."""
    bundle = {}
    for mime_type in [chart] if (chart := _chart_type(data)) else data:
        content = data[mime_type]
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            if is_json_type(str(mime_type)):
                content = plain_json(json.loads(content) if isinstance(content, str) else content)
            elif isinstance(content, bytes):
                is_text = str(mime_type).startswith(("text/", "image/svg"))
                content = (content if is_text else base64.b64encode(content)).decode()
            if is_valid(mime_type, content):
                bundle[mime_type] = content
    return bundle


def plain_json(value: Any) -> Any:
    """A copy that holds only JSON's own types. Raises `ValueError` for one that is nested too deeply."""
    text = json.dumps(value, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))
    if not is_shallow(copy := json.loads(text, parse_constant=lambda _: None)):
        raise ValueError("it is nested too deeply")
    return copy


def plain_text(value: Any) -> str:
    """The `repr` of a value or, if that is only an address, the text that it gives IPython."""
    text = repr(value)
    if hasattr(type(value), "_repr_pretty_") and _NAMES_ONLY_THE_TYPE.fullmatch(text):
        from IPython.lib.pretty import pretty

        return str(pretty(value))  # type: ignore[no-untyped-call, unused-ignore]
    return text


def short_text(bundle: Fields, plain: str) -> str:
    """`plain`, unless that is an address or the dump of a chart; then what the bundle shows, in words."""
    if chart := _chart_type(bundle):
        return _chart_text(chart, bundle[chart])
    if not _NAMES_ONLY_THE_TYPE.fullmatch(plain):
        return plain
    if source := bundle.get("text/markdown") or bundle.get("text/latex"):
        return str(source)
    if "application/json" in bundle:
        text = json.dumps(bundle["application/json"], ensure_ascii=False)
    else:
        text = _visible_text(bundle.get("text/html", ""))
    if len(text) > _TEXT_CHARS:
        return f"{text[:_TEXT_CHARS]}\n[and {len(text) - _TEXT_CHARS:,} more characters]"
    return text or (f"[Displayed as {', '.join(bundle)}]" if bundle else plain)


def figure_of(value: Any) -> Any:
    """The matplotlib figure that `value` is, or that it wraps as seaborn's grids do."""
    if (module := sys.modules.get("matplotlib.figure")) is None:
        return None
    if type(value).__module__ == "seaborn.axisgrid":
        return value.figure
    return value if isinstance(value, module.Figure) else None


def _render(figure: Any) -> bytes:
    buffer = io.BytesIO()
    dpi = min(figure.dpi, _LONGEST_SIDE / max(figure.get_size_inches()))
    figure.savefig(buffer, format="png", dpi=dpi, bbox_inches="tight")
    return buffer.getvalue()


def _call(value: Any, method: str, **arguments: None) -> tuple[Any, Fields]:
    """The method is looked up on the type, since a mock or a proxy has every attribute."""
    if not hasattr(type(value), method):
        return None, {}
    return _attempt(value, lambda: (bound := getattr(value, method, None)) and bound(**arguments))


def _attempt(value: Any, make: Any) -> tuple[Any, Fields]:
    try:
        made = make()
    except NotImplementedError:
        return None, {}
    except Exception as error:
        print(f"A {type(value).__name__} could not be drawn. {type(error).__name__}: {error}", file=sys.stderr)
        return None, {}
    has_metadata = isinstance(made, tuple) and len(made) == 2
    return (made[0], made[1] if isinstance(made[1], dict) else {}) if has_metadata else (made, {})


def _chart_type(data: Mapping[Any, Any]) -> str | None:
    charts = ("application/vnd.plotly.", "application/vnd.vega")
    return next((mime_type for mime_type in data if str(mime_type).startswith(charts)), None)


def _chart_text(mime_type: str, spec: Any) -> str:
    is_plotly, title, parts = "plotly" in mime_type, None, []
    with contextlib.suppress(AttributeError, TypeError, KeyError):
        title = (spec.get("layout", {}) if is_plotly else spec).get("title")
        title = title.get("text") if isinstance(title, dict) else title
        if is_plotly:
            counts = Counter(trace.get("type", "scatter") for trace in spec["data"])
            parts = [f"{count} {kind} trace{'s' * (count > 1)}" for kind, count in counts.items()]
        else:
            parts = [spec["mark"]["type"] if isinstance(spec["mark"], dict) else spec["mark"]]
            parts += [f"{channel}={it['field']}" for channel, it in spec["encoding"].items() if "field" in it]
    name = ("Plotly chart" if is_plotly else "Vega chart") + (f" {title!r}" if title else "")
    return f"[{': '.join(filter(None, (name, ', '.join(map(str, parts)))))[:300]}]"


def _visible_text(markup: str) -> str:
    """The words of an HTML page, with a line for each row or paragraph."""
    import html

    markup = " ".join(_INVISIBLE.sub("", markup[:_MARKUP_CHARS]).split())
    lines = html.unescape(re.sub(r"<[^<>]*>", " ", _LINE_END.sub("\n", markup))).split("\n")
    return "\n".join(filter(None, (" ".join(line.split()) for line in lines)))
