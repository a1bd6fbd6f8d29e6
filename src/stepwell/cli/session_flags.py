"""The flags that commands share, and the store and session that they lead to."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

import stepwell
from stepwell.cli import config
from stepwell.cli.approval_prompt import ApprovalPrompt
from stepwell.cli.config import Layer, Settings
from stepwell.cli.event_printer import EventPrinter, warnings_on
from stepwell.display.plain_text import one_line
from stepwell.display.screen import stderr
from stepwell.events import ModeName
from stepwell.models import resolve_model
from stepwell.sources import locked, with_password, without_password

F = TypeVar("F", bound=Callable[..., Any])
LATEST = "latest"
_LIMITS = ("steps", "tokens", "cost", "turn_seconds", "cell_seconds", "memory_mb")
_PLAIN = ("model", "cheap_model", "mode", "prompt", "attempts", "profile", "instructions", "store")
_FOLDER = click.Path(file_okay=False, path_type=Path)
_DATA_HELP = "Load a file, a folder, a quoted glob or a database URL as a variable. Repeatable."
_ROLES = ("model", "cheap_model", "recovery_model")


def _price(context: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    if text is not None and not re.fullmatch(r"\d*\.?\d+(, ?\d*\.?\d+){1,2}", text):
        raise click.BadParameter("write the prices of input, output and, if you like, cached input, as in 3,15,0.3.")
    return None if text is None else tuple(map(float, text.split(",")))


attempts_flag = click.option("--attempts", metavar="N", help="Try each question up to N times, and take the vote.")
session_argument = click.argument("session", default=LATEST)
model_flag = click.option(
    "--model", "-m", metavar="PROVIDER:NAME", help="The model; `stepwell doctor` lists providers."
)
at_flag = click.option("--at", metavar="CHECKPOINT", help="Take the path that ends here, not at the head.")
store_flag = click.option("--store", metavar="DIR", help="The store's folder.")
unconfined_flag = click.option("--unconfined", is_flag=True, help="Run cells with all of your rights.")
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
save_flag = click.option("--save", metavar="DIR", type=_FOLDER, help="Copy files and figures here.")
resume_flag = click.option(
    "--resume", "-r", is_flag=False, flag_value=LATEST, metavar="[ID]", help="Go on with this session, or the latest."
)
_SESSION_FLAGS = (
    click.option("--data", "-d", multiple=True, metavar="[NAME=]SOURCE", help=_DATA_HELP),
    click.option("--file", "-f", multiple=True, metavar="PATH", help="Let cells read a file or folder. Repeatable."),
    store_flag,
    model_flag,
    click.option("--cheap-model", metavar="PROVIDER:NAME", help="For sub-queries, summaries and titles."),
    click.option("--mode", type=click.Choice(get_args(ModeName)), help="How the model hands over code."),
    click.option(
        "--prompt", type=click.Choice(["auto", "lean", "full"]), help="The system prompt; lean suits small models."
    ),
    click.option("--instructions", metavar="TEXT", help="Add to the system prompt."),
    click.option("--profile", metavar="NAME", help="Remember and learn under this name."),
    click.option("--skills", multiple=True, metavar="DIR|URL", help="Offer skills or a rulebook. Repeatable."),
    click.option("--allow-import", multiple=True, metavar="MODULE", help="Let cells import it. Repeatable."),
    unconfined_flag,
    click.option("--steps", metavar="N", help="Limit the model's replies for one question."),
    click.option("--tokens", metavar="N", help="Limit the tokens for one question."),
    click.option("--cost", metavar="USD", help="Limit the cost of one question."),
    click.option("--price", metavar="IN,OUT", callback=_price, help="The model's USD for a million tokens in and out."),
    click.option("--turn-seconds", metavar="N", help="Limit the time for one question."),
    click.option("--cell-seconds", metavar="N", help="Limit the time for one cell."),
    click.option("--memory-mb", metavar="N", help="Limit the memory of cells."),
)


def session_flags(command: F) -> F:
    for flag in reversed(_SESSION_FLAGS):
        command = flag(command)
    return command


def listing_flags(command: F) -> F:
    return json_flag(store_flag(command))


def split_resume(argument: str | None, resume: str | None) -> tuple[str | None, str | None]:
    """In `--resume "And in May?"` the word after the flag is the command's argument, since it is no id."""
    if argument is None and resume is not None and not _is_id(str(resume)):
        return resume, LATEST
    return argument, resume


