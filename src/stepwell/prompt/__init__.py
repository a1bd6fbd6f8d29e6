"""Pure functions that turn events into the text that a model reads. Long texts are in templates/."""
