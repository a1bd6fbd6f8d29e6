"""The names that a tool can have."""

import keyword
import re

LONGEST_NAME = 64
RUNTIME_NAMES = frozenset(
    {"continue_as", "display", "history", "llm_query", "llm_query_batch", "load_table"}
    | {"note", "python", "spawn", "submit"}
)


def is_tool_name(name: str) -> bool:
    """Whether the name suits both a cell and every provider."""
    return (
        re.fullmatch(r"(?!__)[A-Za-z_]\w*", name, re.ASCII) is not None
        and len(name) <= LONGEST_NAME
        and not keyword.iskeyword(name)
    )