def session_and_file(arguments: Sequence[str], output: str | None) -> tuple[str, str | None]:
    """Parse the arguments `[SESSION] [FILE]`, of which either may be missing."""
    words = [*arguments, *filter(None, [output])]
    if len(words) > 2:
        raise click.UsageError("Give at most one session and one file.")
    if len(words) == 2:
        return words[0], words[1]
    return (words[0], None) if words and not output and _is_id(words[0]) else (LATEST, words[0] if words else None)


def _is_id(word: str) -> bool:
    return word == LATEST or bool(re.fullmatch("[0-9a-f]+", word))


def prefix_of(session: str | None) -> str | None:
    return None if session == LATEST else session


def handle(session: "stepwell.Session", flags: Mapping[str, Any]) -> str:
    """The arguments that name this session in another command."""
    return session.id[:8] + (f" --store {shlex.quote(flags['store'])}" if flags["store"] else "")


def settings_for(flags: Mapping[str, Any]) -> Settings:
    return config.load(_layer(flags), stderr().warn)


def attempts_for(flags: Mapping[str, Any]) -> int:
    return config.load(_layer(flags), lambda _: None).attempts


def store_at(folder: str | None) -> "stepwell.Store":
    return stepwell.open_store(settings_for({"store": folder}).store)


def _layer(flags: Mapping[str, Any]) -> Layer:
    layer = {name: flags[name] for name in _PLAIN if flags.get(name) is not None}
    if flags.get("skills"):
        layer["skills"] = flags["skills"]
    layer["limits"] = {name: flags[name] for name in _LIMITS if flags.get(name) is not None}
    layer["sandbox"] = sandbox_layer(flags.get("allow_import", ()), flags.get("unconfined", False))
    return config.checked(layer, lambda key: "--" + key.removeprefix("limits.").replace("_", "-"))


def sandbox_layer(imports: Sequence[str], unconfined: bool) -> Layer:
    return {"allow_imports": imports, **({"confinement": "unconfined"} if unconfined else {})}


def warn_if_unconfined(sandbox: stepwell.Sandbox, warn: Callable[[str], None]) -> None:
    if sandbox.confinement == "unconfined":
        warn("Cells are not confined: they can do whatever you can.")


def named_file(text: str) -> tuple[str | None, str]:
    """Split `NAME=FILE`, unless the whole text is the name of a file."""
    name, equals, path = text.partition("=")
    return (name, path) if equals and name.isidentifier() and not os.path.exists(text) else (None, text)


def session_arguments(flags: Mapping[str, Any], resume: str | None, warn: Callable[[str], None]) -> dict[str, Any]:
    """The arguments of `Session`, or with `resume` of `Session.resume`, from flags, environment and settings files."""
    chosen = config.load(_layer(flags), warn)
    arguments = _resuming(prefix_of(resume), _layer(flags), chosen) if resume else _starting(chosen)
    if price := flags.get("price"):
        logged = stepwell.Transcript(arguments["id"], store=chosen.store).options if resume else chosen
        limits, model = arguments.get("limits", logged.limits), resolve_model(arguments.get("model") or logged.model)
        arguments["limits"] = stepwell.Limits(
            **limits.model_dump(exclude_unset=True) | {"prices": dict(limits.prices) | {model.name: price}}
        )
    return arguments | {
        "store": chosen.store,
        "data": _data(flags["data"]) or None,
        "files": flags.get("file") or None,
        "tools": chosen.servers() or None,
        "approval": chosen.approval or None,
    }


