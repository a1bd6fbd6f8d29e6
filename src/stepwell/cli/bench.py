"""`stepwell bench`."""

import contextlib
import json
import sys
from collections.abc import Callable
from typing import Any, get_args

import click

import stepwell.bench
from stepwell.bench import Comparison, Report, tables
from stepwell.cli import config, session_flags
from stepwell.display.screen import stderr
from stepwell.events import ModeName

_COUNT = click.IntRange(1)
_AMOUNT = click.FloatRange(0, min_open=True)
_LIMITS = ("steps", "tokens", "result_chars", "context_tokens", "cell_seconds", "turn_seconds", "memory_mb", "retries")
_PLAIN = ("model", "store", "mode", "previews", "instructions", "prompt", "attempts")
_SETTINGS = ("max_tokens", "temperature", "reasoning_effort")

_scorer = click.option("--scorer", help="For your own tasks: match, exact, number, contains or FILE.py:FUNCTION.")
_concurrency = click.option("--concurrency", type=_COUNT, default=4, show_default=True, help="Tasks at a time.")


def _outputs(command: Callable[..., None]) -> Callable[..., None]:
    html = click.option("--html", type=click.Path(dir_okay=False), help="Also write a page with plots and transcripts.")
    return session_flags.listing_flags(html(command))


@click.group()
def bench() -> None:
    """Run a model on a benchmark, and report on runs."""


@bench.command()
@click.argument("suite")
@click.option("--path", type=click.Path(), help="The suite's folder or file. Default: download it to a cache.")
@click.option("--model", "-m", metavar="PROVIDER:NAME", help="The model; `stepwell doctor` lists providers.")
@click.option("--limit", type=_COUNT, help="Take only this many tasks.")
@click.option("--seed", type=int, help="Draw those at random, with this seed. It also seeds longctx.")
@click.option("--repeats", type=_COUNT, default=1, help="Attempts at each task.")
@click.option("--size", type=_COUNT, help="Characters in each text of longctx. Default: 200000.")
@_scorer
@click.option("--name", default="", help="A name for the run. A new name starts a new run.")
@_concurrency
@click.option("--max-cost", type=_AMOUNT, help="Stop once the whole run has cost this many US dollars.")
@click.option("--retry-faults", is_flag=True, help="Go on with the tasks that met a fault.")
@click.option("--ray", metavar="ADDRESS", help="Run the tasks on this Ray cluster.")
@click.option("--mode", type=click.Choice(get_args(ModeName)), help="How the model writes cells.")
@click.option("--previews", type=click.Choice(["values", "schema", "off"]), help="What the prompt shows of variables.")
@click.option("--prompt", type=click.Choice(["auto", "lean", "full"]), help="Which system prompt the model gets.")
@click.option("--attempts", type=_COUNT, help="Attempts that vote on each answer.")
@click.option("--instructions", help="Text to add to the system prompt.")
@click.option("--steps", type=_COUNT, help="Most steps in a task.")
@click.option("--tokens", type=_COUNT, help="Most tokens in a task.")
@click.option("--result-chars", type=_COUNT, help="Most characters of a cell's output that the model sees.")
@click.option("--context-tokens", type=_COUNT, help="The model's context window.")
@click.option("--cell-seconds", type=_AMOUNT, help="Time limit of a cell.")
@click.option("--turn-seconds", type=_AMOUNT, help="Time limit of a task.")
@click.option("--memory-mb", type=_COUNT, help="Memory limit of a task's cells.")
@click.option("--retries", type=click.IntRange(0), help="Retries of a request that fails for a passing reason.")
@click.option("--max-tokens", type=_COUNT, help="Most tokens in a reply.")
@click.option("--temperature", type=float, help="The sampling temperature.")
@click.option("--reasoning-effort", help="Such as low or high.")
@click.option("--allow-import", multiple=True, metavar="MODULE", help="Let cells import this as well.")
@session_flags.unconfined_flag
@_outputs
def run(suite: str, as_json: bool, html: str | None, **options: Any) -> None:
    """Run SUITE: dabench, gsm8k, humaneval, longctx, or a .jsonl file of your own.

    The same command again goes on where the run stopped.
    """
    with contextlib.redirect_stdout(sys.stderr):  # Ray and scorers print, which would spoil the JSON.
        made = stepwell.bench.run(suite, progress=True, **_run_arguments(options))
    _show(made, as_json, html)
    if made.stopped and made.faults:
        raise SystemExit(1)


@bench.command()
@click.argument("run", required=False)
@click.option("--tasks", is_flag=True, help="Also list each attempt, with its session.")
@_outputs
def report(run: str | None, tasks: bool, store: str | None, as_json: bool, html: str | None) -> None:
    """Report on RUN (a name, id or prefix), or on the latest."""
    made = stepwell.bench.report(run, store=_store_at(store))
    _show(made, as_json, html)
    if tasks and not as_json:
        click.echo("\n" + tables.as_text([tables.of_attempts(made)]))


@bench.command()
@click.argument("first")
@click.argument("second")
@_outputs
def compare(first: str, second: str, store: str | None, as_json: bool, html: str | None) -> None:
    """Compare two runs, task by task."""
    _show(stepwell.bench.compare(first, second, store=_store_at(store)), as_json, html)


@bench.command()
@click.argument("run", required=False)
@click.option("--path", type=click.Path(), help="The suite's folder or file. Default: that of the run.")
@_scorer
@_concurrency
@_outputs
def rescore(run: str | None, store: str | None, as_json: bool, html: str | None, **options: Any) -> None:
    """Judge the recorded answers of RUN again. It calls no model."""
    with contextlib.redirect_stdout(sys.stderr):
        made = stepwell.bench.rescore(run, store=_store_at(store), **options)
    _show(made, as_json, html)


@bench.command("list")
@session_flags.listing_flags
def list_runs(store: str | None, as_json: bool) -> None:
    """List the runs, the latest first."""
    reports = stepwell.bench.runs(store=_store_at(store))
    if as_json:
        click.echo(json.dumps([made.model_dump(mode="json", exclude={"attempts"}) for made in reports]))
    else:
        click.echo(tables.as_text(tables.of_runs(reports)))


def _run_arguments(flags: dict[str, Any]) -> dict[str, Any]:
    """Build the arguments of `bench.run` from the flags, the environment and the settings files."""

    def taken(names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name in names if (value := flags.pop(name)) is not None}

    layer = taken(_PLAIN) | {"limits": taken(_LIMITS), "model_settings": taken(_SETTINGS)}
    layer["sandbox"] = session_flags.sandbox_layer(flags.pop("allow_import"), flags.pop("unconfined"))
    chosen = config.load(config.checked(layer, lambda key: key), stderr().warn)
    session_flags.warn_if_unconfined(chosen.sandbox, stderr().warn)
    options = {name: getattr(chosen, name) for name in (*_PLAIN, "limits", "sandbox")}
    return flags | options | {"settings": chosen.model_settings}


def _store_at(folder: str | None) -> str | None:
    return folder or session_flags.settings_for({}).store


def _show(subject: Report | Comparison, as_json: bool, html: str | None) -> None:
    click.echo(json.dumps(subject.model_dump(mode="json")) if as_json else str(subject))
    if html:
        click.echo(f"Wrote {subject.write_html(html)}", err=True)
