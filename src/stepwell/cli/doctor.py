"""`doctor` and `trust`."""

import platform
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

import stepwell
from stepwell import ConfigError, StepwellError
from stepwell.cli import config, session_flags
from stepwell.cli import trust as trusted
from stepwell.cli.config import PROJECT_FILE, Settings
from stepwell.cli.listing import print_json
from stepwell.display.screen import stdout
from stepwell.models import provider_status, resolve_model


@click.command()
@session_flags.store_flag
@session_flags.unconfined_flag
@session_flags.json_flag
def doctor(as_json: bool, **flags: Any) -> None:
    """Start a real worker and say what confines it, and which models are usable. Contacts no server."""
    chosen = session_flags.settings_for(flags)
    report = {"confinement": _confinement(chosen), "models": _models(chosen), "setup": _setup(chosen)}
    if as_json:
        print_json(report)
    else:
        screen = stdout()
        for title, facts in report.items():
            screen.line(title.capitalize(), "bold")
            screen.table(("", ""), [(f"  {name:12}", fact) for name, fact in facts.items()], wrap=True)
    if any("FAULT" in facts for facts in report.values()):
        sys.exit(1)


def _confinement(chosen: Settings) -> dict[str, str]:
    try:
        with (
            tempfile.TemporaryDirectory(prefix="stepwell-doctor-") as store,
            stepwell.Session(store=store, sandbox=chosen.sandbox, limits=chosen.limits) as session,
        ):
            error = session.run("import duckdb, matplotlib, numpy, pandas, pyarrow").error
            policy = "checks each cell" if chosen.sandbox.policy else "off"
            return session.confinement | {"policy": policy} | ({"FAULT": error.message} if error else {})
    except StepwellError as fault:
        return {"FAULT": str(fault)}


def _models(chosen: Settings) -> dict[str, str]:
    try:
        model = resolve_model(chosen.model)
        model.check(chosen.model_settings)
        default = model.name
    except StepwellError as error:
        default = f"not usable: {error}"
    states = {it.provider: f"{'usable' if it.usable else 'not usable'}: {it.detail}" for it in provider_status()}
    return {"default": default, **states}


def _setup(chosen: Settings) -> dict[str, str]:
    facts = {"version": f"stepwell {stepwell.__version__} on Python {platform.python_version()}"}
    user, project = config.user_file(), Path(PROJECT_FILE).absolute()
    facts["settings"] = f"{user}{'' if user.is_file() else ' (absent)'}"
    if project.is_file():
        facts["project"] = f"{project} ({'' if trusted.is_trusted(project, project.read_bytes()) else 'not '}trusted)"
    try:
        facts["store"] = str(stepwell.open_store(chosen.store).path)
        if chosen.servers():
            facts["MCP servers"] = f"{', '.join(chosen.mcp)} (not started)"
    except StepwellError as error:
        facts["FAULT"] = str(error)
    return facts


@click.command()
@click.option("--revoke", is_flag=True, help="Take the trust back.")
def trust(revoke: bool) -> None:
    """Let stepwell.toml in this folder start programs, choose models and loosen the sandbox.

    Read it first. The trust ends when the file changes.
    """
    path, screen = Path(PROJECT_FILE).absolute(), stdout()
    if revoke:
        trusted.revoke(path)
        screen.line(f"{path} is not trusted.")
        return
    if not path.is_file():
        raise ConfigError(f"There is no {PROJECT_FILE} in {path.parent}.")
    layer, content = config.read(path)
    _, unlocked = config.restricted(layer, config.read(config.user_file())[0])
    trusted.grant(path, content)
    screen.line(f"Trusted {path} until it changes." + (f" Now in effect: {', '.join(unlocked)}." if unlocked else ""))
