"""From a conversation to tokens through the model's chat template, and from generated text to a reply."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from stepwell.errors import ConfigError
from stepwell.messages import Message
from stepwell.models.local.engine import Engine

_IMAGE = "[An image is left out here: this model reads only text.]"
_SLOT = "\ue000{}\ue001"
_SLOTS = re.compile(_SLOT.format(r"(\d+)"))


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


class ChatTemplate:
    """A model's chat template. It sees a numbered slot for each text, so data cannot steer it or forge a turn."""

    def __init__(self, engine: Engine) -> None:
        if not engine.template:
            raise ConfigError("This model has no chat template; choose its instruction-tuned version.")
        self._engine = engine
        self.can_think = "enable_thinking" in engine.template
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        # `generation` only marks text for training. `with` is a block that does nothing.
        source = re.sub(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})", r"\1with\2", engine.template)
        names = {
            "raise_exception": _refuse,
            "strftime_now": datetime.now().strftime,  # fixed, or midnight would change every prefix
            "bos_token": engine.bos,
            "eos_token": engine.eos,
        }
        self._template = environment.from_string(source, names)
        controls = sorted(filter(None, engine.controls), key=len, reverse=True)
        self._controls = re.compile("(" + ("|".join(map(re.escape, controls)) or "(?!)") + ")")

    def tokens(self, system: str, messages: Sequence[Message], *, think: bool) -> list[int]:
        turns = [("system", system)] * bool(system) + [_turn(message) for message in messages]
        try:
            frame, texts = self._render(turns, think)
        except TemplateError:
            if not system:
                raise
            frame, texts = self._render([("user", system), *turns[1:]], think)  # it has no system role
        tokens = []
        for i, part in enumerate(self._controls.split(frame)):
            if i % 2:
                tokens.append(self._engine.controls[part])
            elif text := _SLOTS.sub(lambda slot: texts[int(slot[1])], part):
                tokens += self._engine.encode(text.encode(errors="replace").decode())  # lone surrogates
        return tokens

    def _render(self, turns: list[tuple[str, str]], think: bool) -> tuple[str, list[str]]:
        roles: list[str] = []
        texts: list[str] = []
        for role, text in turns:
            if roles[-1:] == [role]:  # many templates insist that roles alternate
                texts[-1] += "\n\n" + text
            else:
                roles.append(role)
                texts.append(text)
        slots = [{"role": role, "content": _SLOT.format(i)} for i, role in enumerate(roles)]
        frame = self._template.render(messages=slots, add_generation_prompt=True, enable_thinking=think)
        if len(set(_SLOTS.findall(frame))) < len(slots):
            raise TemplateError("its chat template leaves out a message")
        return frame, texts


def _turn(message: Message) -> tuple[str, str]:
    # Calls can be in a conversation that began with another model.
    calls = [f"Called {call.name} with {json.dumps(call.arguments)}" for call in message.calls]
    text = "\n".join(filter(None, [message.text, *calls, *[_IMAGE] * len(message.images)]))
    return "assistant" if message.role == "assistant" else "user", text


def split_reply(raw: str, stops: Sequence[str], *, final: bool) -> tuple[str, str, bool]:
    """The reasoning, the text, and whether a stop was met. Until `final`, what may change is held back."""
    if not final:
        raw = raw.rstrip("\ufffd")  # a character whose last bytes are still to come
    reasoning, text = "", raw.lstrip("\n")
    if not final and "<think>".startswith(text):
        return "", "", False
    if text.startswith("<think>"):
        reasoning, closed, text = text.removeprefix("<think>").partition("</think>")
        if not closed and not final:
            reasoning = _without_partial_mark(reasoning, ["</think>"])
        reasoning, text = reasoning.strip(), text.lstrip("\n")
    if found := [text.index(stop) for stop in stops if stop and stop in text]:
        return reasoning, text[: min(found)], True
    return reasoning, text if final else _without_partial_mark(text, stops), False


def _without_partial_mark(text: str, marks: Sequence[str]) -> str:
    """`text` without an ending that could grow into one of the marks."""
    held = (n for mark in marks for n in range(1, len(mark)) if text.endswith(mark[:n]))
    return text[: len(text) - max(held, default=0)]
