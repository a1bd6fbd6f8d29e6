"""Untrusted Markdown, HTML and MIME bundles, as every front end draws them."""

import base64
import json
import re

import nbformat
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell.display import charts
from stepwell.display.bundles import bundle_html, is_picture, safe_bundle, undrawn
from stepwell.display.markup import clean_html, markdown_html
from support.pages import ATTACKS, ParsedPage

PLOTLY, VEGA = "application/vnd.plotly.v1+json", "application/vnd.vegalite.v6+json"


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("## Total\n\n**650** in `a_b`", "<h2>Total</h2><p><strong>650</strong> in <code>a_b</code></p>"),
        ("North: 5\nSouth: 6", "<p>North: 5<br>South: 6</p>"),
        ("- a\n- b", "<ul><li>a</li><li>b</li></ul>"),
        ("> 100", "<p>&gt; 100</p>"),
        ("- 5", "<p>- 5</p>"),
        ("2*3*4 and 2**8 + 2**9 of qty*price*2", "<p>2*3*4 and 2**8 + 2**9 of qty*price*2</p>"),
        ("<NA> or <b>", "<p>&lt;NA&gt; or &lt;b&gt;</p>"),
        ("[see](http://a.test/?x=1)", "<p>see (http://a.test/?x=1)</p>"),
        ("![chart](http://a.test/c.png)", "<p>[image not loaded: chart]</p>"),
        ("[1]: a source\nend", "<p>[1]: a source<br>end</p>"),
        ("a&#x202e;b", "<p>ab</p>"),
    ],
)
def test_markdown_is_rendered_and_loses_no_text(text, html):
    assert markdown_html(text).replace("\n", "") == html


def test_a_markdown_table_keeps_its_alignment():
    assert '<td style="text-align:right">1</td>' in markdown_html("| n |\n|--:|\n| 1 |")


def test_a_styled_frame_keeps_its_colours_and_bars():
    html = clean_html(pd.DataFrame({"n": [1, 2]}).style.bar().highlight_max()._repr_html_())
    assert "background-color:yellow" in html and html.count("linear-gradient(") == 2
    assert "<style" not in html and " id=" not in html


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.sampled_from([*ATTACKS, "\n\n", "<table>", "<svg>", "`", '"']), max_size=5).map("".join))
def test_no_form_of_output_runs_loads_or_links(text):
    for attack in (text, *ATTACKS) if not text else (text,):
        for kind in (
            "text/html",
            "text/markdown",
            "text/plain",
            "image/svg+xml",
            "image/png",
            "application/javascript",
        ):
            safe = safe_bundle({kind: attack})
            assert safe.keys() <= {"text/plain", "text/html"} or not attack.strip()
            ParsedPage(bundle_html({kind: attack}) + safe.get("text/html", "")).assert_inert()


def test_html_that_could_nest_too_deeply_is_refused_and_a_long_table_is_not():
    for tags in ("<span>" * 300_000, "<span title='</span>'>" * 11_000, "<svg>" + "<td>" * 11_000):
        assert "too many elements" in clean_html(f"<style>b {{ color: red }}</style>{tags}")
    assert clean_html("<table>" + "<tr><td>1" * 11_000).count("<td>") == 11_000


def test_pictures_are_embedded_and_what_cannot_be_drawn_is_said(monkeypatch):
    png = {"image/png": base64.b64encode(b"\x89PNG").decode(), "text/plain": "<Figure>"}
    assert is_picture(png) and 'src="data:image/png;base64,iVBORw=="' in bundle_html(png)
    assert safe_bundle(png) == png
    scripted = {"text/html": "<script>draw()</script>", "text/plain": "<Map>"}
    assert not is_picture(scripted) and re.search("&lt;Map&gt;.*needs scripts", bundle_html(scripted))
    chart = {PLOTLY: {"data": []}, "text/plain": "<Plotly chart>"}
    assert undrawn(chart).startswith("This chart cannot be drawn here")
    monkeypatch.setitem(charts.RENDERERS, "plotly", "not_installed")
    assert "stepwell[charts]" in bundle_html(chart)


def test_a_chart_reaches_its_sandboxed_frame_whole():
    pytest.importorskip("plotly")
    spec = {"data": [], "layout": {"title": {"text": "".join(ATTACKS)}}}
    ((tag, attributes),) = ParsedPage(bundle_html({PLOTLY: spec}, "/charts/{}")).tags
    assert (tag, attributes["sandbox"], attributes["src"]) == ("iframe", "allow-scripts", "/charts/plotly")
    assert json.loads(attributes["name"]) == spec


@pytest.mark.parametrize(
    ("kind", "spec", "kept"),
    [
        (
            VEGA,
            {"$schema": "https://vega.github.io/schema/vega-lite/v6.json", "data": {"values": [{"a": "x/y"}]}},
            True,
        ),
        (PLOTLY, {"data": [{"link": {"source": [0]}}], "config": {"plotlyServerURL": "https://plot.ly"}}, True),
        (VEGA, {"data": {"url": "data.json"}}, False),
        (VEGA, {"layer": [{"encoding": {"href": {"field": "a"}}}]}, False),
        (VEGA, {"config": {"mark": {"href": "x"}}}, False),
        (PLOTLY, {"layout": {"images": [{"source": "//a.test/x.png"}]}}, False),
        (PLOTLY, {"data": [{"text": ["<a HREF='x'>a</a>"]}]}, False),
    ],
)
def test_only_a_chart_that_names_no_address_keeps_its_json_in_a_notebook(kind, spec, kept, monkeypatch):
    monkeypatch.setattr(charts, "RENDERERS", dict.fromkeys(charts.RENDERERS, "not_installed"))
    safe = safe_bundle({kind.replace("+", "."): spec}, chart_json=True)
    assert (kind in nbformat.v4.new_output("display_data", safe).data) == kept
    assert kind not in safe_bundle({kind: spec})


def test_a_formula_is_kept_unless_it_links():
    assert "text/latex" in safe_bundle({"text/latex": r"$\frac{x}{2} < 1$"})
    assert "text/latex" not in safe_bundle({"text/latex": r"$\href{http://a.test}{x}$"})
