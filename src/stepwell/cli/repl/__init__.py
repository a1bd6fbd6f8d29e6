"""The notebook in the terminal."""
