"""Separate the thinking that a model writes into its text, such as `<think>...</think>`, from its reply."""

import re

TAGS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
"""Each tag that opens thinking, with the one that closes it."""
_TAG = re.compile("|".join(map(re.escape, (*TAGS, *TAGS.values()))))
_FENCE = re.compile(r"`{3,}")


def without_thinking(text: str) -> str:
    """Remove all thinking. A tag inside a code block, or one that the text only talks about, stays."""
    kept, at = "", 0
    for tag in _TAG.finditer(text):
        if tag.start() < at or _is_quoted(kept + text[at : tag.start()], text[tag.end() : tag.end() + 1]):
            continue
        before = kept + text[at : tag.start()]
        if tag[0] not in TAGS:  # The chat template opened the thinking, in the prompt.
            kept, at = (kept, at) if at else ("", tag.end())
        elif (end := text.find(TAGS[tag[0]], tag.end())) >= 0:
            kept, at = before + "\n" * bool(before.strip()), end + len(TAGS[tag[0]])
        elif not before.rpartition("\n")[2].strip():
            return before.strip()
    return (kept + text[at:]).strip() if at else text


def _is_quoted(before: str, following: str) -> bool:
    if len(_FENCE.findall(before)) % 2:
        return True
    if before.endswith(" ") and before.rpartition("\n")[2].strip():
        return following in (" ", ",", ".")
    return before[-1:] in ("`", "'", '"') and following == before[-1] and not before.endswith("```")
