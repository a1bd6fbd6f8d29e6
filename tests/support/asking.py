"""One request to a model, for the tests of providers."""

import pytest

from stepwell.errors import ModelError
from stepwell.messages import Message, ToolSpec
from stepwell.models import Request
from stepwell.schema.settings import ModelSettings

WEATHER = ToolSpec(
    name="weather",
    description="The weather in a city.",
    parameters={"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


def user(text, *images):
    return Message(role="user", text=text, images=images)


class Shown:
    """An `emit` that adds the deltas up."""

    def __init__(self):
        self.deltas = []
        self.text = ""
        self.reasoning = ""
        self.calls = {}

    async def __call__(self, delta):
        self.deltas.append(delta)
        if delta.kind == "text_delta":
            self.text += delta.text
        elif delta.kind == "reasoning_delta":
            self.reasoning += delta.text
        else:
            self.calls[delta.index] = (delta.name, self.calls.get(delta.index, ("", ""))[1] + delta.text)


async def ask(model, messages=None, *, tools=(), cache_key=None, **settings):
    shown = Shown()
    request = Request("Be brief.", messages or [user("Hello")], tools, ModelSettings(**settings), cache_key)
    return await model.generate(request, shown), shown


async def failure(model, messages=None, **options):
    """The error that asking must give."""
    with pytest.raises(ModelError) as caught:
        await ask(model, messages, **options)
    assert len(str(caught.value).splitlines()) == 1
    return caught.value


def results(message):
    return [Message(role="tool", call_id=c.id, name=c.name, text=f"got {c.arguments}") for c in message.calls]
