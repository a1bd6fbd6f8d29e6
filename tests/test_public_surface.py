import inspect
from pathlib import Path

import pytest

from stepwell import AsyncSession, ConfigError, ScriptedModel, Session
from stepwell.models import remote
from support.surface import surface


def test_every_released_name_parameter_command_and_flag_is_still_there():
    released = (Path(__file__).parent / "fixtures" / "public-surface.txt").read_text().splitlines()
    assert len(released) > 1000
    assert sorted(set(released) - set(surface())) == []


def test_the_documented_loggers_are_used(new_session, tmp_path, caplog):
    notes = tmp_path / "notes.txt"
    notes.write_text("one")
    s = new_session(files=notes)
    s.close()
    notes.write_text("another")
    new_session(resume=s.id)
    assert [record.name for record in caplog.records if "has changed" in record.message] == ["stepwell"]
    assert remote.logger.name.startswith("stepwell.models.")


@pytest.mark.parametrize("kind", [Session, AsyncSession])
def test_help_shows_every_argument(kind):
    new, resumed = (inspect.signature(one).parameters for one in (kind, kind.resume))
    assert {"model", "data", "limits", "clock"} <= new.keys() == resumed.keys() - {"id"}
    assert {"model", "limits", "tools"} <= inspect.signature(kind.configure).parameters.keys()


def test_a_subscriber_hears_cells_and_turns_until_it_unsubscribes(new_session):
    s = new_session(["```python\nsubmit(1)\n```"])
    events = []
    unsubscribe = s.subscribe(events.append)
    s.run("print('one')")
    started = next(event for event in events if event.kind == "cell_started")
    printed = [event for event in events if event.kind == "output_delta"]
    assert ("".join(event.text for event in printed), {event.cell for event in printed}) == ("one\n", {started.id})
    s.ask("One?")
    assert events[-1].kind == "turn_ended"
    unsubscribe()
    unsubscribe()
    s.run("2")
    assert events[-1].kind == "turn_ended"

    async def awaited(event):
        pass

    with pytest.raises(ConfigError, match="plain functions"):
        s.subscribe(awaited)


async def test_an_async_session_takes_subscribers_before_it_opens():
    s, events = AsyncSession(ScriptedModel([])), []
    s.subscribe(events.append)
    async with s:
        await s.run("1")
    assert events[-1].kind == "cell_finished"


def test_the_observation_is_what_the_model_is_shown(new_session):
    code = "x = 1\nprint('a line\\n' * 9999)"
    s = new_session([f"```python\n{code}\n```", "Done."])
    [theirs] = s.ask("Print.").cells
    assert theirs.observation == s.model.requests[1].messages[-1].text
    ours = s.run(code + "\n1 / 0")
    assert len(ours.observation) < 9000 < len(ours.stdout)
    assert "ZeroDivisionError" in ours.observation
