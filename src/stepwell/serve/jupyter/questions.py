"""Reading the options and the question of `%%ask`."""

import keyword
import re
from dataclasses import dataclass

from stepwell import ConfigError
from stepwell.util.text import listed

_OPTION = re.compile(r"\s*--(\w+)(?:[= \t]+(?!--)(\S+))?")


@dataclass(frozen=True)
class NotebookQuestion:
    text: str
    options: dict[str, str]

    @property
    def attempts(self) -> int:
        return int(self.options.get("attempts", 1))


def read_question(text: str, known: tuple[str, ...]) -> NotebookQuestion:
    """Split off the leading options: `--new`, or `--NAME VALUE`. The rest is prose, in which quotes mean nothing."""
    options = {}
    while match := _OPTION.match(text):
        name, value = match[1], match[2]
        if name not in known:
            raise ConfigError(f"%%ask has no option --{name}; it takes {listed([f'--{one}' for one in known])}.")
        if name != "new" and value is None:
            raise ConfigError(f"--{name} needs a value.")
        options[name], text = value, text[match.end(1) if name == "new" else match.end() :]
    if "to" in options and (not options["to"].isidentifier() or keyword.iskeyword(options["to"])):
        raise ConfigError(f"--to takes the name of a variable, not {options['to']!r}.")
    if not re.fullmatch(r"[0-9]{1,6}", options.get("attempts", "1")):
        raise ConfigError(f"--attempts takes a number, not {options['attempts']!r}.")
    if not text.strip():
        raise ConfigError("Write the question on the lines below %%ask.")
    return NotebookQuestion(text.strip(), options)
