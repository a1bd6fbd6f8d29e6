"""Cells as people write them in Jupyter: rich output, magics, `_`, and imports that were left out."""

import base64
import io
import os
import re
import subprocess
import sys

import pytest

from stepwell.cells.masked_output import masked_output
from stepwell.schema.state import Output, Table
from stepwell.util.masking import Masker
from stepwell.worker.operations import Raise
from stepwell_sandbox.wire.constants import TIMINGS
from support.bench_top import BenchTop

IPYTHON = "from IPython.display import *; "
SECRET = "sk-" + "a1B2" * 8


def bundles(output):
    return [part.data for part in output.parts() if not isinstance(part, str)]


RICH = {
    "html": ("class H:\n def _repr_html_(s): return '<style>b{}</style><b>a &amp; b</b>'\nH()", "text/html", "a & b"),
    "own repr": ("class H:\n __repr__ = lambda s: 'H'\n _repr_latex_ = lambda s: '$h$'\nH()", "text/latex", "H"),
    "bundle": (
        "class B:\n def _repr_mimebundle_(s, **_): return {'application/json': {'n': float('nan')}}, {}\nB()",
        "application/json",
        '{"n": null}',
    ),
    "frame": ("pd.DataFrame({'a': [1]})", "text/html", "   a\n0  1"),
    "styler": ("pd.DataFrame({'a': [0.5]}).style.format('{:.0%}')", "text/html", "a\n0 50%"),
    "markdown": (IPYTHON + "display(Markdown('# Title'))", "text/markdown", "# Title"),
    "raw": (IPYTHON + "display_html('<i>it</i>', raw=True)", "text/html", "it"),
    "svg": ("%%svg\n<svg/>", "image/svg+xml", "[Displayed as image/svg+xml]"),
    "own display": (IPYTHON + "\nclass D:\n def _ipython_display_(s): display(HTML('x'))\nD()", "text/html", "x"),
    "jpeg": (IPYTHON + "display(Image(b'\\xff\\xd8\\xff.'))", "image/jpeg", "[Displayed as image/jpeg]"),
}


@pytest.mark.parametrize(("code", "mime_type", "text"), RICH.values(), ids=RICH)
async def test_a_value_shows_its_rich_form_and_a_short_text(bench, code, mime_type, text):
    output = (await bench.run(code)).output
    [bundle] = bundles(output)
    assert (bundle.keys(), bundle["text/plain"], output.stderr) == ({mime_type, "text/plain"}, text, "")
    assert (output.value or output.stdout.strip()) == ("" if output.images else text)


@pytest.mark.parametrize(
    ("library", "code", "text"),
    [
        ("plotly", "go.Figure(go.Bar(y=[7]), {'title': 'T'}).show('browser')", "[Plotly chart 'T': 1 bar trace]"),
        (
            "altair",
            "alt.renderers.enable('html'); alt.Chart(pd.DataFrame({'y': [7]})).mark_bar().encode(y='y')",
            "[Vega chart: bar, y=y]",
        ),
    ],
)
async def test_a_chart_keeps_its_json_and_no_script(bench, library, code, text):
    pytest.importorskip(library)
    [bundle] = bundles((await bench.run(code)).output)
    assert bundle.pop("text/plain") == text
    [(mime_type, spec)] = bundle.items()
    assert mime_type.startswith("application/vnd.") and re.search(r"'y': \[?7", str(spec))


async def test_a_broken_or_pretended_rich_form_leaves_the_text(bench):
    code = """
class Broken:
    __repr__ = lambda s: 'broken'
    def _repr_html_(s): 1/0
    def _repr_markdown_(s): return 5
class Proxy:
    __repr__ = lambda s: 'proxy'
    def __getattr__(s, name): return lambda: '<b>'
display(Broken(), Proxy(), Broken)"""
    output = (await bench.run(code)).output
    assert [*map(list, bundles(output))] == [["text/plain"]] * 3
    assert output.stdout.startswith("broken\nproxy\n<class") and "ZeroDivisionError" in output.stderr


