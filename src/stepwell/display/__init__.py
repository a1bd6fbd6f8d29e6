"""Showing what cells and models produced. It is untrusted, so it always stays text."""
