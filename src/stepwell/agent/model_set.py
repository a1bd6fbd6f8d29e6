"""The models of a session, by role. Each is looked up when it is first needed, since cells need none."""

import contextlib
from collections.abc import Mapping

from stepwell.errors import ConfigError
from stepwell.events import Options
from stepwell.loop.requests import Roles
from stepwell.models import Model, resolve_model

ROLES = ("model", "cheap_model", "recovery_model")


class ModelSet:
    def __init__(self, options: Options, given: Mapping[str, str | Model]) -> None:
        self.most_chars: dict[str, int] = {}
        """For each model that has refused a request as too long, the size that requests stay under."""
        self._resolved: dict[str | None, Model] = {}
        self.choose(options, given)

    def choose(self, options: Options, given: Mapping[str, str | Model]) -> None:
        """`options` names the model of each role; `given` has those that the caller passed in this process."""
        self._options, self._given = options, given

    def roles(self) -> Roles:
        main = self._model("model")
        return Roles(
            main=main,
            cheap=self._model("cheap_model") if self._options.cheap_model else main,
            recovery=self._model("recovery_model") if self._options.recovery_model else None,
        )

    def _model(self, role: str) -> Model:
        name = getattr(self._options, role)
        if isinstance(model := self._given.get(role), Model):
            return model
        if name not in self._resolved:
            if name and ":" not in name and role not in self._given:
                raise ConfigError(f"this session used the model object {name!r}; pass {role}= again")
            self._resolved[name] = resolve_model(name)
        return self._resolved[name]

    async def aclose(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            for model in self._resolved.values():
                stack.push_async_callback(model.aclose)
