"""A runtime in which a language model reasons by writing Python."""
