import runpy
from pathlib import Path

import pandas as pd
import pytest

from stepwell.errors import ConfigError, InputError, NotFound
from stepwell.memory import Skills
from support.memory import open_memory, use, write_skill
from support.script import cell

EVERY_FIELD = """\ufeff---
name: close-books
description: >-
  Close the month,
  step by step.
license: Apache-2.0
compatibility: Needs pandas
metadata:
  author: finance
  version: "1.0"
allowed-tools: Bash(git:*) Read
---
# Accruals come first

---
More.
"""


async def test_a_skill_with_every_optional_field_loads_and_only_its_index_is_in_the_prompt(tmp_path, store, clock):
    files = {
        "SKILL.md": EVERY_FIELD.replace("\n", "\r\n"),
        "references/a.md": "Detail.",
        "scripts/books.py": "",
    }
    folder = write_skill(tmp_path / "skills", "close-books", files=files)
    session = await open_memory(store, clock, None, [str(tmp_path / "skills")])
    assert session.notices == []
    assert "- close-books: Close the month, step by step." in session.system_text()
    assert "Accruals" not in session.system_text()
    text = await use(session, "read_skill", "close-books")
    assert all(part in text for part in ("Accruals", "More.", "Needs pandas", "references/a.md", "import: books"))
    assert await use(session, "read_skill", "close-books", "references/a.md") == "Detail."
    assert [found["name"] for found in await use(session, "search_skills", "accrual")] == ["close-books"]
    assert session.libraries[:2] == [folder / "scripts", folder]
    with pytest.raises(NotFound, match="Try one of: close-books"):
        await use(session, "read_skill", "books")


def test_a_session_reads_a_skill_with_every_optional_field_and_its_allowed_tools_approve_nothing(tmp_path, new_session):
    files = {
        "SKILL.md": EVERY_FIELD.replace(" Read", " read_skill"),
        "scripts/books.py": "DAY = 5",
        "assets/a.txt": "A",
    }
    skills = [write_skill(tmp_path / "skills", "close-books", files=files)]
    code = "import books\nsubmit([books.DAY, read_skill('close-books', 'assets/a.txt'), read_skill('close-books')])"
    asked = []
    options = {"approval": {"read_skill": "ask"}, "approve": lambda call: asked.append(call.name) or True}
    session = new_session([cell(code)], skills=skills, **options)
    day, asset, text = session.ask("Close May.").value
    assert (day, asset, asked) == (5, "A", ["read_skill"] * 2) and "Accruals come first" in text
    system = session.model.requests[0].system
    assert "- close-books: Close the month, step by step." in system and "Accruals" not in system


def test_workspace_beats_user_beats_bundled(tmp_path, store):
    assert Skills(["../given"], store).get("check-table").scope == "bundled"
    for place, scope in [
        ("home/.agents/skills", "user"),
        (str(store.path / "skills"), "user"),
        ("work/.agents/skills", "workspace"),
        ("work/.stepwell/skills", "workspace"),
        ("given", "workspace"),
    ]:
        write_skill(tmp_path / place, "check-table", place)
        assert [(s.description, s.scope) for s in Skills(["../given"], store).all()] == [(place, scope)]


def test_an_invalid_skill_is_skipped_with_its_cause(tmp_path, store):
    cases = {
        "between two lines": b"# Only a title",
        "not valid YAML": b"---\nname: a\ndescription: [x\n---\n",
        "needs a name": b"---\nname: ../Bad\ndescription: x\n---\n",
        "lowercase": b"---\n- a list\n---\n",
        "needs a description": b"---\nname: a\n---\n",
        "not UTF-8": b"---\nname: \xff\n---\n",
        "larger than": b"x" * 2_000_000,
    }
    for n, content in enumerate(cases.values()):
        (write_skill(tmp_path / "skills", f"bad{n}") / "SKILL.md").write_bytes(content)
    write_skill(tmp_path / "skills", "2024")
    skills = Skills([tmp_path / "skills"], store)
    assert [skill.name for skill in skills.all()] == ["2024", "check-table"]
    for n, (cause, notice) in enumerate(zip(cases, skills.notices, strict=True)):
        assert cause in notice and f"bad{n}" in notice and "\n" not in notice


