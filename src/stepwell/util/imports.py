"""Importing a large package sooner."""

import gc
import sys
from importlib import import_module
from types import ModuleType

from stepwell_sandbox.wire.collector import collector_paused


def import_large(name: str) -> ModuleType:
    """Import a module, and spare the cycle collector three walks over all that the import makes."""
    if name in sys.modules or gc.get_freeze_count():
        return import_module(name)
    with collector_paused():
        module = import_module(name)
        gc.freeze()
        gc.unfreeze()  # All is now in the oldest generation, where it would have ended up.
    return module
