"""Outputs, completion and interrupts as a session offers them."""

import asyncio
import threading

import pytest

from stepwell import AsyncSession, ConfigError
from stepwell.events import OutputDelta

SECRET = "sk-" + "a1B2" * 8
IMAGE = "display({'image/png': b'\\x89PNG\\r\\n\\x1a\\n'}, raw=True)"


def test_outputs_arrive_while_the_cell_runs_and_stay_in_the_log(new_session):
    events = []

    def images_so_far() -> int:
        """Counts the images that subscribers have got."""
        return sum("image/png" in event.display.data for event in events if getattr(event, "display", None))

    s = new_session(tools=[images_so_far])
    s.subscribe(events.append)
    cell = s.run(f"%%time\ndisplay({{'text/markdown': '*{SECRET}*'}}, raw=True)\n{IMAGE}\nimages_so_far()")
    assert [output.get("text/markdown") for output in cell.outputs] == ["*[masked]*", None, None]
    assert cell.outputs[2] == {"text/plain": "1"} and "*[masked]*" in cell.observation
    deltas = [event for event in events if isinstance(event, OutputDelta)]
    assert {delta.cell for delta in deltas} == {events[0].id} and SECRET not in repr(events[1:])
    assert tuple(delta.display.data for delta in deltas if delta.display) == cell.outputs[:2]
    assert s.run("_ + 1").value == "2"
    assert s.transcript().cells[events[0].id].outputs == cell.outputs
    assert s.replay().ok


async def test_completion_is_not_logged_and_never_gets_in_the_way():
    async with AsyncSession() as s:
        await s.run(f"keys = {{'{SECRET}': 1, 'sk-plain': 2}}; gen = (i for i in [1])")
        head = s.head
        found = await s.complete("é = keys['sk'] + 1", 12)
        assert (found.start, found.end, found.matches, found.types) == (10, 12, ("sk-plain",), ("key",))
        assert "number of items" in await s.inspect("len(keys)", 1) and s.head == head
        with pytest.raises(ConfigError, match="from 0 to 1"):
            await s.complete("k", 2)

        dropped = asyncio.create_task(s.complete("np.lin"))
        await asyncio.sleep(0.01)
        dropped.cancel()
        running = asyncio.create_task(s.run("next(gen)"))
        await asyncio.sleep(0)
        assert (await s.complete("ke")).matches == ()
        assert ((await running).value, s.notices) == ("1", [])


@pytest.mark.parametrize("has_begun", [False, True])
def test_an_interrupt_as_a_cell_is_handed_over_undoes_it(new_session, monkeypatch, has_begun):
    s, hand_over, began = new_session(), asyncio.run_coroutine_threadsafe, threading.Event()
    s.subscribe(lambda event: began.set())

    def interrupted(work, loop):
        monkeypatch.setattr(asyncio, "run_coroutine_threadsafe", hand_over)
        hand_over(work, loop)
        assert not has_begun or began.wait(20)
        raise KeyboardInterrupt

    monkeypatch.setattr(asyncio, "run_coroutine_threadsafe", interrupted)
    with pytest.raises(KeyboardInterrupt):
        s.run("import time; x = 1; time.sleep(5)")
    assert s.run("'x' in globals()").value == "False"


def test_a_submitted_frame_keeps_the_number_format_that_a_cell_chose(new_session):
    s, submit = new_session(), "submit(pd.DataFrame({'a': [1234.5]}))"
    assert s.run(submit).submitted is None
    assert s.run(f"pd.options.display.float_format = '{{:,.2f}}'.format; {submit}").submitted.rows[0][-1] == "1,234.50"
