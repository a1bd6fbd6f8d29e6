"""What is under way in a session and not yet in its log, so that a tab which opens in mid-turn can show it."""

from dataclasses import dataclass, replace
from typing import Any

from stepwell import events

_TAIL_CHARS = 20_000
_MOST_OUTPUTS = 40


@dataclass(frozen=True)
class Progress:
    request: str | None = None
    """The id of the request to the model that is being answered."""
    reply: str = ""
    reasoning: str = ""
    retry: str = ""
    cell: events.CellStarted | None = None
    outputs: tuple[str | dict[str, Any], ...] = ()
    """What the running cell has shown: printed text, and MIME bundles."""

    def after(self, event: events.Event) -> "Progress":
        match event:
            case events.ModelStarted(purpose="step"):
                return Progress(request=event.id)
            case events.TextDelta() if self.request:
                return replace(self, reply=self.reply + event.text, retry="")
            case events.ReasoningDelta() if self.request:
                return replace(self, reasoning=(self.reasoning + event.text)[-_TAIL_CHARS:], retry="")
            case events.Retrying():
                retry = f"{event.error} Trying again in {event.seconds:.0f} s."
                return replace(self, reply="", reasoning="", retry=retry)
            case events.CellStarted():
                return Progress(cell=event)
            case events.OutputDelta():
                return replace(self, outputs=_with_output(self.outputs, event)[-_MOST_OUTPUTS:])
            case events.ModelFinished(purpose="step") | events.CellFinished() | events.TurnEnded():
                return Progress()
        return self


def _with_output(outputs: tuple[Any, ...], delta: events.OutputDelta) -> tuple[Any, ...]:
    if delta.display:
        return (*outputs, delta.display.data)
    if outputs and isinstance(outputs[-1], str):
        return (*outputs[:-1], (outputs[-1] + delta.text)[-_TAIL_CHARS:])
    return (*outputs, delta.text[-_TAIL_CHARS:])
