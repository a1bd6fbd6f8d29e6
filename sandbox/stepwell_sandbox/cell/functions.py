"""The host's functions, as cells call them."""

import builtins
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from stepwell_sandbox.cell.continue_as import Frames
from stepwell_sandbox.cell.namespace import Fixture, Function
from stepwell_sandbox.cell.stopping import CellStopper
from stepwell_sandbox.channel import Channel
from stepwell_sandbox.wire.protocol import CallRequest
from stepwell_sandbox.wire.values import pack, unpack


class Calls:
    def __init__(self, channel: Channel, stopper: CellStopper, value_mb: int, on_submit: Callable[..., None]) -> None:
        self._on_submit = on_submit
        self._channel = channel
        self._stopper = stopper
        self._value_mb = value_mb
        self.frames = Frames(self.call, stopper.check)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        self._stopper.check()
        packed = pack((args, kwargs), plain=True)
        if len(packed) > self._value_mb << 20:
            limit = f"Limits(value_mb={self._value_mb})"
            raise ValueError(f"the arguments of {name}() take {len(packed):,} bytes, over {limit}; pass less")
        if name == "submit":
            self._on_submit(*args)
        with self._stopper.shielded():
            reply = self._channel.ask(CallRequest(name), packed)
            if reply.stop is not None:
                self._stopper.decide(reply.stop)
        self._stopper.check()
        if reply.raises:
            raise host_error(*reply.raises)
        return unpack(reply.payload)


class QueryError(Exception):
    """Stands in the place of a query that failed. It is false, so `if answer:` skips it."""

    def __bool__(self) -> bool:
        return False


def host_error(name: str, message: str) -> Exception:
    """The built-in exception of this name if it can carry a message, else one of a new class."""
    known = QueryError if name == "QueryError" else getattr(builtins, name, None)
    if isinstance(known, type) and issubclass(known, Exception):
        try:
            return known(message)
        except TypeError:
            pass
    return _error_class(name)(message)


@functools.cache
def _error_class(name: str) -> type[Exception]:
    def reduce(error: Exception) -> tuple[Any, ...]:
        return host_error, (name, str(error))

    return type(name, (Exception,), {"__module__": "builtins", "__reduce__": reduce})


class Item(dict[str, Any]):
    """A dict whose keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"this item has no {name!r}; it has {', '.join(map(str, self))}")
        return self[name]


class History(Fixture, Sequence[Any]):
    """Each item is fetched from the host when it is asked for."""

    def __init__(self, calls: Calls, doc: str) -> None:
        super().__init__("history", doc)
        self._fetch = functools.partial(calls.call, "history")

    def __len__(self) -> int:
        return int(self._fetch())

    def __getitem__(self, index: Any) -> Any:
        positions = range(len(self))
        if isinstance(index, slice):
            return [self._item(at) for at in positions[index]]
        if not -len(positions) <= operator.index(index) < len(positions):
            raise IndexError(f"history has {len(positions)} items, so there is no history[{index}]")
        return self._item(positions[index])

    def __iter__(self) -> Iterator[Any]:
        return map(self._item, range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return map(self._item, reversed(range(len(self))))

    def __repr__(self) -> str:
        # Summaries call this between cells, when the host answers no calls.
        return "<history: a read-only list; try len(history) or history[-1]>"

    def _item(self, at: int) -> Any:
        return _with_attributes(self._fetch(at))


def _with_attributes(value: Any, depth: int = 3) -> Any:
    if depth and type(value) is dict:
        return Item({key: _with_attributes(inner, depth - 1) for key, inner in value.items()})
    if depth and type(value) is list:
        return [_with_attributes(inner, depth - 1) for inner in value]
    return value


class _Queries:
    """The functions that take `output`: a type goes out as a schema, and the answer comes back typed."""

    def __init__(self, calls: Calls) -> None:
        self._call = calls.call

    def llm_query(self, prompt: str, output: Any = None) -> Any:
        schema, convert = _output(output)
        return convert(self._call("llm_query", prompt, output=schema))

    def llm_query_batch(self, prompts: Iterable[str], output: Any = None, concurrency: int | None = None) -> Any:
        if isinstance(prompts, str):
            raise TypeError("llm_query_batch takes a list of prompts; for one prompt, use llm_query")
        schema, convert = _output(output)
        replies = self._call("llm_query_batch", list(prompts), output=schema, concurrency=concurrency)
        answers = [_batch_answer(reply, convert) for reply in replies]
        if failed := [answer for answer in answers if isinstance(answer, QueryError)]:
            count = f"{len(failed)} of {len(answers)} queries failed"
            print(f"{count}; a QueryError stands in the place of each. The first: {failed[0]}", file=sys.stderr)
        return answers

    def spawn(
        self,
        task: str,
        variables: Mapping[str, Any] | None = None,
        *,
        tools: Iterable[Any] | None = None,
        output: Any = None,
        **more_variables: Any,
    ) -> Any:
        schema, convert = _output(output)
        if isinstance(tools, str) or callable(tools):
            tools = [tools]
        names = None if tools is None else [getattr(tool, "__name__", tool) for tool in tools]
        merged = {**(variables or {}), **more_variables}
        return convert(self._call("spawn", task, variables=merged, tools=names, output=schema))


def _output(output: Any) -> tuple[Any, Callable[[Any], Any]]:
    if output is None or isinstance(output, dict):
        return output, lambda value: value
    import pydantic

    try:
        adapter = pydantic.TypeAdapter(output)
        adapter.rebuild(_types_namespace=vars(sys.modules["__main__"]))
        return adapter.json_schema(), adapter.validate_python
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation):
        raise TypeError(
            f"output={output!r} has no JSON Schema; use a type such as int, list[str] or a dataclass"
        ) from None


def _batch_answer(reply: Mapping[str, Any], convert: Callable[[Any], Any]) -> Any:
    try:
        return QueryError(reply["error"]) if "error" in reply else convert(reply["value"])
    except ValueError as error:
        return QueryError(str(error))


def cell_functions(calls: Calls, docs: Mapping[str, str]) -> dict[str, Fixture]:
    queries = _Queries(calls)
    functions: dict[str, Fixture] = {}
    for name, doc in docs.items():
        if name == "history":
            functions[name] = History(calls, doc)
        elif name == "continue_as":
            functions[name] = Function(name, calls.frames.continue_as, doc)
        elif name in ("llm_query", "llm_query_batch", "spawn"):
            functions[name] = Function(name, getattr(queries, name), doc)
        else:
            functions[name] = Function(name, functools.partial(calls.call, name), doc or name)
    return functions