async def test_prints_displays_and_images_keep_their_order_live_and_masked(bench):
    deltas = []
    code = f"""
print('{SECRET}')
display({{'text/html': '<b>{SECRET}</b>', 'text/plain': 'bold'}}, raw=True)
display({{'image/png': b'\\x89PNG\\r\\n\\x1a\\n'}}, raw=True)
display(pd.Series([1]))
print('end')
5"""
    output = masked_output((await bench.run(code, on_output=deltas.append)).output, Masker())
    printed, html, image, series, end, result = Output.model_validate_json(output.model_dump_json()).parts()
    assert (printed, end, html.data["text/html"]) == ("[masked]\n", "end\n", "<b>[masked]</b>")
    assert base64.b64decode(image.data["image/png"]) == output.images[0].data
    assert series.table.shape[0] == 1 and (result.data, result.result) == ({"text/plain": "5"}, True)
    assert [delta.display.data for delta in deltas if delta.display][1:] == [image.data, series.data]
    assert "iVBOR" in output.model_dump_json() and output.model_dump_json().count("iVBOR") == 1


def test_an_output_from_before_bundles_has_parts_too():
    table = Table(columns=("a",), rows=(), shape=(0, 1), span=(2, 3))
    output = Output(stdout="p\nt\n", value="v", tables=(table,), images=({"data": b"png"},))
    printed, shown, image, result = output.parts()
    assert (printed, shown.table, shown.data, result.data) == ("p\n", table, {"text/plain": "t"}, {"text/plain": "v"})
    assert base64.b64decode(image.data["image/png"]) == b"png"


TIMED = "CPU times: .*\nWall time: .*\n"
MAGICS = {
    "time": ("%time f()  # note", TIMED, "3"),
    "time, silenced": ("%time f();", TIMED, None),
    "time, assigned": ("a, b = %time f(), 1\na + b", TIMED, "4"),
    "time a statement": ("%time a = f(); b = 2\na + b", TIMED, "5"),
    "time a loop": ("%time for a in range(3): pass\na", TIMED, "2"),
    "time in a function": ("def g(a):\n    %time b = a + 1\n    return b\ng(1)", TIMED, "2"),
    "time, continued": ("%time f() + \\\n  1", TIMED, "4"),
    "time a cell": ("\n%%time\ns = '''é\n%time'''\n(len(s),\n f())  # é", TIMED, "(7, 3)"),
    "time a cell without a value": ("%%time\nif f():\n    a = 1", TIMED, None),
    "timeit": ("%timeit -n 5 -r2 f()", r".* per loop \(mean ± std. dev. of 2 runs, 5 loops each\)\n", None),
    "timeit changes": ("xs = []\n%timeit -q -n2 -r3 xs.append(1)\nlen(xs)", "", "6"),
    "timeit a cell": ("%%timeit -n1 -r1 a = 1\nfor i in range(a):\n    f()", ".* 1 run, 1 loop each.\n", None),
    "who": ("a = 1; _b = 2\n%who\n%who int", "a\tf\na\n", None),
    "whos": ("a = [1]\n%whos list", r"Variable +Type +Data/Info\na +list +\[1\]\n", None),
    "help": ("f?", r"Signature: f\(\)\nType: function\nDocstring:\nThree.\n", None),
    "help first": ("?str.upper", r"(?s)Signature: upper.*uppercase.*", None),
    "source": ("f??", r"(?s).*Source:\ndef f\(\):.*", None),
    "capture": ("%%capture c\nprint(1) ;; c.stdout", "", "'1\\n'"),
    "writefile": ("%%writefile t.txt\n% $ ? ;; open('t.txt').read()", "", "'% $ ?\\n'"),
    "run": ("%%writefile t.py\na = f() ;; %run t\n%ls\na", "t.py\n", "3"),
    "reset": ("%reset -f\n'f' in dir()", "", "False"),
    "installed already": ("!pip install -q 'numpy>=1' pandas", "Already installed: .*\n", None),
    "modulo is no magic": ("time = 2; (7\n%time)", "", "1"),
}


