"""Variables that the host gives: read-only bindings, lazy ones, seeds and defaults."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from stepwell.cells.executor import CellExecutor, Scope
from stepwell.cells.names import check_names, used_by
from stepwell.cells.target_state import reserved_names
from stepwell.errors import ConfigError, InputError, StoreError, TransferError
from stepwell.log import Namespace
from stepwell.schema.state import Blob
from stepwell.util.aio import call_user


@dataclass(frozen=True)
class Lazy:
    """A binding whose value `load()` gives, sync or async, when a cell first uses it."""

    load: Callable[[], Any]
    description: str = ""
    """What the model is told in the place of its type and size."""


@dataclass(frozen=True)
class Batch:
    """Bindings that have been checked and stored, and can no longer fail one by one."""

    values: dict[str, Blob]
    lazy: dict[str, Lazy]


class Bindings:
    def __init__(self, executor: CellExecutor, loaders: dict[str, Lazy]) -> None:
        self._executor = executor
        self._loaders = loaders

    @property
    def _namespace(self) -> Namespace:
        return self._executor.journal.view.namespace

    def _check(self, values: Mapping[str, Any], bound: Iterable[str]) -> None:
        if not isinstance(values, Mapping):
            raise ConfigError(f"expected a dict of names and values, not {type(values).__name__}")
        check_names(values, reserved_names(self._executor.journal.view), set(bound))

    async def set(self, values: Mapping[str, Any]) -> None:
        self._check(values, self._namespace.bindings)
        if values:
            await self._executor.assign(await self._executor.store(values))

    async def set_defaults(self, values: Mapping[str, Any]) -> None:
        self._check(values, ())
        present = self._namespace.variables.keys() | self._namespace.bindings.keys()
        await self.set({name: value for name, value in values.items() if name not in present})

    def check(self, values: Mapping[str, Any], scope: Scope) -> None:
        """A new turn's bindings replace those of the turn before, so they clash only with the session's."""
        bindings = self._namespace.bindings
        self._check(values, (name for name in bindings if scope != "turn" or bindings[name] != "turn"))

    async def prepare(self, values: Mapping[str, Any], scope: Scope) -> Batch:
        self.check(values, scope)
        lazy = {name: value for name, value in values.items() if isinstance(value, Lazy)}
        ready = {name: value for name, value in values.items() if name not in lazy}
        return Batch(await self._executor.store(ready) if ready else {}, lazy)

    async def apply(self, batch: Batch, scope: Scope) -> None:
        if batch.values or batch.lazy:
            described = {name: lazy.description for name, lazy in batch.lazy.items()}
            await self._executor.assign(batch.values, scope, removed=batch.lazy, lazy=described)
            self._loaders.update(batch.lazy)

    async def bind(self, values: Mapping[str, Any]) -> None:
        await self.apply(await self.prepare(values, "session"), "session")

    async def bind_again(self, values: Mapping[str, Any]) -> None:
        """On a resume, the same arguments may be passed again: loaders are attached, and equal values ignored."""
        self._check(values, ())
        bound = {name: value for name, value in values.items() if name in self._namespace.bindings}
        self._loaders.update({name: value for name, value in bound.items() if isinstance(value, Lazy)})
        blobs = await self._executor.store({n: value for n, value in bound.items() if not isinstance(value, Lazy)})
        differing = [name for name, blob in blobs.items() if self._namespace.given.get(name) != blob]
        await self.bind({name: value for name, value in values.items() if name not in bound or name in differing})

    async def release_turn(self) -> None:
        if names := [name for name, scope in self._namespace.bindings.items() if scope == "turn"]:
            await self._executor.assign({}, removed=names)

    async def resolve_for(self, code: str) -> None:
        """Load the lazy bindings that `code` uses, in a step of their own that no failed cell undoes."""
        for name in used_by(code, list(self._namespace.lazy)):
            if name not in self._loaders:
                raise InputError(f"the lazy binding {name} has no loader; pass it in bindings= when resuming")
            try:
                values = await self._executor.store({name: await call_user(self._loaders[name].load)})
            except (StoreError, TransferError):
                raise
            except Exception as error:
                raise InputError(f"loading {name} failed: {type(error).__name__}: {error}") from error
            await self._executor.assign(values, cast(Scope, self._namespace.bindings[name]))
