"""How a user adds an optional part."""

import shlex
import sys


def install_command(extra: str) -> str:
    """The pip of this Python finds stepwell installed, however that was done, and fetches only what the extra adds."""
    return f'{shlex.quote(sys.executable)} -m pip install "stepwell[{extra}]"'
