"""One loaded model, answering one request at a time. Everything here blocks."""

from collections.abc import Callable

from stepwell.errors import ConfigError, ModelError
from stepwell.events import ModelDelta, ReasoningDelta, TextDelta
from stepwell.messages import Message, Usage
from stepwell.models.base import Reply, Request
from stepwell.models.local.chat_template import ChatTemplate, split_reply
from stepwell.models.local.decoder import TokenDecoder
from stepwell.models.local.engine import Engine

_MAX_TOKENS = 1024
_MAX_TOKENS_THINKING = 4096


class LoadedModel:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._chat = ChatTemplate(engine)
        self._decoder = TokenDecoder(engine)

    def reply(self, request: Request, emit: Callable[[ModelDelta], None], cancelled: Callable[[], bool]) -> Reply:
        think = request.settings.reasoning_effort not in (None, "none")
        if think and not self._chat.can_think:
            raise ConfigError("This model has no thinking mode to switch on; leave out reasoning_effort.")
        prompt = self._chat.tokens(request.system, request.messages, think=think)
        if len(prompt) >= self.engine.window:
            raise ModelError(
                f"The prompt has {len(prompt)} tokens and the window holds {self.engine.window}; "
                "shorten it, or raise STEPWELL_LOCAL_WINDOW if the model allows more.",
                "overflow",
            )
        limit = request.settings.max_tokens or (_MAX_TOKENS_THINKING if think else _MAX_TOKENS)
        # Some templates open the reasoning themselves.
        opening = "<think>" if self.engine.decode(prompt[-4:]).rstrip().endswith("<think>") else ""
        draft = _Draft(self.engine, opening, request.settings.stop or (), emit)
        try:
            cached = self._decoder.reuse(prompt)
            for token in self._decoder.generate(prompt, request.settings, cancelled):
                draft.add(token)
                draft.ended |= bool(request.is_whole and request.is_whole(draft.text))
                if draft.ended or draft.count >= limit:
                    break
        except Exception:
            self._decoder.forget()
            raise
        draft.publish(final=True)
        usage = Usage(
            input_tokens=len(prompt),
            output_tokens=draft.count,
            cache_read_tokens=cached,
            reasoning_tokens=draft.reasoning_count,
            cost=0,
            requests=1,
        )
        return Reply(Message(role="assistant", text=draft.text), "end" if draft.ended else "length", usage)


class _Draft:
    """The reply so far. It emits each part as soon as that part is certain."""

    def __init__(
        self, engine: Engine, opening: str, stops: tuple[str, ...], emit: Callable[[ModelDelta], None]
    ) -> None:
        self._engine, self._opening, self._stops, self._emit = engine, opening, stops, emit
        self._tokens: list[int] = []
        self._reasoning = self.text = ""
        self.count = self.reasoning_count = 0
        self.ended = False

    def add(self, token: int) -> None:
        self.count += 1
        if token in self._engine.ends:
            self.ended = True
        else:
            self._tokens.append(token)
            self.publish(final=False)

    def publish(self, *, final: bool) -> None:
        raw = self._opening + self._engine.decode(self._tokens)
        reasoning, text, stopped = split_reply(raw, self._stops, final=final)
        if new := reasoning[len(self._reasoning) :]:
            self._emit(ReasoningDelta(text=new))
            self.reasoning_count = self.count
        if new := text[len(self.text) :]:
            self._emit(TextDelta(text=new))
        self._reasoning, self.text, self.ended = reasoning, text, self.ended or stopped