@pytest.mark.parametrize(("program", "printed", "value"), MAGICS.values(), ids=MAGICS)
async def test_magics_work_as_in_ipython(bench, program, printed, value):
    *before, code = program.split(" ;; ")
    await bench.ok("def f():\n    'Three.'\n    return 3", *before)
    output = (await bench.run(code)).output
    assert (output.error, output.value) == (None, value)
    assert re.fullmatch(printed, output.stdout)
    assert "time" not in code or not re.sub(TIMINGS, "", output.stdout).strip()


async def test_a_timed_statement_is_checked_saved_and_located_like_any_other(bench):
    await bench.ok("xs = []", "%timeit -q -n1 -r1 xs.append(1)")
    await bench.restart()
    assert await bench.ok("xs") == "[1]"
    for magic in ("%time", "%timeit"):
        assert (await bench.run(f"{magic} import socket")).output.error.type == "ImportError"
    assert "line 3" in (await bench.run("%%time\na = 1\n1/0")).output.error.traceback


async def test_underscore_is_the_last_value_on_this_path(bench):
    assert "no earlier cell" in (await bench.run("_")).output.error.message
    assert await bench.ok("20 + 1", "a = 1", "_ * 2") == "42"
    await bench.ok("xs = [1]", "xs")
    early = bench.target
    assert list((await bench.run("_.append(2)")).commit.variables) == ["xs"]
    await bench.run("_.append(3); 1/0")
    assert await bench.ok("xs") == "[1, 2]"
    await bench.ok("_ + [4]", "_ + [5]")
    await bench.restart()
    outcome = await bench.run("_", on_error="keep")
    assert outcome.output.value == "[1, 2, 4, 5]" and "ran again" in outcome.notices[0]
    bench.target = early
    assert await bench.ok("_, xs") == "([1], [1])"
    assert await bench.ok("[7 for _ in 'a']", "for _ in 'b': pass", "5", "_") == "'b'"


async def test_a_last_value_that_comes_out_otherwise_is_reported(bench):
    await bench.ok("import os; os.urandom(8)")
    await bench.restart()
    assert "came out otherwise" in (await bench.run("_")).notices[0]


async def test_a_forgotten_import_is_made_and_saved(bench):
    outcome = await bench.run("def f(): return np.sqrt(4)\nfloat(f()), Counter('aa')['a'], math.floor(1.5)")
    assert outcome.output.value == "(2.0, 2, 1)" and "`import numpy as np`" in outcome.notices[2]
    await bench.restart()
    assert await bench.ok("int(f())") == "2"


@pytest.mark.parametrize(
    "program", ["pd = 'a' ;; pd.upper()", "pd = 'a'; pd.upper()", "def f(pd): return pd.upper()\nf('a')"]
)
async def test_a_name_of_the_users_is_never_taken_for_a_module(bench, program):
    assert await bench.ok(*program.split(" ;; ")) == "'A'"
    assert not any("pandas" in str(entry.inline) for entry in bench.target.manifest.values())


async def test_an_error_gives_the_types_and_shapes_in_its_line_and_no_value(bench):
    await bench.ok("df = pd.DataFrame({'a': [1.5, 2], 'b': ['hidden'] * 2}); v = np.ones(3); other = 1")
    lines = {
        "df.a + df['b'] + v": "df: DataFrame, 2 rows x 2 columns; df['a']: dtype float64; df['b']: dtype ",
        "other\nlen(df) + v.reshape(2)": "df: DataFrame, 2 rows x 2 columns; v: ndarray, shape (3,), dtype float64\n",
        "df.b.apply(lambda x: x / other)": "x: str, length 6; other: int\n",
    }
    for code, line in lines.items():
        traceback = (await bench.run(code)).output.error.traceback
        assert f"In that line, {line}" in traceback and "hidden" not in traceback
    bench.change(describe_variables=False)
    assert "In that line" not in (await bench.run("v[9]")).output.error.traceback