def open_session(
    flags: Mapping[str, Any], resume: str | None, warn: Callable[[str], None], *, asks: bool = False, **more: Any
) -> "stepwell.Session":
    """Start or resume a session, with `more` arguments. With `asks`, check the model before anything starts."""
    arguments = session_arguments(flags, resume, warn) | more
    if asks and not resume:
        model = resolve_model(arguments["model"])
        model.check(arguments["settings"])
        arguments["model"] = model.name
    session = (stepwell.Session.resume if resume else stepwell.Session)(**arguments)
    _allow_imports(session, flags.get("allow_import", ()))
    warn_if_unconfined(session.options.sandbox, warn)
    return session


@contextlib.contextmanager
def opened(
    flags: Mapping[str, Any], resume: str | None, printer: EventPrinter, *, asks: bool = False
) -> Iterator["stepwell.Session"]:
    """Open a session that prints its events and asks for approval on the terminal."""
    screen = stderr() if printer.err.is_quiet else printer.err
    if resume and sys.stdin.isatty() and sys.stderr.isatty():
        flags = {**flags, "data": (*flags["data"], *_ask_for_passwords(resume, flags))}
    terminal = {"approve": ApprovalPrompt(printer).ask, "observers": [printer]}
    with warnings_on(screen), open_session(flags, resume, screen.warn, asks=asks, **terminal) as session:
        printer.on_pipe_closed = session.cancel
        yield session


def _ask_for_passwords(session: str, flags: Mapping[str, Any]) -> Iterator[str]:
    """The log holds no password. Yield the URL of each database that still needs one, with what the user types."""
    store = config.load(_layer(flags), lambda _: None).store
    given = {without_password(named_file(text)[1]) for text in flags["data"]}
    for url in locked(stepwell.Transcript(prefix_of(session), store=store).events):
        question = f"Password for {one_line(url)} (Enter skips it)"
        if url not in given and (typed := click.prompt(question, "", hide_input=True, show_default=False, err=True)):
            yield with_password(url, typed)


@contextlib.contextmanager
def reopened(session: str, store: str | None, unconfined: bool) -> Iterator["stepwell.Session"]:
    """Resume a session with the options that it had, and with no tools."""
    sandbox = "unconfined" if unconfined else None
    resume = stepwell.Session.resume
    with warnings_on(stderr()), resume(prefix_of(session), store=store_at(store), sandbox=sandbox) as resumed:
        yield resumed


def _data(given: Sequence[str]) -> list[str | dict[str, str]]:
    pairs = [named_file(text) for text in given]
    names = [name for name, _ in pairs if name]
    if twice := [name for name in names if names.count(name) > 1]:
        raise stepwell.ConfigError(f"--data names two files {twice[0]}; give each a name of its own, as NAME=SOURCE")
    # Named ones come first, so that a name made from a file's cannot take theirs.
    return [*({name: path} for name, path in pairs if name), *(path for name, path in pairs if not name)]


def _starting(chosen: Settings) -> dict[str, Any]:
    names = (*_ROLES, "mode", "prompt", "previews", "instructions", "profile", "skills", "limits", "sandbox")
    return {name: getattr(chosen, name) for name in names} | {"settings": chosen.model_settings}


def _resuming(prefix: str | None, flags: Layer, chosen: Settings) -> dict[str, Any]:
    """A session keeps its own options. Flags change them; other settings only name a model where it has none."""
    arguments = {name: value for name, value in flags.items() if name not in ("limits", "sandbox", "attempts")}
    arguments |= {"id": prefix, "sandbox": flags["sandbox"].get("confinement")}
    offered = {role: name for role in _ROLES if (name := getattr(chosen, role)) and role not in flags}
    if offered or flags["limits"]:
        logged = stepwell.Transcript(prefix, store=chosen.store)
        arguments |= {role: name for role, name in offered.items() if not getattr(logged.options, role)}
        arguments |= {"id": logged.id, "limits": logged.options.limits.model_copy(update=flags["limits"])}
    return arguments


def _allow_imports(session: "stepwell.Session", modules: Sequence[str]) -> None:
    """Add to the open session's sandbox, not to the logged one, which may come from someone else's store."""
    sandbox = session.options.sandbox
    if more := [module for module in modules if module not in sandbox.allow_imports]:
        session.configure(sandbox=sandbox.model_copy(update={"allow_imports": (*sandbox.allow_imports, *more)}))
