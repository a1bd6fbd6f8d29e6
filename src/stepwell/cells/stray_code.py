"""Find code in a reply that the model meant to run, but wrote in a form that is no cell."""

import ast
import json
import re
import textwrap
from collections.abc import Collection, Container

from stepwell.cells import fences
from stepwell.prompt.cell_syntax import parsed

_SHOWN_ONLY = frozenset(("text", "txt", "plaintext", "markdown", "md"))
_CALL_MARKUP = re.compile(
    r"(?<!`)(<\|?tool[_▁]calls?\b|\[TOOL_CALLS\]|<function(_calls>|[= ])|<invoke |<\|python_tag\|>|<tool_use>"
    r"|\bto=(functions\.\w+|python)\b)|```tool_(code|call)"
)
_IN_TAGS = re.compile(r"(?s)<(code|python|execute\w*)>(.{1,20000}?)</\1>")
_JSON_CODE = re.compile(r'"(?:code|input|action_input)"\s*:\s*("(?:[^"\\]|\\.)*")')
_JSON_NAME = re.compile(r'"(?:name|tool|tool_name|function|action|recipient)"\s*:\s*"(?:functions\.)?(\w+)"')
_JSON_ARGUMENTS = re.compile(r'"(arguments|args|parameters|input|action_input|tool_input|code)"\s*:')
_USUAL_NAMES = frozenset(
    {"print", "display", "submit", "len", "sum", "round", "sorted", "open", "pd", "np", "plt", "sql", "load_table"}
)


def is_code(text: str, variables: Container[str]) -> bool:
    """Whether `text` is Python that works with the session. Much prose parses too, such as `North (42)`."""
    code = textwrap.dedent(text).strip().strip("`")
    tree = parsed(code)
    nodes = list(ast.walk(tree)) if tree else []
    if any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes):
        return len(code.split()) > 2  # Not `import duties`.
    names = (node.id for node in nodes if isinstance(node, ast.Name))
    return bool(re.search(r"\w[(\[]", code)) and any(name in _USUAL_NAMES or name in variables for name in names)


def has_call_as_text(text: str, tools: Collection[str]) -> bool:
    """Whether the reply spells out a call of one of `tools`, as JSON or in a model's own markup."""
    text = without_examples(text)
    named = any(name in tools for name in _JSON_NAME.findall(text)) and _JSON_ARGUMENTS.search(text)
    return bool(tools and (named or _CALL_MARKUP.search(text)))


def code_in_prose(text: str, variables: Container[str]) -> list[str]:
    """The code in untagged fences, in tags, in JSON, and on lines that print."""
    text = without_examples(text)
    candidates = [
        *(block.code for block in fences.blocks(text) if not block.tag or block.tag in fences.LANGUAGES),
        *(found[2] for found in _IN_TAGS.finditer(text)),
        *map(_decoded, _JSON_CODE.findall(text)),
        *re.findall(r"(?m)^[ \t`]*((?:print|display)\(.*\))[ \t`]*$", text),
    ]
    return [code for code in candidates if is_code(code, variables)]


def without_examples(text: str) -> str:
    """Leave out the code that is only shown, in a ```text block."""
    for block in fences.blocks(text):
        if block.tag in _SHOWN_ONLY:
            text = text.replace(block.code, "")
    return text


def _decoded(string: str) -> str:
    try:
        return str(json.loads(string, strict=False))
    except ValueError:
        return ""
