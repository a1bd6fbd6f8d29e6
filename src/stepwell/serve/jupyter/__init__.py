"""The Jupyter kernel, and the magics for an ordinary kernel. docs/jupyter.md is the manual."""
