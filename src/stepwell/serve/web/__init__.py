"""`stepwell serve`: the HTTP API, and the notebook page that stands on it. docs/web.md is the manual."""
