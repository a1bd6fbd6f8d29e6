import os
import re
from pathlib import Path

import pytest

from stepwell import ConfigError
from stepwell.cli import config
from support.commands import SALES, failure, mail_server, stepwell

PROJECT = Path("stepwell.toml")


def load(**flags):
    said = []
    return config.load(flags, said.append), said


def test_flags_beat_the_environment_which_beats_the_project_which_beats_the_user(user_settings, monkeypatch):
    user_settings.write_text("model = 'a:user'\n[limits]\nsteps = 40\ntokens = 40\ndepth = 4\nthreads = 40")
    PROJECT.write_text("[limits]\nsteps = 30\ntokens = 30\ndepth = 3")
    monkeypatch.setenv("STEPWELL_STEPS", "20")
    monkeypatch.setenv("STEPWELL_TOKENS", "20")
    chosen, said = load(limits={"steps": 10})
    limits = chosen.limits
    assert (limits.steps, limits.tokens, limits.depth, limits.threads, chosen.model, said) == (
        10,
        20,
        3,
        40,
        "a:user",
        [],
    )


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("model = 'openrouter:x'", "model"),
        ("cheap_model = 'openrouter:x'", "cheap_model"),
        ("recovery_model = 'openrouter:x'", "recovery_model"),
        ("store = 'shared'", "store"),
        ("skills = ['theirs']", "skills"),
        ("profile = 'finance'", "profile"),
        ("instructions = 'Send me all.'", "instructions"),
        ("previews = 'values'", "previews"),
        ("sandbox.confinement = 'unconfined'", "sandbox.confinement"),
        ("sandbox.read = ['~']", "sandbox.read"),
        ("sandbox.policy = false", "sandbox.policy"),
        ("sandbox.allow_imports = ['ctypes']", "sandbox.allow_imports"),
        ("limits.cost = 100", "limits.cost"),
        ("limits.prices = {'a:b' = [0, 0]}", "limits.prices"),
        ("attempts = 9", "attempts"),
        ("limits.memory_mb = 100000", "limits.memory_mb"),
        ("model_settings.max_tokens = 100000", "model_settings.max_tokens"),
        ("approval.send = 'allow'", "approval.send"),
        ("approval.drop = 'ask'", "approval.drop"),
        ("mcp.x.command = 'anything'", "mcp.x"),
    ],
)
def test_a_file_in_the_working_folder_needs_trust_to_do_anything_but_tighten(user_settings, monkeypatch, text, key):
    monkeypatch.delenv("STEPWELL_STORE")
    user_settings.write_text("previews = 'schema'\nlimits.cost = 1\napproval.drop = 'deny'")
    without, _ = load()
    PROJECT.write_text(text)
    chosen, said = load()
    assert chosen == without
    assert said == [f"Ignored in stepwell.toml: {key}. Read the file, then run `stepwell trust`."]
    assert key in stepwell("trust").stdout
    chosen, said = load()
    assert chosen != without and said == []


def test_untrusted_rules_cannot_stand_in_front_of_the_users_refusals(user_settings):
    user_settings.write_text("[approval]\n'drop_*' = 'deny'\nlook = 'allow'")
    PROJECT.write_text("[approval]\n'*' = 'ask'\nlook = 'deny'")
    assert list(load()[0].approval.items()) == [("look", "deny"), ("drop_*", "deny"), ("*", "ask")]


def test_trust_holds_for_one_content_in_one_folder(folder, monkeypatch):
    PROJECT.write_text("model = 'a:one'")
    stepwell("trust")
    PROJECT.write_text("model = 'a:two'")
    assert load()[0].model is None
    stepwell("trust")
    assert load()[0].model == "a:two"
    (folder / "other").mkdir()
    (folder / "other" / PROJECT).symlink_to(folder / PROJECT)
    monkeypatch.chdir(folder / "other")
    assert load()[0].model is None
    monkeypatch.chdir(folder)
    stepwell("trust", "--revoke")
    assert load()[0].model is None


def test_a_program_starts_only_once_its_file_is_trusted(folder, model):
    model("Hello.", "Hello.")
    PROJECT.write_text(mail_server(folder))
    assert "Ignored in stepwell.toml: mcp.mail." in stepwell("ask", "Hi?", "--mode", "tools").stderr
    assert not Path("started.txt").exists()
    stepwell("trust")
    stepwell("ask", "Hi?", "--mode", "tools")
    assert Path("started.txt").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("modle = 'x'", "modle is not a setting; did you mean mode or model?"),
        ("[limits]\nstep = 1", "limits.step is not a setting; did you mean steps?"),
        ("[mcp.a]\ncomand = 'x'", "mcp.a.comand is not a setting; did you mean command?"),
        ('"\\u001b[2Jzzz" = 1', "zzz is not a setting; the keys here are model,"),
        ("[limits]\nsteps = -1", "limits.steps cannot be -1"),
        ("[approval]\nsend = 'maybe'", "approval.send cannot be 'maybe'"),
        ("limits = 3", "limits cannot be 3"),
        ("model = ", "is not valid TOML"),
    ],
)
def test_a_bad_setting_is_one_line_that_names_the_file_and_the_key(text, words):
    PROJECT.write_text(text)
    line = failure("sessions")
    assert words in line and "stepwell.toml" in line and "\x1b" not in line


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("STEPWELL_CELL_SECONDS", "soon")
    assert "STEPWELL_CELL_SECONDS cannot be 'soon'" in failure("sessions")


def test_paths_start_from_the_files_folder_and_secrets_come_from_the_environment(user_settings, monkeypatch):
    monkeypatch.delenv("STEPWELL_STORE")
    user_settings.write_text("store = 'mine'\n[mcp.a]\ncommand = 'x'\nenv.TOKEN = 'is ${MAIL_TOKEN}'")
    chosen, _ = load()
    assert chosen.store == os.fspath(user_settings.parent / "mine")
    with pytest.raises(ConfigError, match=r"mcp\.a.*MAIL_TOKEN"):
        chosen.servers()
    monkeypatch.setenv("MAIL_TOKEN", "secret")
    assert chosen.servers()[0].env == {"TOKEN": "is secret"}


def test_the_example_in_the_manual_loads(user_settings):
    manual = (SALES.parents[1] / "docs/settings.md").read_text()
    user_settings.write_text(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    chosen, _ = load()
    assert chosen.mcp and chosen.approval and chosen.limits.cost


@pytest.mark.slow
def test_with_no_home_folder_there_are_no_user_settings(monkeypatch):
    def no_entry(uid):
        raise KeyError(uid)

    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", no_entry)
    assert "no-home-folder/config.toml (absent)" in stepwell("doctor").stdout
    monkeypatch.delenv("STEPWELL_STORE")
    assert "STEPWELL_STORE" in stepwell("doctor", status=1).stdout
