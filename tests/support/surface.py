"""The public surface as lines of text. Run as a script at a release, it prints tests/fixtures/public-surface.txt."""

import dataclasses
import importlib
import inspect
import typing

import click
import pydantic

WITH_ALL = ("stepwell", "stepwell.hooks", "stepwell.models", "stepwell.export", "stepwell.bench")
WHOLE = ("stepwell.events", "stepwell.messages", "stepwell.errors", "stepwell.export.runtime")


def surface():
    from stepwell.cli.app import main

    lines = list(_command("stepwell", main))
    for name in (*WITH_ALL, *WHOLE):
        module = importlib.import_module(name)
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == name]
        for key in getattr(module, "__all__", own):
            if not key.startswith("_"):
                lines += _member(f"{name}.{key}", getattr(module, key))
    return sorted(set(lines))


def _member(path, value):
    yield path
    if inspect.isclass(value):
        yield from _class(path, value)
    elif inspect.isroutine(value):
        yield from _parameters(path, value)


def _class(path, kind):
    if issubclass(kind, pydantic.BaseModel):
        yield from (f"{path}.{name}" for name in kind.model_fields)
        yield from (f"{path}({name}=)" for name, field in kind.model_fields.items() if not field.is_required())
    elif inspect.isfunction(kind.__init__):
        yield from _parameters(path, kind.__init__)
    if dataclasses.is_dataclass(kind):
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(kind) if not field.name.startswith("_"))
    for base in kind.__mro__:
        for name in vars(base) if base.__module__.startswith("stepwell") else ():
            if not name.startswith(("_", "model_")):
                value = getattr(kind, name)
                yield from _member(f"{path}.{name}", value if callable(value) and inspect.isroutine(value) else None)


def _parameters(path, function):
    """One line for each way to pass a parameter. That of an optional one ends in `=`."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name not in ("self", "cls")]
    for position, one in enumerate(parameters):
        if one.name.startswith("_"):
            continue
        if typing.get_origin(one.annotation) is typing.Unpack:
            yield from (f"{path}({name}=)" for name in typing.get_args(one.annotation)[0].__annotations__)
        if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD):
            yield f"{path}({position}: {one.name})"
        if one.kind in (one.KEYWORD_ONLY, one.POSITIONAL_OR_KEYWORD):
            yield f"{path}({one.name})"
            if one.default is not one.empty:
                yield f"{path}({one.name}=)"


def _command(path, command):
    yield path
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    yield from (f"{path} <argument {position}>" for position in range(len(arguments)))
    for one in command.params:
        yield from (f"{path} {flag}" for flag in (*one.opts, *one.secondary_opts) if flag.startswith("-"))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _command(f"{path} {name}", command.get_command(context, name))


if __name__ == "__main__":
    print("\n".join(surface()))
