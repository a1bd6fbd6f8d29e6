"""`stepwell bench`."""

import json
from typing import Any

import click


@click.group()
def bench() -> None:
    """Run a model on a benchmark."""


@bench.command()
@click.argument("suite")
@click.option("--path", required=True)
@click.option("--model")
@click.option("--store")
@click.option("--limit", type=click.IntRange(1))
@click.option("--seed", type=int)
@click.option("--repeats", type=click.IntRange(1), default=1)
@click.option("--concurrency", type=click.IntRange(1), default=4)
@click.option("--name", default="")
@click.option("--retry-faults", is_flag=True)
@click.option("--mode", type=click.Choice(["fenced", "native", "tools"]))
@click.option("--previews", type=click.Choice(["values", "schema", "off"]))
@click.option("--steps", type=click.IntRange(1))
@click.option("--result-chars", type=click.IntRange(1))
@click.option("--max-tokens", type=click.IntRange(1))
@click.option("--temperature", type=float)
def run(suite: str, **options: Any) -> None:
    """Run SUITE, or go on with the run that the same command began."""
    from stepwell import Limits, ModelSettings
    from stepwell.bench import run

    def taken(*names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := options.pop(name)) is not None}

    limits, settings = Limits(**taken("steps", "result_chars")), ModelSettings(**taken("max_tokens", "temperature"))

    def tell(made: Any) -> None:
        click.echo(f"{made.task} {made.outcome} {made.seconds:.0f}s {made.answer!r:.100} {made.reason}", err=True)

    click.echo(json.dumps(run(suite, limits=limits, settings=settings, on_attempt=tell, **options)))
