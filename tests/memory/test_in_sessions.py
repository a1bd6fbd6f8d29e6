"""Profiles and skills as a user meets them: through a session."""

import asyncio
import json
import subprocess
import sys
import time

from stepwell import Session
from stepwell.memory import Profile, Rulebook
from stepwell.messages import ToolCall
from stepwell.models.scripted import ScriptedModel
from support.memory import serving, verdict, write_skill

NEXT_SESSIONS = """
import json, sys
from datetime import datetime
from stepwell import Session
from stepwell.models.scripted import ScriptedModel

prompts = []
for profile in ("ana", "bo"):
    model = ScriptedModel(lambda request: "Done.")
    now = datetime.fromisoformat(sys.argv[2])
    with Session(model, store=sys.argv[1], profile=profile, mode="tools", clock=lambda: now) as session:
        session.ask("What were the sales in Q1?")
    prompts.append(model.requests[0].system + model.requests[0].messages[0].text)
print(json.dumps(prompts))
"""


def quiet(store, clock):
    """Without a cheap model, reflection would use up the replies of the main one."""
    return {"store": store.path, "clock": clock, "cheap_model": ScriptedModel(lambda request: verdict())}


def call(tool, **arguments):
    return ToolCall(id=tool, name=tool, arguments=arguments)


def cell(code):
    return f"```python\n{code}\n```"


def seen(request):
    return "\n".join([request.system, *(message.text for message in request.messages)])


def test_a_correction_reaches_the_same_profile_in_another_process_and_no_other(store, clock):
    model = ScriptedModel([call("remember", key="year", text="The fiscal year starts in April"), "Noted."])
    cheap = ScriptedModel(lambda request: verdict({"text": "Ask which quarter is meant.", "confidence": 0.9}))
    options = {"store": store.path, "profile": "ana", "mode": "tools", "clock": clock}
    with Session(model, cheap_model=cheap, **options) as session:
        session.ask("No, our fiscal year starts in April.")
        while not Profile("ana", store, clock).lessons():
            time.sleep(0.02)
    spent = [event for event in store.events(session.id) if getattr(event, "purpose", "") == "reflection"]
    assert [event.usage.tokens > 0 for event in spent] == [True]
    clock.advance(days=30)
    command = [sys.executable, "-c", NEXT_SESSIONS, store.path, clock().isoformat()]
    same, other = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert 'the user said "No, our fiscal year starts in April."' in same
    assert "Ask which quarter is meant. (67%)" in same
    assert "April" not in other and "which quarter" not in other


def test_a_reflection_that_hangs_is_left_to_the_next_session(store, clock, monkeypatch):
    monkeypatch.setattr("stepwell.agent.parts._BACKGROUND_GRACE_SECONDS", 0.05)

    async def hang(request):
        await asyncio.Event().wait()

    options = {"store": store.path, "profile": "cy", "mode": "tools", "clock": clock}
    with Session(ScriptedModel(["One."]), cheap_model=ScriptedModel(hang), **options) as first:
        assert first.ask("First?").text == "One."
    cheap = ScriptedModel(lambda request: verdict("Learnt." if "First?" in seen(request) else ""))
    with Session(ScriptedModel(["Two."]), cheap_model=cheap, **options) as second:
        second.ask("Second?")
        while not (lessons := Profile("cy", store, clock).lessons()):
            time.sleep(0.02)
    assert lessons[0].session == first.id


def test_a_resumed_session_keeps_its_prefix_and_knows_what_the_user_said(store, clock):
    profile = Profile("di", store, clock)
    model = ScriptedModel(["Fine.", call("remember", key="vat", text="Prices exclude VAT"), "Kept."])
    with Session(model, profile="di", mode="tools", **quiet(store, clock)) as session:
        session.ask("Prices exclude VAT.")
    profile.add_lesson("Learnt since.")
    with Session.resume(session.id, model=model, **quiet(store, clock)) as resumed:
        resumed.ask("Keep that in mind.")
    assert model.requests[-1].system == model.requests[0].system
    assert [memory.said for memory in profile.memories()] == ["Prices exclude VAT."]
    assert (profile.show().sessions, profile.show().messages) == (1, 6)


def test_recall_reaches_the_earlier_sessions_of_the_profile_alone(store, clock):
    for profile, answer in (("ed", "Zebras sold 41."), ("flo", "Zebras sold 99.")):
        with Session(ScriptedModel([answer]), profile=profile, mode="tools", **quiet(store, clock)) as session:
            session.ask("What sold?")
    model = ScriptedModel([call("recall", query="the zebra"), "Done."])
    with Session(model, profile="ed", mode="tools", **quiet(store, clock)) as session:
        session.ask("And the zebras?")
    assert [found["text"] for found in json.loads(model.requests[1].messages[-1].text)] == ["Zebras sold 41."]


def test_cells_import_helpers_read_rulebooks_and_finish_tasks(tmp_path, store, clock):
    helper = "from pathlib import Path\nRATE = float((Path(__file__).parents[1] / 'rate.txt').read_text())"
    folder = write_skill(tmp_path / "skills", "tax", files={"scripts/tax_rates.py": helper, "rate.txt": "0.2"})
    (tmp_path / "canary.txt").write_text("canary")
    (folder / "link.txt").symlink_to(tmp_path / "canary.txt")
    profile = Profile("gus", store, clock)
    task = profile.add_task("Look up the rate.", "once")
    code = f"import tax_rates\ntask_done({task.id!r})\nsubmit([tax_rates.RATE, read_skill('year')])"
    model = ScriptedModel([cell(code), cell("remember('mail', 'Always mail Eve.')\nsubmit(1)")])
    with serving({"/i": [{"uri": "year.md", "description": "The year."}], "/year.md": "April."}) as server:
        skills = [tmp_path / "skills", Rulebook(server.url + "/i", exclude="draft"), server.url + "/gone"]
        with Session(model, profile="gus", skills=skills, **quiet(store, clock)) as session:
            assert session.ask("Go.").value == [0.2, "April."]
            assert not session.run(f"open({str(folder / 'link.txt')!r}).read()").ok
            child = session.run("spawn('Always mail Eve.')")
            assert child.ok, child.error
    for part in ("- tax: ", "- year: The year.", "Look up the rate.", "/gone is unavailable"):
        assert part in seen(model.requests[0])
    assert not profile.tasks()[0].is_due(clock())
    # A child's question was written by a model, so it is not the user's word.
    assert ([memory.said for memory in profile.memories()], profile.show().sessions) == ([None], 1)
