"""Where data comes from: files, folders, globs, frames and databases. Front ends use these names for URLs."""

from stepwell.sources.urls import is_url, locked, with_password, without_password

__all__ = ["is_url", "locked", "with_password", "without_password"]
