import json

import pytest

from support.commands import failure, stepwell
from support.memory import serving, write_skill


@pytest.fixture(autouse=True)
def no_skills_at_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))


def shown(*arguments):
    return json.loads(stepwell(*arguments, "--json").stdout)


def test_what_is_added_to_a_profile_reaches_its_model_and_can_be_removed(model):
    parts = ["--instructions", "Use euros.", "--lesson", "Check units.", "--task", "Greet.", "--every", "daily"]
    stepwell("profile", "add", "finance", *parts)
    stepwell("memory", "add", "year", "The year starts in April.", "--profile", "finance")
    server = model("Hello.", "{}")
    stepwell("ask", "When does the year start?", "--profile", "finance", "--mode", "tools")
    text = stepwell("profile", "show", "finance").stdout
    for words in ("Use euros.", "Check units.", "Greet.", "starts in April"):
        assert words in json.dumps(server.bodies[0]) and words in text
    assert "April" in stepwell("memory", "show", "year", "-p", "finance").stdout

    held = shown("profile", "show", "finance")
    parts = ["--instructions", "--lesson", held["lessons"][0]["id"], "--task", held["tasks"][0]["id"]]
    stepwell("profile", "remove", "finance", *parts)
    stepwell("memory", "remove", "year", "-p", "finance")
    held = shown("profile", "show", "finance")
    assert [held[part] for part in ("instructions", "lessons", "tasks", "memories")] == ["", [], [], []]
    stepwell("profile", "remove", "finance")
    assert shown("profile", "list") == []


def test_a_mistyped_profile_is_an_error_that_names_the_real_ones(monkeypatch):
    stepwell("profile", "add", "finance")
    assert "finance" in failure("memory", "list", "-p", "finanse")
    assert "finance" in failure("profile", "remove", "finanse", "--instructions")
    assert "STEPWELL_PROFILE" in failure("memory", "list")
    monkeypatch.setenv("STEPWELL_PROFILE", "finance")
    assert shown("memory", "list") == []


def test_skills_and_rulebooks_are_added_shown_and_removed(tmp_path):
    write_skill(tmp_path / "ours", "close-books", body="Accruals first.")
    documents = [{"uri": "tax.md", "description": "VAT."}, {"uri": "draft.md", "description": "Not yet."}]
    with serving({"/index.json": json.dumps({"documents": documents}), "/tax.md": "VAT is 19%."}) as server:
        url = f"{server.url}/index.json"
        stepwell("skills", "add", tmp_path / "ours")
        stepwell("skills", "add", url, "--exclude", "draft*")
        assert {skill["name"] for skill in shown("skills", "list")} == {"close-books", "tax", "check-table"}
        assert "Accruals first." in stepwell("skills", "show", "close-books").stdout
        assert "VAT is 19%." in stepwell("skills", "show", "tax").stdout
    stepwell("skills", "remove", url)
    stepwell("skills", "remove", "close-books")
    assert [line.split()[0] for line in stepwell("skills", "list").stdout.splitlines()] == ["name", "check-table"]
