"""The parts that need no session."""

import base64
import datetime
import functools
import io
import json
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell import Image, InputError
from stepwell.cli import terminal_images
from stepwell.cli.streams import ReplyPrinter, TextStream
from stepwell.display.json_values import jsonable
from stepwell.display.plain_text import visible
from stepwell.display.screen import Screen
from stepwell.interactive import saved_files, typed_entries, variable_files


class Tty(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def narrow_and_colourless(monkeypatch):
    for name, value in {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "40"}.items():
        monkeypatch.setenv(name, value)


def streamed(kind, pieces, file=io.StringIO):
    stream = kind(Screen(out := file()))
    for piece in pieces:
        stream.feed(piece)
    stream.close()
    return out.getvalue()


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (TextStream, "a\x1b[31mb\x1b]52;c;eA==\x07c\n[b]d[/b] :smile:", "abc\n[b]d[/b] :smile:\n"),
        (TextStream, "\r10%\r50%\r100%\ndone\r\n", "100%\ndone\n"),
        (
            ReplyPrinter,
            "So:\n\n```python\nx = 1\n\ny = 2\n```\n\nA `b`\n\nc\x1b[2J.",
            "So:\n│ x = 1\n│ \n│ y = 2\nA `b`\n\nc.\n",
        ),
        (ReplyPrinter, "Here ```py\r\nx```\r\n```sql\nSELECT\n```", "Here \n│ x\n```sql\nSELECT\n```\n"),
    ],
)
def test_text_is_shown_the_same_wherever_it_is_split(kind, text, expected):
    for at in range(len(text)):
        assert streamed(kind, [text[:at], text[at:]]) == expected
    assert streamed(kind, text) == expected


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.text("\x1b[]\x07\x9b\x08\r\n0;m`py ", max_size=6), max_size=8))
def test_no_control_character_gets_through(pieces):
    for kind in (TextStream, ReplyPrinter):
        assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", streamed(kind, pieces))


def test_prose_breaks_between_words_on_a_terminal_only():
    text = "seventeen elephants " * 6
    lines = streamed(ReplyPrinter, text, Tty).splitlines()
    assert max(map(len, lines)) <= 40 and " ".join(lines).split() == text.split()
    assert streamed(ReplyPrinter, text) == text + "\n"


@pytest.mark.parametrize("height", [5, 40])
def test_a_reply_is_drafted_as_markdown_and_leaves_only_its_final_form(height, monkeypatch):
    monkeypatch.setenv("LINES", str(height))
    text = "## Total\n\n**650** of <NA>\x1b[2J\n- 2*3*4\n\n```python\nx\n```\n| a | b |\n|-|-|\n| 1 | 2 |\n\n[end](u)"
    stream = ReplyPrinter(Screen(out := Tty()))
    for word in re.findall(r"\S+|\s", text):
        stream.feed(word)
        stream.prose.draft()
    stream.close()
    terminal = pyte.HistoryScreen(40, height)
    pyte.Stream(terminal).feed(out.getvalue().replace("\n", "\r\n"))
    lines = ["".join(row[at].data for at in range(40)) for row in terminal.history.top] + terminal.display
    seen = [" ".join(line.split()) for line in lines if line.strip(" ─━")]
    assert seen == ["Total", "650 of <NA>", "• 2*3*4", "│ x", "a b", "1 2", "end (u)"]


def test_a_wide_table_keeps_both_ends_and_fits():
    left_out = Screen(out := Tty()).frame([f"c{n}" for n in range(30)], [["[red]\x1b[2J", *range(1, 30)]])
    lines = out.getvalue().splitlines()
    shown = re.findall(r"c\d+", lines[1])
    assert (shown[0], shown[-1], len(shown) + left_out) == ("c0", "c29", 30)
    assert max(map(len, lines)) <= 40 and "│ [red] │" in lines[3]


