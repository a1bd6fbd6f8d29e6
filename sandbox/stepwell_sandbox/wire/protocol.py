"""Every message between the host and a worker. The host validates what it receives against these annotations.

To add a request, define it and its reply here, give it a case in `RequestServer.answer`, and call `Interpreter.ask`.
"""

import dataclasses
from typing import Any, ClassVar, Generic, TypeVar, dataclass_transform, get_args

from stepwell_sandbox.wire.long_lists import Edits

Fields = dict[str, Any]
"""A record of `stepwell.schema` in its JSON form. The host validates it with that class."""
KINDS: dict[str, type["WireMessage"]] = {}


@dataclass_transform()
@dataclasses.dataclass(init=False, eq=False, repr=False, kw_only=True)
class WireMessage:
    """Subclasses are dataclasses, sent as a frame's header. `id` pairs a worker's question with its answer."""

    id: int = 0
    payload = bytearray()  # The receiver sets it. Without an annotation, it is no field.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Generating a docstring and methods for each class would slow every start.
        cls.__doc__ = cls.__doc__ or cls.__name__
        KINDS[cls.__name__] = dataclasses.dataclass(cls, init=False, eq=False, repr=False)

    def __init__(self, *values: Any, **named: Any) -> None:
        vars(self).update(zip(self.__match_args__, values, strict=False), **named)

    def header(self) -> Fields:
        return {"kind": type(self).__name__, **vars(self)}


ReplyT = TypeVar("ReplyT", bound=WireMessage)


class WireRequest(WireMessage, Generic[ReplyT]):
    __orig_bases__: ClassVar[tuple[Any, ...]]

    def reply_type(self) -> type[ReplyT]:
        return get_args(self.__orig_bases__[0])[0]  # type: ignore[no-any-return]


class Acknowledged(WireMessage):
    """The reply that carries nothing, or only a payload."""


class FailureReply(WireMessage):
    """Takes the place of the reply to a request that failed and changed nothing."""

    reason: str


# The host's requests, each after its reply


class StartReply(WireMessage):
    confinement: dict[str, str]


class StartRequest(WireRequest[StartReply]):
    backend: str
    read: list[str]
    write: list[str]
    canary: str
    workspace: str
    libraries: list[str]
    bytecode: str
    limits: Fields
    sandbox: Fields
    seed: int
    checking: bool


class PingRequest(WireRequest[Acknowledged]):
    """Checks that the worker is alive."""


class ConfigureRequest(WireRequest[Acknowledged]):
    readonly: list[str]
    inputs: dict[str, str]
    functions: dict[str, str]
    describe_variables: bool


class CommitReply(WireMessage):
    commit: Fields
    notices: list[str]
    edits: dict[str, tuple[int, Edits]] | None = None
    """For each entry that comes without its long lists: the checksum of those that it replaces, and their edits."""


class AssignRequest(WireRequest[CommitReply]):
    step: str
    values: dict[str, Fields]
    removed: list[str]


class SalvageRequest(WireRequest[CommitReply]):
    """Asks to commit those variables in `entries` that load, though their entry as a whole does not."""

    step: str
    entries: dict[str, Fields]


class RestoreReply(WireMessage):
    missing: dict[str, list[str]]
    """The variables that cannot be pickled and are not alive, with the steps that they came from."""
    failed: dict[str, str]
    """The entries that did not load, with the reason."""
    notices: list[str]


class RestoreRequest(WireRequest[RestoreReply]):
    delta: dict[str, Fields | None]
    keep_live: bool


class UndoReply(RestoreReply):
    names: list[str]
    refusal: Fields | None = None
    """Why a cell that ran to its end could not commit."""


class RunReply(WireMessage):
    result: CommitReply | UndoReply
    restart: bool = False


class RunRequest(WireRequest[RunReply]):
    step: str
    code: str
    keep_on_error: bool
    last_value_step: str | None
    """The step whose value `_` stands for. `None` means the worker's latest, if it has restored nothing since."""


class CompareReply(WireMessage):
    differing: list[str]


class CompareRequest(WireRequest[CompareReply]):
    entries: dict[str, Fields]


class GetRequest(WireRequest[Acknowledged]):
    """The payload of the reply is the variable's value."""

    name: str


class ExamineRequest(WireRequest[Acknowledged]):
    """The payloads of the request and of its reply are those of `browse.examine`."""

    name: str


class CompleteReply(WireMessage):
    start: int
    matches: list[str]
    types: list[str]


class CompleteRequest(WireRequest[CompleteReply]):
    before_cursor: str


class InspectReply(WireMessage):
    text: str


class InspectRequest(WireRequest[InspectReply]):
    code: str
    cursor: int


# What a worker sends while it serves a request


class SignalsAccepted(WireMessage):
    """The worker is alive, and from now on a signal interrupts its cell."""


class Uncompiled(WireMessage):
    paths: list[str]


class PutChunk(WireMessage):
    """The payload is a chunk to store."""


class KeysReply(WireMessage):
    keys: list[str]


class KeysRequest(WireRequest[KeysReply]):
    """Asks for the keys of the last `count` chunks."""

    count: int


class ChunkData(WireMessage):
    """The payload belongs at this offset of what a `ReadRequest` asked for."""

    at: int


class ReadRequest(WireRequest[Acknowledged]):
    keys: list[str]
    size: int


class LinkReply(WireMessage):
    folder: str | None


class LinkRequest(WireRequest[LinkReply]):
    """Asks for a read-only folder that holds these chunks as files, in place of those asked for before."""

    keys: list[str]


class CallReply(WireMessage):
    """The payload is the result, unless the call raises (type, message) or stops the cell (True commits it)."""

    raises: tuple[str, str] | None = None
    stop: bool | None = None


class CallRequest(WireRequest[CallReply]):
    name: str


class FontsReply(WireMessage):
    file_name: str


class FontsRequest(WireRequest[FontsReply]):
    """Asks for matplotlib's list of fonts."""


class ShowRequest(WireRequest[Acknowledged]):
    """A MIME bundle, with its PNG or JPEG form as the payload. Waiting for the reply keeps it in order with prints."""

    data: Fields
    metadata: Fields
    table: Fields | None
    result: bool
    """Whether it is the value of the cell's last expression."""


class CodeEnded(WireMessage):
    """The cell's code has ended, and its commit or undo begins."""

    value: str | None = None
    table: Fields | None = None
    error: Fields | None = None
    notices: tuple[str, ...] = ()
    submitted: Fields | None = None
    warnings: tuple[Fields, ...] = ()
