"""Names, defaults and checks. Nothing here sends a request."""

import subprocess
import sys

import pytest

from stepwell.errors import ConfigError
from stepwell.models import ScriptedModel, local, resolve_model
from stepwell.models.providers import configured_keys
from stepwell.models.resolve import provider_status
from stepwell.schema.settings import ModelSettings
from support.asking import WEATHER


def test_the_default_is_the_named_model_then_a_key_then_the_local_one(monkeypatch):
    monkeypatch.setattr(local, "installed", lambda: False)
    with pytest.raises(
        ConfigError, match=r'ANTHROPIC_API_KEY.*STEPWELL_MODEL.*"stepwell\[llama\]".*"stepwell\[local\]"'
    ):
        resolve_model(None)
    monkeypatch.setattr(local, "installed", lambda: True)
    monkeypatch.setenv("ANTHROPIC_API_KEY", " ")
    assert resolve_model(None).name == f"local:{local.DEFAULT_MODEL}"
    monkeypatch.setenv("GEMINI_API_KEY", "key")
    assert resolve_model(None).name.startswith("gemini:")
    monkeypatch.setenv("STEPWELL_MODEL", "ollama:qwen3:8b")
    assert resolve_model(None).name == "ollama:qwen3:8b"


def test_a_model_object_is_taken_as_it_is():
    model = ScriptedModel([])
    assert resolve_model(model) is model


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("gpt-6-luna", {}, "Write PROVIDER:NAME, with one of anthropic, openai"),
        ("antropic:x", {}, "Did you mean anthropic:x"),
        ("openai:", {}, "no model"),
        ("ollama", {}, "no model"),
        (42, {}, "not a int"),
        ("openai:x", {"base_url": "localhost:8080"}, "base_url is not an http"),
        ("openai:x", {"base_url": "http://localhost:port"}, "base_url is not an http"),
        ("local:x", {"api_key": "k"}, "do not apply"),
    ],
)
def test_a_bad_name_or_address_says_what_to_write(model, options, message):
    with pytest.raises(ConfigError, match=message):
        resolve_model(model, **options)


@pytest.mark.parametrize(
    ("name", "variable"),
    [("openai:x", "OPENAI_API_KEY"), ("anthropic:x", "ANTHROPIC_API_KEY"), ("gemini:x", "GEMINI_API_KEY")],
)
def test_a_missing_key_is_named_before_any_request(name, variable):
    with pytest.raises(ConfigError, match=variable):
        resolve_model(name).check(ModelSettings())


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("anthropic:x", {"temperature": 0, "top_k": 1}, "temperature or top_k"),
        ("anthropic:x", {"reasoning_effort": "none"}, "low, medium"),
        ("anthropic:x", {"reasoning_effort": "low", "tool_choice": "required"}, "forced"),
        ("openai:x", {"stop": ["a"]}, "stop"),
        ("openai:x", {"reasoning_effort": "low", "top_p": 1}, "while it reasons"),
        ("openai:gpt-6.2-sol", {"temperature": 0}, "always reasons.*unset them.$"),
        ("openai:gpt-6.2-sol", {"reasoning_effort": "none"}, "one of low, medium"),
        ("openai:gpt-6.1-terra", {"temperature": 0}, "or set reasoning_effort='none'"),
        ("openai:gpt-5.5", {"temperature": 0}, "while it reasons"),
        ("openai-chat:gpt-5-mini", {"reasoning_effort": "none"}, "one of minimal, low, medium, high.$"),
        ("gemini:gemini-3.8-flash", {"reasoning_effort": "minimal"}, "one of low"),
        ("anthropic:claude-fable-5-2", {"tool_choice": "required"}, "always reasons"),
        ("openai-chat:x", {"top_k": 1}, "top_k"),
        ("openai-chat:gpt-6-luna", {}, "use openai:gpt-6-luna"),
        ("gemini:gemini-4-argon", {"reasoning_effort": "minimal"}, "low, medium"),
        ("gemini:x", {"tool_choice": "wether"}, "required, weather"),
        ("ollama:x", {"tool_choice": "required"}, "tool_choice"),
    ],
)
def test_a_setting_that_the_model_lacks_is_reported(name, settings, message):
    with pytest.raises(ConfigError, match=message):
        resolve_model(name, api_key="key").check(ModelSettings(**settings), [WEATHER])


def test_settings_that_the_model_has_pass():
    sampling = ModelSettings(temperature=0, top_p=1, top_k=1, stop=("a",), tool_choice="weather")
    for model in (
        resolve_model("gemini:x", api_key="key"),
        resolve_model("openai-chat:gpt-6-luna", base_url="http://127.0.0.1:8080/v1"),
    ):
        assert model.check(sampling, [WEATHER]) is None


@pytest.mark.parametrize(
    ("name", "given", "temperature"),
    [
        ("anthropic:x", None, None),
        ("openai:gpt-6.2-sol", None, None),
        ("gemini:x", 0, 0.7),
        ("ollama:qwen3", None, 0.7),
        ("ollama:qwen3", 1.2, 1.2),
    ],
)
def test_sampling_is_varied_only_where_the_model_takes_it(name, given, temperature):
    varied = resolve_model(name, api_key="key").varied(ModelSettings(temperature=given), 1)
    assert varied.temperature == temperature


def test_status_and_masking_see_the_keys_of_the_environment(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "first-secret\n")
    monkeypatch.setenv("OPENROUTER_API_KEY", "second-secret")
    monkeypatch.setenv("OPENROUTER_BASE_URL", "nowhere")
    assert configured_keys() == ("first-secret", "second-secret")
    status = {entry.provider: entry for entry in provider_status()}
    assert [name for name in status if status[name].usable and name != "local"] == ["anthropic", "ollama"]
    assert "OPENAI_API_KEY" in status["openai"].detail
    assert "OPENROUTER_BASE_URL" in status["openrouter"].detail
    assert "secret" not in repr(status)


def test_resolving_a_model_imports_no_heavy_library():
    code = (
        "import sys; from stepwell.models import resolve_model; resolve_model('openai:x');"
        "print({'httpx', 'genai_prices', 'torch'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
