"""The one typed event union. Logged events form a tree; live ones only reach streams and observers."""

import secrets
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from stepwell.messages import Image, Message, ToolCall, ToolSpec, Usage
from stepwell.schema.record import Record
from stepwell.schema.settings import Limits, ModelSettings, OnError, Previews, PromptName, Sandbox
from stepwell.schema.settings import ModeName as ModeName
from stepwell.schema.state import Blob, Commit, Dependencies, Display, Output, Table

Status = Literal["finished", "paused", "limit", "stalled", "cancelled", "aborted"]
Purpose = Literal["step", "query", "summary", "title", "reflection", "vote"]
CallOutcome = Literal["ok", "error", "denied", "skipped", "cancelled", "unknown"]


def new_id() -> str:
    """A globally unique id. It is random throughout, so a short prefix tells ids apart."""
    return secrets.token_hex(12)


class Logged(Record):
    """An event in the log. The journal fills in `session`, `parent` and `seq`."""

    aside: ClassVar[bool] = False
    """Whether it is left out of every path: no event takes it as its parent."""

    kind: str
    id: str = Field(default_factory=new_id)
    session: str = ""
    parent: str | None = None
    seq: int = 0
    """Position among the events of its session. The last one tells where the head is."""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Options(Record):
    """All of a session's arguments that are neither callable nor secret."""

    model: str | None = None
    cheap_model: str | None = None
    recovery_model: str | None = None
    settings: ModelSettings = ModelSettings()
    instructions: str = ""
    mode: ModeName = "fenced"
    prompt: PromptName = "auto"
    previews: Previews = "values"
    on_error: OnError = "undo"
    limits: Limits = Limits()
    sandbox: Sandbox = Sandbox()
    profile: str | None = None
    skills: tuple[str, ...] | None = None
    approval: tuple[tuple[str, str], ...] = ()
    tools: tuple[ToolSpec, ...] = ()

    @property
    def has_cells(self) -> bool:
        """Whether the mode has an interpreter."""
        return self.mode != "tools"


class SessionStarted(Logged):
    """The first event of a session. For a fork, `parent` lies in another session."""

    kind: Literal["session_started"] = "session_started"
    options: Options
    store: str
    """The id of the store that it began in. Grants are not honoured in any other; a merge blanks it."""
    seed: int
    versions: dict[str, str] = Field(default_factory=dict)
    spawned_by: str | None = None
    """The session whose cell started this one."""
    labels: dict[str, str] = Field(default_factory=dict)


class OptionsChanged(Logged):
    kind: Literal["options_changed"] = "options_changed"
    options: Options
    store: str


class Rewound(Logged):
    """Moves the head from `left` to this event's parent."""

    aside: ClassVar[bool] = True
    kind: Literal["rewound"] = "rewound"
    left: str


class Titled(Logged):
    aside: ClassVar[bool] = True
    kind: Literal["titled"] = "titled"
    title: str


class Spent(Logged):
    """Spend that belongs to no turn, such as that of a title or a reflection."""

    aside: ClassVar[bool] = True
    kind: Literal["spent"] = "spent"
    model: str
    purpose: Purpose
    usage: Usage


class InputAdded(Logged):
    """A path that cells can read as `name`. A folder has no digest; a large file has no content."""

    kind: Literal["input_added"] = "input_added"
    name: str
    path: str
    size: int = 0
    mtime_ns: int = 0
    digest: str | None = None
    content: Blob | None = None
    variable: str | None = None
    """For a table, the variable that the next cell loads it into."""
    store: str = ""
    origin: Literal["path", "folder", "frame", "database"] = "path"
    """For a database, `path` is its URL without the password; for a frame, it is empty."""
    pattern: str = ""
    """The glob that chose a folder's files, relative to `path`."""
    had_password: bool = False