def test_what_is_approved_shows_its_hidden_characters():
    assert visible("to\u202e\x1b[8m é") == "to\\u202e\\x1b[8m é"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (
            [float("nan"), float("-inf"), np.float32(1.5), np.int64(2**61), pd.NA, pd.NaT],
            [None, "-inf", 1.5, 2**61, None, None],
        ),
        ({1: {10, 2}, "1": b"\xff", (1, 2): Decimal("1.10")}, {"1": [2, 10], "1.1": "/w==", "[1, 2]": "1.10"}),
        ([pd.Timestamp("2026-01-02"), datetime.timedelta(minutes=1), 1j], ["2026-01-02T00:00:00", 60.0, "1j"]),
        (np.array([["2026-01-02", "NaT"]], "M8[ns]"), [["2026-01-02T00:00:00", None]]),
        (pd.Series({"West": 1.0, "East": None}), {"West": 1.0, "East": None}),
        (pd.DataFrame([[1, 2.5]], columns=["a", "a"]), [{"a": 1, "a.1": 2.5}]),
        (pd.DataFrame({"n": [3]}, index=pd.Index([2026], name="year")), [{"year": 2026, "n": 3}]),
        (pd.Categorical(["a", None]), ["a", None]),
        ([10**5000], ["1" + "0" * 5000]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_value_has_a_strict_json_form(value, expected):
    assert json.loads(json.dumps(jsonable(value), allow_nan=False)) == expected


def test_figures_are_inline_only_where_the_terminal_can(monkeypatch):
    for name in ("TMUX", "TERM_PROGRAM", "LC_TERMINAL"):
        monkeypatch.delenv(name, raising=False)
    image = Image(data=bytes(range(256)) * 40)
    assert terminal_images.inline(image, 60) is None
    monkeypatch.setenv("TERM_PROGRAM", "iTerm.app")
    assert base64.b64decode(terminal_images.inline(image, 60).rpartition(":")[2][:-1]) == image.data
    monkeypatch.setenv("TERM", "xterm-kitty")
    more, data = zip(
        *re.findall(r"\x1b_G[^;]*m=(\d);([^\x1b]{1,4096})\x1b\\", terminal_images.inline(image, 60)), strict=True
    )
    assert "".join(more) == "1110" and base64.b64decode("".join(data)) == image.data
    monkeypatch.setenv("TMUX", "on")
    assert terminal_images.inline(image, 60) is None


def test_a_name_that_a_cell_chose_cannot_lead_out_of_the_folder(folder):
    (folder / "link").symlink_to(folder.parent)
    for name in ("../up.txt", "link/up.txt", str(folder.parent / "up.txt")):
        with pytest.raises(InputError, match="outside"):
            saved_files.unused(folder, name)


def test_a_saved_table_reads_back_and_a_failure_replaces_nothing(folder):
    frame = pd.DataFrame({"text": ["=1+1", "é"], "n": [1, 2]})
    excel = functools.partial(pd.read_excel, engine="calamine")
    for name, read in {"a.csv": pd.read_csv, "a.XLSX": excel, "a.parquet": pd.read_parquet}.items():
        variable_files.write(frame, folder / name)
        pd.testing.assert_frame_equal(read(folder / name), frame)
    with pytest.raises(InputError, match=r"\.json"):
        variable_files.write({"a": 1}, folder / "a.csv")
    assert len(pd.read_csv(folder / "a.csv")) == 2 and len(list(folder.iterdir())) == 3


def test_lines_in_a_pipe_are_grouped_as_python_would():
    cells = [
        "x = 1",
        "@staticmethod\ndef f():\n    a = 1\n\n    return a",
        "? why (",
        "if x:\n    pass\n\nelse:\n    pass",
        "/vars",
        'text = """\n? not a question\n/nor a command\n"""',
        "y = [\n1,\n]",
        "x = = 2",
        "try:\n    await f()\nfinally:\n    pass",
    ]
    assert list(typed_entries.from_lines(io.StringIO("\n".join(cells)))) == cells
    assert list(typed_entries.from_lines(["%%time", "x = 1", "x", "", "x"])) == ["%%time\nx = 1\nx", "x"]
