import asyncio
import random

from stepwell.schema.settings import Limits
from stepwell.worker.capture import BoundedText
from support.bench_top import BenchTop


async def test_output_belongs_to_its_cell(bench):
    await bench.ok("print('old')")
    output = (await bench.run("x = (")).output
    assert (output.error.type, output.stdout) == ("SyntaxError", "")


async def test_writes_to_descriptors_keep_their_order(bench):
    code = "import os; print('a', end=''); os.write(1, b'STEP\\xff'); print('é'); os.write(2, b'e'); 1/0"
    output = (await bench.run(code)).output
    assert (output.stdout, output.stderr) == ("aSTEP\\xffé\n", "e")


async def test_a_warning_shows_in_each_cell_that_earns_it(bench):
    await bench.ok("import warnings\ndef f(): warnings.warn('careful')")
    for _ in range(2):
        assert (await bench.run("f(); f()")).output.stderr.count("UserWarning: careful") == 1


async def test_a_semicolon_silences_the_last_expression(bench):
    assert [await bench.ok(code) for code in ("'é'; # no", "'é' # yes;", "None")] == [None, "'é'", None]


async def test_lone_surrogates_reach_the_log_as_escapes(bench):
    await bench.ok("s = '\ud800'\nclass R:\n def __repr__(self): return s")
    outcome = await bench.run("r = R(); print(s); r")
    assert (outcome.output.stdout, outcome.output.value) == ("\\ud800\n", "\\ud800")
    assert outcome.commit.model_dump_json()
    assert (await bench.run("raise ValueError(s)")).output.error.message == "\\ud800"


async def test_output_streams_before_the_cell_ends(bench):
    seen = asyncio.Event()
    bench.reset({"wait": seen.wait})
    outcome = await bench.run("print('early', end=''); wait()", on_output=lambda delta: seen.set())
    assert outcome.output.stdout == "early"


async def test_tables_know_where_their_text_is(bench):
    code = "import pandas as pd; df = pd.DataFrame([range(40)]); print('é'); display(df); print('z'); df"
    output = (await bench.run(code)).output
    shown, last = output.tables
    assert output.stdout[slice(*shown.span)] == output.value
    assert (last.span, last.shape) == (None, (1, 40))
    assert "..." not in output.value and output.value.count("\n") == 1


async def test_each_figure_appears_once_and_again_on_request(bench):
    cells = {
        "import matplotlib.pyplot as plt; fig = plt.figure(figsize=(1, 1)); fig.text(0, 0, 'a'); fig": 1,
        "x = 1": 0,
        "fig": 1,
        "plt.figure(figsize=(1, 1)).text(0, 0, 'b'); plt.show(); display(fig)": 2,
        "plt.figure(figsize=(1, 1)).text(0, 0, 'c'); 1/0": 1,
        "plt.figure();": 0,
    }
    outputs = [(await bench.run(code)).output for code in cells]
    assert [len(output.images) for output in outputs] == list(cells.values())
    assert not any(output.stderr for output in outputs)


async def test_changed_variables_are_summarised(bench):
    await bench.ok("a = 1; b = 2; c = 3")
    variables = (await bench.run("a = [5]; del b")).commit.variables
    assert {name: summary and summary.preview for name, summary in variables.items()} == {
        "a": "[5]",
        "b": None,
    }


async def test_a_summary_does_not_put_its_value_out_of_step_with_the_snapshot():
    async with BenchTop(checking=True) as bench:
        await bench.ok("class Lazy:\n def __repr__(self): return vars(self).setdefault('text', 'lazy')", "v = Lazy()")
        assert (await bench.run("x = 1")).notices == ()


async def test_past_the_limits_both_ends_of_the_output_and_the_first_images_stay():
    async with BenchTop(limits=Limits(output_chars=100, images_per_cell=2)) as bench:
        deltas = []
        output = (await bench.run("t = 'a' + 'x' * 10**6 + 'z'; print(t); t", on_output=deltas.append)).output
        assert output.stdout.startswith("ax") and output.stdout.endswith("xz\n")
        assert "1,000,003 characters" in output.stdout
        assert max(len(output.stdout), len(output.value), sum(len(delta.text) for delta in deltas)) < 200
        outcome = await bench.run("class P:\n def _repr_png_(s): return b'\\x89PNG\\r\\n\\x1a\\n'\ndisplay(*[P()] * 5)")
        assert len(outcome.output.images) == 2
        assert "images_per_cell=2" in outcome.notices[0]


async def test_a_huge_image_is_left_out_and_displays_past_the_bounds_stay_as_text(bench):
    code = "class P:\n def _repr_png_(s): return b'\\x89PNG\\r\\n\\x1a\\n' + bytes(20 << 20)\nP()"
    output = (await bench.run(code)).output
    assert (output.images, output.error) == ((), None) and "too large to show" in output.stderr
    outcome = await bench.run("display(*['mark'] * 1002)")
    assert (len(outcome.output.displays), outcome.output.stdout.count("mark")) == (1000, 1002)
    assert "2 of them were kept only as text" in outcome.notices[0]
    outcome = await bench.run("display({'text/plain': 'big', 'text/html': 'x' * (33 << 20)}, raw=True)")
    assert (outcome.output.displays, outcome.output.stdout) == ((), "big\n")


def test_a_span_is_found_in_clipped_text_or_not_at_all():
    rng = random.Random(0)
    for _ in range(500):
        whole, limit = "".join(chr(0x4E00 + at) for at in range(rng.randrange(2, 60))), rng.randrange(1, 40)
        text, step = BoundedText(limit), rng.randrange(1, 9)
        for at in range(0, len(whole), step):
            text.add(whole[at : at + step])
        start, end = sorted(rng.sample(range(len(whole) + 1), 2))
        span = text.place(start, end)
        assert str(text)[slice(*span)] == whole[start:end] if span else whole[start:end] not in str(text)