class Assigned(Logged):
    """The host changed variables. `values` are in the wire format."""

    kind: Literal["assigned"] = "assigned"
    values: dict[str, Blob] = Field(default_factory=dict)
    removed: tuple[str, ...] = ()
    lazy: dict[str, str] = Field(default_factory=dict)
    """Bindings that are declared but not yet resolved, with their descriptions."""
    scope: Literal["variable", "session", "turn"] = "variable"
    """`session` and `turn` make read-only bindings."""
    commit: Commit = Commit()


class CellStarted(Logged):
    kind: Literal["cell_started"] = "cell_started"
    code: str
    author: Literal["user", "model", "host"] = "user"
    call: str | None = None
    """The call that this cell answers."""
    on_error: OnError = "undo"
    step: str | None = None
    """For a cell that an edit or a replay carried over: the id by which snapshots know it."""
    ran_again: bool = False
    """Whether an edit or a replay ran it, rather than only applying what it had committed."""
    edited: bool = False
    """Whether the user replaced its code."""
    outdated: str = ""
    """For a cell that was carried over, why its code no longer fits the data."""


class Frame(Record):
    """What `continue_as` asked for. `bindings` maps each read-only name to the one that it had before."""

    task: str
    bindings: dict[str, str] = Field(default_factory=dict)


class CellFinished(Logged):
    """Closes the cell that the event `cell` started. Without a commit, the cell was undone."""

    kind: Literal["cell_finished"] = "cell_finished"
    cell: str
    output: Output = Output()
    commit: Commit | None = None
    undone: tuple[str, ...] = ()
    """The variables and files that went with an undone cell."""
    notices: tuple[str, ...] = ()
    notes: dict[str, str] = Field(default_factory=dict)
    answer: Blob | None = None
    """The value that the cell submitted, in the wire format."""
    frame: Frame | None = None
    suspended: bool = False
    """A pause or the end of the host undid the cell, and `proceed` runs it again."""
    seconds: float = 0
    dependencies: Dependencies | None = None


class PrefixSet(Logged):
    """The system prompt and tool list of all requests from here on."""

    kind: Literal["prefix_set"] = "prefix_set"
    system: str
    tools: tuple[ToolSpec, ...] = ()


class ContextReset(Logged):
    """The conversation that the model sees is now `messages`."""

    kind: Literal["context_reset"] = "context_reset"
    cause: Literal["compaction", "continue_as", "edit", "import", "repetition"]
    messages: tuple[Message, ...]
    handles: tuple[int | None, ...] = ()
    """For each message, where `history` has its whole text."""
    summary: str = ""


class Told(Logged):
    """The runtime or a hook added `text` to the conversation."""

    kind: Literal["told"] = "told"
    text: str
    cause: str


class Noticed(Logged):
    """Something that the person should know, and the model is told with the next message."""

    kind: Literal["noticed"] = "noticed"
    text: str
    lost: tuple[str, ...] = ()
    """Variables that could not be restored."""
    for_model: bool = True


class TurnStarted(Logged):
    """`prompt` is the question as asked; `text` is the message that the model got."""

    kind: Literal["turn_started"] = "turn_started"
    prompt: str
    text: str
    output_schema: dict[str, Any] | None = None
    attempts: int = 1


class AttemptStarted(Logged):
    """Begins the branch of one attempt at a question. They are numbered from 1."""

    kind: Literal["attempt_started"] = "attempt_started"
    number: int


class AttemptChosen(Logged):
    """Ends the vote of the turn that the event `turn` started. It follows the end of the chosen attempt."""

    kind: Literal["attempt_chosen"] = "attempt_chosen"
    turn: str
    number: int
    ends: tuple[str, ...]
    """The last event of each attempt that has a result."""
    agreement: float
    usage: Usage
    """What all attempts and the vote spent."""


class TurnResumed(Logged):
    kind: Literal["turn_resumed"] = "turn_resumed"


class TurnEnded(Logged):
    """A turn stopped. One that is `paused` or `failed` can go on."""

    kind: Literal["turn_ended"] = "turn_ended"
    status: Status | Literal["failed"]
    reason: str = ""
    text: str = ""
    answer: Blob | None = None
    stale: str = ""
    """For a turn that an edit or a replay carried over, why its answer no longer holds."""


