"""A turn: its modes, its context window and its children."""
