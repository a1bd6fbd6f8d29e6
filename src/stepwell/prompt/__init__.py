"""Events to the text that a model reads. Pure functions; the wording that is long lives in templates/."""
