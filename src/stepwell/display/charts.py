"""Plotly and Vega-Lite charts, drawn from their JSON in a sandboxed frame that can make no connection.

The frame's page holds the renderer and no data. It reads its chart from the frame's `name`.
"""

import base64
import functools
import gzip
import hashlib
import importlib.resources
import importlib.util
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from markupsafe import Markup

RENDERERS = {"plotly": "plotly", "vega": "vl_convert"}
"""Each renderer, with the package that holds its code."""

_MIME_TYPE = re.compile(r"application/vnd\.(plotly|vega)(lite)?\.v\d+[+.]json")
_PAGE = Markup("""\
<!doctype html><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{policy}">
<style>body {{ background: #fff; color: #566273; font: 14px system-ui, sans-serif; margin: 0; }}
svg.marks {{ height: auto; max-width: 100%; }}</style>
<p id="message"></p><div id="chart" data-renderer="{renderer}" data-code="{code}"></div><script>{start}</script>""")


class Chart(NamedTuple):
    renderer: str
    mime_type: str
    spec: Mapping[str, Any]


def chart_of(bundle: Mapping[str, Any]) -> Chart | None:
    for mime_type, content in bundle.items():
        if (known := _MIME_TYPE.fullmatch(mime_type)) and isinstance(content, Mapping):
            return Chart(known[1], f"{mime_type[:-5]}+json", content)  # Altair writes `.json`, which nbformat refuses.
    return None


def can_draw(renderer: str) -> bool:
    return importlib.util.find_spec(RENDERERS[renderer]) is not None


def chart_frame(chart: Chart, chart_url: str | None = None) -> Markup:
    """The frame for a chart. It loads `chart_page` from `chart_url`, whose `{}` stands for the renderer.

    With no `chart_url`, the frame holds that page. With an empty one, the page around it must set `srcdoc`.
    """
    if chart_url is None:
        source = Markup(' srcdoc="{}"').format(chart_page(chart.renderer))
    else:
        source = Markup(' src="{}"').format(chart_url.format(chart.renderer)) if chart_url else Markup()
    frame = Markup(
        '<iframe class="sw-chart" title="A chart that the code drew" sandbox="allow-scripts" width="100%" height="460"'
        ' frameborder="0" data-renderer="{}" name="{}"{}></iframe>'
    )
    return frame.format(chart.renderer, json.dumps(chart.spec, separators=(",", ":")), source)


@functools.cache
def chart_page(renderer: str) -> str:
    """The page of a chart's frame. It tells its parent its height, in a message with `stepwellChartHeight`."""
    packed = base64.b64encode(gzip.compress(_code(renderer).encode(), 6, mtime=0)).decode()
    return str(_PAGE.format(policy=chart_policy(renderer), renderer=renderer, code=packed, start=Markup(_start())))


def chart_policy(*renderers: str, scripts: tuple[str, ...] = ()) -> str:
    """The content security policy under which these renderers and `scripts` run, and nothing is requested."""
    sources = [*map(hash_source, (_start(), *scripts, *map(_code, renderers)))]
    if "plotly" in renderers:  # Plotly compiles its WebGL code, which it uses for more than 1,000 points.
        sources.append("'unsafe-eval'")
    return (
        f"default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src {' '.join(sources)}; "
        "base-uri 'none'; form-action 'none'"
    )


def hash_source(text: str) -> str:
    """Name an inline script or style sheet in a content security policy."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


@functools.cache
def _code(renderer: str) -> str:
    package: Any = importlib.import_module(RENDERERS[renderer])
    if renderer == "vega":
        return str(package.javascript_bundle())
    return (importlib.resources.files(package) / "package_data" / "plotly.min.js").read_text("utf-8")


def _start() -> str:
    return (importlib.resources.files("stepwell.display") / "templates" / "chart.js").read_text("utf-8")
