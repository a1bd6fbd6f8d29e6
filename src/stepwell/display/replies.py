"""The parts of a model's reply that a reader is shown."""

import re

from stepwell.events import ModelFinished

_FENCE = r"(?:`{3,}|~{3,})"


def prose(reply: ModelFinished) -> str:
    """Return the text of a reply without its cells, which are shown where they ran."""
    text = reply.message.text if reply.message else ""
    for call in reply.calls:
        if isinstance(code := call.arguments.get("code"), str):
            body = r"\s+".join(map(re.escape, code.split()))
            text = re.sub(rf"(?<![`~]){_FENCE}[^\n`~]*\n\s*{body}\s*{_FENCE}\s*", "", text, count=1)
    return text.strip()
