"""Sessions as the code runners of other agent frameworks. docs/adapters.md is the manual."""
