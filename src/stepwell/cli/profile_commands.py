"""`profile` and `memory`."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from stepwell import ConfigError, NotFound, Profile
from stepwell.cli import session_flags
from stepwell.cli.listing import print_json, show_listing
from stepwell.display.plain_text import counted
from stepwell.display.screen import stdout

_profile_flag = click.option("--profile", "-p", "name", metavar="NAME", help="By default, the one in the settings.")


def _profile(name: str | None, store: str | None, *, create: bool = False) -> Profile:
    chosen = session_flags.settings_for({"profile": name, "store": store})
    names = Profile.names(chosen.store)
    known = f"The store has: {', '.join(names)}." if names else "Make one with `stepwell profile add NAME`."
    if chosen.profile is None:
        raise ConfigError(f"Name a profile, or set STEPWELL_PROFILE. {known}")
    if chosen.profile not in names and not create:
        raise NotFound(f"There is no profile {chosen.profile!r}. {known}")
    return Profile(chosen.profile, chosen.store)


# Profiles


@click.group()
def profile() -> None:
    """A profile is a lasting identity, with instructions, lessons, standing tasks and memories."""


@profile.command("list")
@session_flags.listing_flags
def list_profiles(as_json: bool, store: str | None) -> None:
    """List the profiles."""
    opened = session_flags.store_at(store)
    found = [Profile(name, opened).show() for name in Profile.names(opened)]
    show_listing(found, ("name", "sessions", "messages", "score"), as_json, "profiles")


@profile.command("show")
@click.argument("name", required=False)
@session_flags.listing_flags
def show_profile(name: str | None, as_json: bool, store: str | None) -> None:
    """Show all that a profile holds."""
    found, screen = _profile(name, store), stdout()
    info = found.show()
    parts: dict[str, tuple[Sequence[Any], Sequence[str]]] = {
        "lessons": (found.lessons(), ("id", "confidence", "session", "text")),
        "tasks": (found.tasks(), ("id", "every", "done", "text")),
        "memories": (found.memories(), ("key", "confidence", "text")),
    }
    if as_json:
        print_json(dict(info) | {title: items for title, (items, _) in parts.items()})
        return
    counts = f"{counted(info.sessions, 'session')} · {counted(info.messages, 'message')} · score {info.score:.2f}"
    screen.line(f"{info.name} · {counts}", "bold")
    if info.instructions:
        screen.line("\nInstructions", "bold")
        screen.line(info.instructions)
    for title, (items, fields) in parts.items():
        if items:
            screen.line(f"\n{title.capitalize()}", "bold")
            show_listing(items, fields, False, title)


@profile.command("add")
@click.argument("name")
@click.option("--instructions", metavar="TEXT", help="Replace its instructions; `-` reads them from stdin.")
@click.option("--lesson", "lessons", multiple=True, metavar="TEXT", help="Add a lesson.")
@click.option("--task", "tasks", multiple=True, metavar="TEXT", help="Add a standing task.")
@click.option("--every", type=click.Choice(["session", "once", "hourly", "daily"]), help="When the task is due.")
@session_flags.store_flag
def add_to_profile(
    name: str, instructions: str | None, lessons: Sequence[str], tasks: Sequence[str], every: Any, store: str | None
) -> None:
    """Make a profile, or add to one."""
    if every and not tasks:
        raise click.UsageError("--every says when a --task is due, and there is none.")
    found, screen = _profile(name, store, create=True), stdout()
    if instructions is not None:
        found.set_instructions(sys.stdin.read() if instructions == "-" else instructions)
    for text in lessons:
        found.add_lesson(text)
    for text in tasks:
        screen.line(f"Added the task {found.add_task(text, every or 'session').id}.")
    try:
        found.show()
    except NotFound:
        found.set_instructions("")
    screen.line(f"Saved the profile {name}. Use it with --profile {name}.")


@profile.command("remove")
@click.argument("name")
@click.option("--instructions", is_flag=True, help="Remove only its instructions.")
@click.option("--lesson", "lessons", multiple=True, metavar="ID", help="Remove only this lesson.")
@click.option("--task", "tasks", multiple=True, metavar="ID", help="Remove only this task.")
@session_flags.store_flag
def remove_from_profile(
    name: str, instructions: bool, lessons: Sequence[str], tasks: Sequence[str], store: str | None
) -> None:
    """Remove a profile with all that it knows, or a part of it. Its sessions stay."""
    found, screen = _profile(name, store), stdout()
    if not (instructions or lessons or tasks):
        found.delete()
        screen.line(f"Removed the profile {name}.")
    if instructions:
        found.set_instructions("")
        screen.line("Removed the instructions.")
    for lesson in lessons:
        found.remove_lesson(lesson)
        screen.line(f"Removed the lesson {lesson}.")
    for task in tasks:
        found.remove_task(task)
        screen.line(f"Removed the task {task}.")


# Memories


@click.group()
def memory() -> None:
    """The facts that a profile remembers."""


@memory.command("list")
@click.argument("query", required=False)
@_profile_flag
@session_flags.listing_flags
def list_memories(query: str | None, name: str | None, as_json: bool, store: str | None) -> None:
    """List the memories, or those that match QUERY."""
    noun = "memories" if query is None else "such memories"
    show_listing(_profile(name, store).memories(query), ("key", "confidence", "text"), as_json, noun)


@memory.command("show")
@click.argument("key")
@_profile_flag
@session_flags.listing_flags
def show_memory(key: str, name: str | None, as_json: bool, store: str | None) -> None:
    """Show a memory, and where it came from."""
    found = next((each for each in _profile(name, store).memories() if each.key == key), None)
    if found is None:
        raise NotFound(f"There is no memory {key!r}; `stepwell memory list` has the keys.")
    if as_json:
        print_json(found)
    else:
        facts = dict(found) | {"confidence": f"{found.confidence:.2f}", "time": f"{found.time.astimezone():%c}"}
        stdout().table(("", ""), [fact for fact in facts.items() if fact[1]], wrap=True)


@memory.command("add")
@click.argument("key")
@click.argument("text")
@_profile_flag
@session_flags.store_flag
def add_memory(key: str, text: str, name: str | None, store: str | None) -> None:
    """State a fact. It never fades."""
    found = _profile(name, store, create=True)
    stdout().line(f"{found.name} remembers {found.remember(key, text).key}.")


@memory.command("remove")
@click.argument("key")
@_profile_flag
@session_flags.store_flag
def remove_memory(key: str, name: str | None, store: str | None) -> None:
    """Forget a memory."""
    _profile(name, store).forget(key)
    stdout().line(f"Forgot {key}.")
