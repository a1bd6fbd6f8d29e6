"""A confined process with no worker in it, started the way that the host starts one."""

import subprocess
import sys

import pytest

from stepwell.errors import ConfinementError
from stepwell.worker import launch


def needs(backend):
    try:
        launch.choose_backend(backend)
    except ConfinementError as error:
        pytest.skip(str(error))


def start(root, code, backend="landlock", *, before="", read=(), python=sys.executable, cwd=None, **limits):
    """`before` runs ahead of confinement. `code` can see what is `in_force`."""
    scratch = root / "scratch"
    environment = launch.environment(scratch)
    (root / "canary").write_text("canary")
    limits = {"memory_mb": 4096, "threads": 256, "file_mb": 64, **limits}
    source = "\n".join(
        [
            "from stepwell_sandbox.confine import Grants, confine",
            f"grants = Grants({tuple(map(str, read))!r}, ({str(scratch)!r},), **{limits!r})",
            f"canary = {str(root / 'canary')!r}",
            before,
            f"in_force = confine(grants, {backend!r}, canary)",
            code,
        ]
    )
    argv = launch.command(backend, [str(python), "-P", "-c", source], read=read, write=[scratch])
    pipe = subprocess.PIPE
    return subprocess.Popen(argv, env=environment, cwd=cwd or scratch, stdout=pipe, stderr=pipe, text=True)


def run(root, code, backend="landlock", **options):
    """What the code prints. It must succeed, without a word on stderr."""
    process = start(root, code, backend, **options)
    output, errors = process.communicate()
    assert (process.returncode, errors) == (0, ""), errors
    return output.strip()


def failure(root, code, backend="landlock", **options):
    """The last line of the traceback. The code must fail."""
    process = start(root, code, backend, **options)
    _, errors = process.communicate()
    assert process.returncode == 1, errors
    return errors.splitlines()[-1]
