"""Writing scripts for the scripted model, and checking what it was sent."""

import itertools
import subprocess
import sys
import textwrap
import threading

from stepwell import Message, ToolCall
from stepwell.models import Reply

_ids = itertools.count()


def cell(*codes):
    return "\n".join(f"```python\n{textwrap.dedent(code).strip()}\n```" for code in codes)


def call(name, /, **arguments):
    return ToolCall(id=f"c{next(_ids)}", name=name, arguments=arguments)


def cut(text, **fields):
    return Reply(Message(role="assistant", text=text), stop="length", **fields)


def told(session):
    """The last message of the latest request."""
    return session.model.requests[-1].messages[-1].text


def prompt_of(request):
    return "\n".join([request.system, *(message.text for message in request.messages)])


def assert_append_only(requests):
    for before, after in itertools.pairwise(requests):
        assert (after.system, tuple(after.tools)) == (before.system, tuple(before.tools))
        assert tuple(after.messages[: len(before.messages)]) == tuple(before.messages)


def assert_every_call_answered(messages):
    expected = []
    for message in messages:
        if expected:
            assert (message.role, message.call_id) == ("tool", expected.pop(0))
        else:
            assert message.role != "tool"
            expected = [call.id for call in message.calls]
    assert not expected


def cancel_once_set(event, session):
    thread = threading.Thread(target=lambda: event.wait(30) and session.cancel(), daemon=True)
    thread.start()


def in_new_process(program, *arguments, check=True):
    command = [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0 or not check, done.stderr
    return done.stdout.strip()
