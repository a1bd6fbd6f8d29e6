import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell.cells.fences import Block, find_cells, has_closed_a_cell

SQL = 'text = """\n```sql\nselect 1\n```\n"""\nprint(text)'


@pytest.mark.parametrize(
    ("reply", "codes"),
    [
        *[(f"```{tag}\nx = 1\n```", ["x = 1"]) for tag in ("python", "py", "repl", "Python", "PY", " python ")],
        ("Look:\r\n```python\r\nx = 1\r\ny = 2\r\n```\r\n", ["x = 1\ny = 2"]),
        (f"```python\n{SQL}\n```", [SQL]),
        (f"````python\n{SQL}\n````", [SQL]),
        ("```python\na = 1\n```\nand\n```python\nb = 2\n```", ["a = 1", "b = 2"]),
        ("1. First:\n   ```python\n   if a:\n       b()\n   ```", ["if a:\n    b()"]),
        ("Here it is: ```python\nx = 1\n```", ["x = 1"]),
        ("```python\nprint(1)```", ["print(1)"]),
        ("```python\na = 1\n```Done.", ["a = 1"]),
        ("```python\na = 1\n``````python\nb = 2\n```", ["a = 1", "b = 2"]),
        ("```python\na = 1\n```\nThat is:\n```python\na = 1  # again\n```", ["a = 1"]),
        ("~~~python\nx = 1\n~~~", ["x = 1"]),
        ("```python\nx = '```'  # it's ```\ny = 2\n```", ["x = '```'  # it's ```\ny = 2"]),
        ("```python\nx = '\\'\"\"\"'\n```", ["x = '\\'\"\"\"'"]),
        ('```python\nx = """never closed\n```', ['x = """never closed']),
        ("```sql\nselect 1\n```\n```\nplain\n```", []),
        ("````markdown\n```python\nshown_not_run()\n```\n````", []),
        ("Write a ```python block to run code.", []),
    ],
)
def test_cells_are_found_whole(reply, codes):
    assert find_cells(reply) == [Block(code, closed=True) for code in codes]


@pytest.mark.parametrize("body", ["x = [1,", 'text = """\n```sql\nselect 1\n```\nmore', ""])
def test_a_cell_without_its_end_is_not_closed(body):
    assert [block.closed for block in find_cells(f"```python\n{body}")] == [False]


def test_a_growing_reply_is_whole_only_once_its_cell_has_closed():
    whole = f"First:\n```python\n{SQL}\n```\n"
    text = whole + "Output: 42"
    assert next(text[:end] for end in range(len(text)) if has_closed_a_cell(text[:end])) == whole


PIECES = st.lists(st.sampled_from(["```", "```python", "~~~", '"""', "'", '"', "\\", "#", "\n", "\n", " ", "x", "\r"]))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(PIECES)
def test_any_text_gives_at_most_one_unclosed_cell_and_that_one_last(pieces):
    assert all(block.closed for block in find_cells("".join(pieces))[:-1])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(["```", "```python", "```sql", "'''", "#", "\n", " ", "x"])))
def test_no_content_of_a_string_ends_its_cell(pieces):
    code = f'text = """{"".join(pieces)}"""'
    assert find_cells(f"```python\n{code}\n```\nDone.") == [Block(code, closed=True)]
