"""Where values came from, as a pure fold over the log. docs/lineage.md explains the rules.

`statements` reads a cell's code, `cell_access` works out what the cell read and wrote, and `graph` links the cells.
`shown` and `typed` find the values that a model copied from an output, which no variable carries.

A key names what can be read or written: a variable by its name, or else with a prefix, as in `file:out.csv`.
"""
