"""The tool-calling loop: hooks, approval and guard. It knows no Python cells, HTTP or SQL."""
