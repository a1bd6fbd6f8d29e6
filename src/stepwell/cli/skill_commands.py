"""`skills`."""

from collections.abc import Sequence

import click

from stepwell import Rulebook, Skills
from stepwell.cli import session_flags
from stepwell.cli.listing import show_listing
from stepwell.display.screen import stderr, stdout

_sources_flag = click.option("--skills", "sources", multiple=True, metavar="DIR|URL", help="Look here too.")


@click.group()
def skills() -> None:
    """Know-how that the model reads when it needs it: folders with a SKILL.md, and rulebooks at a URL."""


def _skills(sources: Sequence[str], store: str | None) -> Skills:
    chosen = session_flags.settings_for({"skills": sources, "store": store})
    return Skills(chosen.skills or (), chosen.store)


@skills.command("list")
@click.argument("query", required=False)
@_sources_flag
@session_flags.listing_flags
def list_skills(query: str | None, sources: Sequence[str], as_json: bool, store: str | None) -> None:
    """List the skills, or those that match QUERY."""
    known = _skills(sources, store)
    found = known.all() if query is None else known.search(query)
    show_listing(found, ("name", "scope", "description"), as_json, "such skills")
    for notice in known.notices:
        stderr().warn(notice)


@skills.command("show")
@click.argument("name")
@click.argument("file", required=False)
@_sources_flag
@session_flags.store_flag
def show_skill(name: str, file: str | None, sources: Sequence[str], store: str | None) -> None:
    """Show a skill, or one of its files, as the model would read it."""
    skill = _skills(sources, store).get(name)
    text = skill.read(file)
    stderr().note(skill.location)
    stdout().line(text)


@skills.command("add")
@click.argument("source", metavar="DIR|URL")
@click.option("--workspace", is_flag=True, help="Copy it to .stepwell/skills here, not into the store.")
@click.option("--include", multiple=True, metavar="GLOB", help="Of a rulebook, only these documents.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Of a rulebook, not these documents.")
@session_flags.store_flag
def add_skills(source: str, workspace: bool, include: Sequence[str], exclude: Sequence[str], store: str | None) -> None:
    """Copy in a skill or a folder of skills, or subscribe to a rulebook."""
    added = _skills((), store).add(
        Rulebook(source, include, exclude) if include or exclude else source, workspace=workspace
    )
    stdout().line(f"Added {', '.join(skill.name for skill in added)}. Sessions see skills with --profile or --skills.")


@skills.command("remove")
@click.argument("name", metavar="NAME|URL")
@session_flags.store_flag
def remove_skill(name: str, store: str | None) -> None:
    """Delete a skill that was added, or unsubscribe from a rulebook."""
    _skills((), store).remove(name)
    stdout().line(f"Removed {name}.")
