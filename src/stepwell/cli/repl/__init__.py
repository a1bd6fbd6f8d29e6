"""The REPL: Python, questions and commands at one prompt."""
