"""`stepwell kernel`, and the IPython extension. Both take their options from the settings, as commands do."""

import importlib.util
import json
import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from stepwell import ConfigError, Limits, Session, Store, open_store
from stepwell.cli import config, session_flags
from stepwell.util.extras import install_command

CELL_SECONDS = 7 * 24 * 3600
"""In a notebook, the user interrupts a cell that takes too long."""

_NO_FLAGS: dict[str, Any] = {"data": ()}
_warn = logging.getLogger("stepwell").warning


@click.group()
def kernel() -> None:
    """The Jupyter kernel, in which cells are confined, durable and undoable."""
    if importlib.util.find_spec("ipykernel") is None:
        raise ConfigError(f"This needs the extra `jupyter`; run {install_command('jupyter')}")


@kernel.command()
@click.option("--sys-prefix", is_flag=True, help="Install into this Python environment, not for the user.")
@click.option("--prefix", metavar="DIR", help="Install under DIR/share/jupyter.")
def install(sys_prefix: bool, prefix: str | None) -> None:
    """Add the kernel `stepwell` to JupyterLab and VS Code."""
    from jupyter_client.kernelspec import KernelSpecManager

    # Without -P, a module in the notebook's folder could be imported by the kernel's own, unconfined process.
    argv = [sys.executable, "-P", "-m", "stepwell", "kernel", "run", "-f", "{connection_file}"]
    prefix = sys.prefix if sys_prefix else prefix
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary, "stepwell")).mkdir()
        (folder / "kernel.json").write_text(
            json.dumps({"argv": argv, "display_name": "stepwell", "language": "python"})
        )
        place = KernelSpecManager().install_kernel_spec(str(folder), "stepwell", user=not prefix, prefix=prefix)
    click.echo(f"Installed the kernel stepwell in {place}")


@kernel.command(hidden=True, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(arguments: tuple[str, ...]) -> None:
    """Run the kernel. Jupyter calls this."""
    from stepwell.serve.jupyter.kernel import run_kernel

    run_kernel(list(arguments), _open_for_kernel, _store)


def add_magics(ipython: Any) -> None:
    """Add `%%ask` to an ordinary kernel."""
    from stepwell.serve.jupyter.extension import AskMagic

    magic = AskMagic(ipython.user_ns, lambda: session_flags.open_session(_NO_FLAGS, None, _warn))
    ipython.register_magic_function(magic.ask, "cell", "ask")


def _store() -> Store:
    return open_store(config.load({}, lambda _: None).store)


def _open_for_kernel(resume: str | None) -> Session:
    """A call that needs approval pauses its turn, and `%proceed approve` decides it."""
    more: dict[str, Any] = {"approve": lambda call: "pause"}
    if resume is None:
        settings = config.load({}, lambda _: None)
        more["limits"] = Limits(**{"cell_seconds": CELL_SECONDS} | settings.limits.model_dump(exclude_unset=True))
        more["sandbox"] = settings.sandbox.model_copy(update={"folders": (os.getcwd(), *settings.sandbox.folders)})
    return session_flags.open_session(_NO_FLAGS, resume, _warn, **more)