async def test_an_error_that_does_not_name_its_cause_gets_advice_and_others_get_none(bench):
    await bench.ok("df = pd.DataFrame({'a': [1.5, None], 'b': ['hidden'] * 2, 'wait': ['0:01:17', None]})")
    advice = {
        "df[df['a'] == 1 & df['b'] == 'x']": "put each comparison in brackets",
        "n = abs(min(df['a'])\nm = 2": "Line 1 opens more brackets",
        "df['wait'].astype(float)": "pd.to_timedelta(df['wait'])",
        "a = df['a']\na.astype(int)": "missing values in 'a' (1)",
        "np.corrcoef(df['a'].dropna().values + np.ones((1, 3)) + df['a'].values)": "df.dropna(subset=['a'])",
    }
    for code, text in advice.items():
        last = (await bench.run(code)).output.error.traceback.splitlines()[-1]
        assert text in last and "1:17" not in last, code
    for code in ("df['b'].astype(float)", "df[(df['a'] == 1) & (df['b'] > 2)]", "df['a'].values + np.ones(3)"):
        assert (await bench.run(code)).output.error.traceback.splitlines()[-1].startswith("In that line"), code
    assert "brackets" not in (await bench.run("print('(' 1,\n2)")).output.error.traceback


async def test_a_process_pool_runs_on_threads(bench):
    code = "from concurrent.futures import ProcessPoolExecutor as P\nsum(P(2).map(abs, [-1, 2], chunksize=2))"
    assert await bench.ok(code) == await bench.ok(code.replace("futures", "futures.process")) == "3"


async def test_a_tools_error_gets_no_advice_on_the_workspace(bench):
    bench.reset({"fetch": lambda: Raise("PermissionError", "Permission denied")})
    assert (await bench.run("fetch()")).output.error.traceback.endswith("PermissionError: Permission denied\n")


async def test_a_write_into_an_input_folder_says_where_to_write(bench, tmp_path):
    bench.change(inputs={"folder": tmp_path})
    assert "Inputs are read-only" in (await bench.run("open('folder/a', 'w')")).output.error.traceback


LATE_INSTALL = """
import pathlib, sys, stepwell
with stepwell.Session() as s:
    s.run("k = (i for i in [1])")
    assert "install late_package`" in s.run("import late_package").error.message
    pathlib.Path(sys.argv[1], "late_package.py").write_text("n = 2")
    cell = s.run("import late_package; next(k) + late_package.n")
    assert (cell.value, cell.notices) == ("3", ()), cell
"""


@pytest.mark.slow
def test_a_missing_package_can_be_imported_once_it_is_installed(tmp_path):
    (packages := tmp_path / "site-packages").mkdir()
    subprocess.run(
        [sys.executable, "-c", LATE_INSTALL, packages], env=os.environ | {"PYTHONPATH": packages}, check=True
    )


@pytest.mark.slow
async def test_a_character_is_drawn_with_any_font_of_the_users_that_has_it(tmp_path, monkeypatch):
    from fontTools.fontBuilder import FontBuilder
    from fontTools.pens.ttGlyphPen import TTGlyphPen
    from PIL import Image

    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in ((0, 900), (900, 900), (900, 0)):
        pen.lineTo(corner)
    pen.closePath()
    font = FontBuilder(1000, isTTF=True)
    font.setupGlyphOrder([".notdef", "block"])
    font.setupCharacterMap({ord("\U00020000"): "block"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "block": pen.glyph()})
    font.setupHorizontalMetrics({".notdef": (1000, 0), "block": (1000, 0)})
    font.setupHorizontalHeader(ascent=900, descent=-100)
    font.setupNameTable({"familyName": "Blocks", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    (tmp_path / "fonts").mkdir()
    font.save(tmp_path / "fonts" / "blocks.ttf")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    async with BenchTop() as bench:
        code = "plt.rc('font', family='serif'); plt.figure(figsize=(1, 1)).text(0, 0, '\U00020000', size=72);"
        output = (await bench.run(code)).output
    pixels = Image.open(io.BytesIO(output.images[0].data)).convert("L").histogram()
    assert output.stderr == "" and pixels[0] > 80 * 80