class ModelStarted(Logged):
    kind: Literal["model_started"] = "model_started"
    model: str
    purpose: Purpose = "step"
    settings: ModelSettings | None = None
    """The settings of a step whose sampling was varied, in the place of the session's."""


class ModelFinished(Logged):
    """Closes the request that the event `request` started, with a reply or an error."""

    kind: Literal["model_finished"] = "model_finished"
    request: str
    model: str
    purpose: Purpose = "step"
    message: Message | None = None
    calls: tuple[ToolCall, ...] = ()
    """What the reply asks to run: its native calls, or its fenced cells."""
    stop: str = "end"
    usage: Usage = Usage()
    error: str | None = None
    key: str | None = None
    """For a sub-query, a digest of what was asked."""
    reused: bool = False
    """Carried over by an edit or a replay; no request was made."""


class CallDecided(Logged):
    """A call was approved or now waits. `key` is a digest of its tool and arguments."""

    kind: Literal["call_decided"] = "call_decided"
    call: ToolCall
    key: str
    cell: str | None = None
    decision: Literal["approve", "pause"]
    reason: str = ""


class CallStarted(Logged):
    """A tool is about to run. `cell` is set for a call made from inside a cell."""

    kind: Literal["call_started"] = "call_started"
    call: ToolCall
    key: str = ""
    cell: str | None = None


class CallFinished(Logged):
    """The result of a call, exactly as delivered: `text` to a model, `value` to a cell."""

    kind: Literal["call_finished"] = "call_finished"
    call: ToolCall
    key: str = ""
    cell: str | None = None
    outcome: CallOutcome = "ok"
    text: str = ""
    whole: str | None = None
    """The entire text, where `text` is clipped."""
    images: tuple[Image, ...] = ()
    value: Blob | None = None
    error_type: str | None = None
    digest: str = ""
    """Equal for equal results, so that the guard can tell a repetition."""
    reused: bool = False
    """Answered from the log; nothing ran."""
    children: tuple[str, ...] = ()
    """The sessions that this call spawned; `usage` is theirs."""
    usage: Usage | None = None
    seconds: float = 0


class TextDelta(Record):
    kind: Literal["text_delta"] = "text_delta"
    text: str


class ReasoningDelta(Record):
    kind: Literal["reasoning_delta"] = "reasoning_delta"
    text: str


class CallDelta(Record):
    """A piece of the arguments of the reply's call number `index`."""

    kind: Literal["call_delta"] = "call_delta"
    index: int
    name: str = ""
    text: str = ""


class OutputDelta(Record):
    kind: Literal["output_delta"] = "output_delta"
    stream: Literal["stdout", "stderr"]
    text: str
    table: Table | None = None
    """What `display` showed, where `text` is just its text form."""
    cell: str = ""
    """The id of the event that started the cell."""
    display: Display | None = None
    """The bundle that `display` showed, or a figure. `text` is then its text form, and empty for an image."""


class Retrying(Record):
    """A request failed and will be sent again. Its deltas so far are void."""

    kind: Literal["retrying"] = "retrying"
    error: str
    attempt: int
    seconds: float


LoggedEvent = Annotated[
    SessionStarted
    | OptionsChanged
    | Rewound
    | Titled
    | Spent
    | InputAdded
    | Assigned
    | CellStarted
    | CellFinished
    | PrefixSet
    | ContextReset
    | Told
    | Noticed
    | TurnStarted
    | AttemptStarted
    | AttemptChosen
    | TurnResumed
    | TurnEnded
    | ModelStarted
    | ModelFinished
    | CallDecided
    | CallStarted
    | CallFinished,
    Field(discriminator="kind"),
]
ModelDelta = TextDelta | ReasoningDelta | CallDelta
Event = LoggedEvent | ModelDelta | OutputDelta | Retrying
