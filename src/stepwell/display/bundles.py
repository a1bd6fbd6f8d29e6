"""One item of `cell.outputs`, which is untrusted, as safe HTML or as a safe bundle for Jupyter."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from stepwell.display.charts import can_draw, chart_frame, chart_of
from stepwell.display.markup import clean_html, markdown_html
from stepwell.display.plain_text import plain

Bundle = Mapping[str, Any]

_SVG = "image/svg+xml"
_RASTER = ("image/png", "image/jpeg", "image/gif", "image/webp")
_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]+")
_SCRIPTED = re.compile(r"<(script|iframe|object|embed)\b", re.IGNORECASE)
# MathJax has commands that link, style, load or define others.
_ACTIVE_TEX = re.compile(
    r"\\(href|url|require|style|class|cssId|unicode|mml|bbox|data|include|def|let|(re)?new)|<[/!a-z]"
)
_ADDRESS_KEYS = frozenset(("url", "href", "usermeta", "source", "geojson", "style", "topojsonURL", "glyphs", "sprite"))
_NEEDS_SCRIPTS = "A part of this output needs scripts, which are not run here."
_NEEDS_RENDERER = 'To draw this chart, run: pip install "stepwell[charts]"'


def is_picture(bundle: Bundle) -> bool:
    """Whether the output is a chart or an image."""
    return bool(chart_of(bundle) or _image_uri(bundle))


def bundle_html(bundle: Bundle, chart_url: str | None = None) -> Markup:
    """Draw the richest form of an output. `charts.chart_frame` explains `chart_url`."""
    chart = chart_of(bundle)
    if chart and can_draw(chart.renderer):
        return chart_frame(chart, chart_url)
    html = None if chart else _text(bundle, "text/html")
    scripted = bool(html and _SCRIPTED.search(html))
    if (uri := _image_uri(bundle)) and (scripted or not html):
        return Markup('<img alt="A figure that the code drew" src="{}">').format(uri)
    if html and ((cleaned := clean_html(html)).striptags() or "<img" in cleaned):
        shown = Markup('<div class="sw-rich">{}</div>').format(cleaned)
    elif markdown := _text(bundle, "text/markdown"):
        shown = Markup('<div class="sw-rich">{}</div>').format(markdown_html(markdown))
    else:
        shown = Markup("<pre>{}</pre>").format(_plain_form(bundle))
    if chart or scripted or "application/javascript" in bundle:
        shown += Markup('<p class="sw-small">{}</p>').format(_NEEDS_RENDERER if chart else _NEEDS_SCRIPTS)
    return shown


def safe_bundle(bundle: Bundle, *, chart_json: bool = False) -> dict[str, Any]:
    """Keep the forms that Jupyter may show, since it runs and loads whatever it is given.

    A chart becomes a sandboxed frame. With `chart_json`, one that names no address keeps its JSON.
    """
    safe: dict[str, Any] = {"text/plain": _plain_form(bundle)}
    safe |= {kind: data for kind in _RASTER if (data := _text(bundle, kind)) and _BASE64.fullmatch(data)}
    chart, latex = chart_of(bundle), _text(bundle, "text/latex")
    if chart and chart_json and not _names_address(chart.spec):
        safe[chart.mime_type] = chart.spec
        if chart.renderer == "plotly":  # Its package brings Jupyter a renderer, whereas Jupyter's Vega may be too old.
            return safe
    if chart or bundle.keys() & {"text/html", "text/markdown", "application/javascript", _SVG}:
        # These classes keep MathJax from reading dollar signs as formulas.
        safe["text/html"] = f'<div class="tex2jax_ignore mathjax_ignore">{bundle_html(bundle)}</div>'
    if latex and not _ACTIVE_TEX.search(latex):
        safe["text/latex"] = plain(latex)
    if isinstance(bundle.get("application/json"), dict | list):
        safe["application/json"] = bundle["application/json"]
    return safe


def undrawn(bundle: Bundle) -> str:
    """Say what a front end that shows only text leaves out of this output, if anything."""
    kind = "chart" if chart_of(bundle) else "image" if _image_uri(bundle) else "HTML" if "text/html" in bundle else ""
    return kind and f"This {kind} cannot be drawn here; an exported report (.html) shows it."


def _plain_form(bundle: Bundle) -> str:
    if "application/json" in bundle and "text/html" not in bundle:
        return plain(json.dumps(bundle["application/json"], indent=2, ensure_ascii=False))
    return plain(_text(bundle, "text/plain") or _text(bundle, "text/markdown") or _text(bundle, "text/latex"))


def _text(bundle: Bundle, mime_type: str) -> str:
    content = bundle.get(mime_type)
    return content if isinstance(content, str) else ""


def _image_uri(bundle: Bundle) -> str | None:
    """An SVG inside an `img` element runs no script and loads nothing."""
    if svg := _text(bundle, _SVG):
        if "xmlns=" not in svg:
            svg = svg.replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"', 1)
        return f"data:{_SVG};base64,{base64.b64encode(plain(svg).encode()).decode()}"
    for kind in _RASTER:
        if _BASE64.fullmatch(data := _text(bundle, kind)):
            return f"data:{kind};base64,{''.join(data.split())}"
    return None


def _names_address(spec: Bundle) -> bool:
    """Whether another renderer might load something for this chart, or link to it."""
    waiting: list[tuple[str, Any]] = [(key, value) for key, value in spec.items() if key not in ("$schema", "config")]
    config = spec.get("config")
    waiting += [item for item in config.items() if item[0] != "plotlyServerURL"] if isinstance(config, Mapping) else []
    while waiting:
        key, value = waiting.pop()
        if key in ("url", "href", "usermeta"):
            return True
        if isinstance(value, Mapping):
            waiting += value.items()
        elif isinstance(value, list):
            waiting += ((key, item) for item in value)
        elif isinstance(value, str) and re.search(r"[:/\\]" if key in _ADDRESS_KEYS else r"(?i)href|url\(", value):
            return True
    return False
