"""The `stepwell` command. It uses only the library's public interface."""

from stepwell.cli.app import main

__all__ = ["main"]