async def test_a_missing_folder_stops_a_new_session_but_not_a_resumed_one(store, clock):
    with pytest.raises(ConfigError, match="typo"):
        await open_memory(store, clock, skills=["typo"])
    assert "typo" in (await open_memory(store, clock, skills=["typo"], session="old")).notices[0]


async def test_nothing_outside_a_skill_is_read_granted_or_copied(tmp_path, store, clock):
    outside = write_skill(tmp_path, "outside", files={"canary.py": "canary"})
    folder = write_skill(tmp_path / "skills", "leaky")
    (folder / "scripts").symlink_to(outside)
    (folder / "helper.py").symlink_to(outside / "canary.py")
    session = await open_memory(store, clock, None, [str(folder)])
    assert all("check-table" in str(path) for path in session.libraries)
    for file in (
        "helper.py",
        "scripts/canary.py",
        "../../outside/canary.py",
        str(outside / "canary.py"),
        "\0",
    ):
        with pytest.raises(NotFound):
            await use(session, "read_skill", "leaky", file)
    [copy] = Skills(store=store).add(folder)
    assert [path.name for path in Path(copy.location).iterdir()] == ["SKILL.md"]


async def test_the_working_folder_is_never_granted_and_hidden_helpers_are_named(tmp_path, store, clock):
    write_skill(tmp_path, "work", files={"top.py": "", "scripts/table_checks.py": ""})
    session = await open_memory(store, clock, None, ["."])
    assert tmp_path / "work" not in session.libraries
    assert tmp_path / "work/scripts" in session.libraries
    assert "into scripts/" in session.notices[0]
    assert "table_checks of the skill check-table is hidden" in session.notices[1]


async def test_the_index_of_many_skills_is_bounded(tmp_path, store, clock):
    for n in range(20):
        write_skill(tmp_path / "many", f"s{n}", "word " * 300)
    text = (await open_memory(store, clock, None, ["../many"])).system_text()
    assert len(text) < 8500
    assert text.endswith("and 14 more, which search_skills finds")


@pytest.mark.parametrize("scope", ["user", "workspace"])
def test_skills_are_added_and_removed(tmp_path, store, scope):
    source, skills = write_skill(tmp_path, "mine"), Skills(store=store)
    skills.add(source, workspace=scope == "workspace")
    assert Skills(store=store).get("mine").scope == scope
    with pytest.raises(ConfigError, match="already"):
        skills.add(source, workspace=scope == "workspace")
    with pytest.raises(InputError, match="holds no skill"):
        skills.add(tmp_path / "home")
    skills.remove("mine")
    with pytest.raises(ConfigError, match=r"not added here.*of the same name"):
        skills.remove("check-table")
    assert ([skill.name for skill in skills.all()], source.exists()) == (["check-table"], True)


def test_the_bundled_helper_finds_what_spoils_an_answer(store):
    folder = Path(Skills(store=store).get("check-table").location)
    check_table = runpy.run_path(str(folder / "scripts/table_checks.py"))["check_table"]
    frame = pd.DataFrame(
        {
            "region": pd.Categorical(["North", "north ", "North", "Total"]),
            "sales": ["1,200", "n/a", "1,200", None],
            "age": [30, -999, 30, 41],
            "tags": [[1], [], [1], []],
        }
    )
    assert check_table(frame, key="age").split("\n- ")[1:] == [
        "1 rows repeat an earlier row",
        "1 rows repeat an earlier value of the key age",
        "'region': 1 rows that may be totals, such as 'Total'",
        "'region': 1 labels differ from another only in case or spaces",
        "'sales': 1 missing",
        "'sales': 1 values that may mean missing, such as 'n/a'",
        "'sales': numbers kept as text, such as '1,200'",
        "'age': 1 values of -999, which may mean missing",
    ]
    assert check_table(pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})) == "2 rows, 2 columns; nothing suspicious."
