"""Hides secrets in text that is shown to a model or a person."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import AnyStr

MASK = "[masked]"

_LONGEST_LEAD = 200
_LONGEST_MATCH = 32_000
_ATOM = re.compile(r"(\(\?:.*\)|\[(?:\\.|[^\]])+\]|\\.|.)(?:\{(\d+),(\d+)\})?", re.DOTALL)


@dataclass
class _SecretPattern:
    """One kind of secret, with the text around it that stays visible.

    The patterns are plain runs of atoms, each with an optional `{least,most}`. That keeps every match
    bounded, and lets `unfinished` be derived from them.
    """

    lead: str
    secret: str
    trail: str = ""
    looks: Callable[[str], object] = bool
    not_after: str = ""

    @cached_property
    def literal(self) -> str:
        """The longest text that every match holds. A text without it need not have the pattern compiled or run."""
        atoms = (atom[0] for part in (self.lead, self.secret, self.trail) for atom in _ATOM.finditer(part))
        plain = "".join(atom if len(atom) == 1 and atom != "." else "\0" for atom in atoms)
        return max(plain.split("\0"), key=len)

    @cached_property
    def whole(self) -> re.Pattern[str]:
        return self._compile(lambda atom: atom[0], "")

    @cached_property
    def unfinished(self) -> re.Pattern[str]:
        """Matches at the end of a text where more text could complete or lengthen a secret."""
        return self._compile(lambda atom: rf"(?:{atom[0]}|{atom[1]}{{0,{atom[3] or 0}}}+\Z)", r"\Z")

    def _compile(self, write: Callable[[re.Match[str]], str], end: str) -> re.Pattern[str]:
        first, *_ = _ATOM.finditer(self.lead or self.secret)
        lead, secret, trail = (
            [write(atom) for atom in _ATOM.finditer(part)] for part in (self.lead, self.secret, self.trail)
        )
        # The boundary is checked behind the first character, since `re` scans fast only for a leading
        # literal. An escape such as \n in a repr is a boundary too.
        boundary = rf"(?:(?<!{self.not_after}.)|(?<=\\[nrt].))" if self.not_after else ""
        (lead or secret)[0] = first[0] + boundary
        return re.compile(f"{''.join(lead)}({''.join(secret)}){''.join(trail)}{end}", re.ASCII)


def _has(pattern: str) -> Callable[[str], object]:
    return lambda text: re.search(pattern, text)


def _is_token(text: str) -> bool:
    return bool(re.search("[A-Za-z0-9]{20}", text) or (re.search(r"\d", text) and re.search("[A-Za-z]", text)))


def _is_password(text: str) -> bool:
    """Not a port followed by other fields, nor a placeholder in a template."""
    return not re.match(r"\d{1,5}[,;|?#&]|\$?\{.*\}$|%s$", text)


def _prefixed(secret: str, looks: Callable[[str], object] | None = None) -> _SecretPattern:
    return _SecretPattern("", secret, looks=looks or _has("[A-Za-z0-9]{16}"), not_after="[A-Za-z0-9]")


_TOKEN = r"[\w.~+/=-]"
_ASSIGNED = r"""[\\"' :=]{1,8}"""
_RULES = (
    _SecretPattern("Bearer {1,4}", _TOKEN + "{16,8192}", looks=_is_token),
    _SecretPattern("bearer {1,4}", _TOKEN + "{16,8192}", looks=_is_token),
    _SecretPattern("BEARER {1,4}", _TOKEN + "{16,8192}", looks=_is_token),
    _SecretPattern(f"uthorization{_ASSIGNED}[Bb]earer ", _TOKEN + "{6,8192}", looks=_has("^(?!tokens?.?$)")),
    _SecretPattern(f"uthorization{_ASSIGNED}Basic ", _TOKEN + "{8,1024}", looks=_has(r".[A-Z\d=]")),
    _SecretPattern("", r"eyJ[\w-]{8,2048}\.eyJ[\w-]{8,8192}\.[\w-]{8,2048}", not_after=r"[\w-]"),
    _prefixed(r"sk-[\w-]{20,256}"),
    _prefixed(r"sk_live_\w{16,256}"),
    _prefixed(r"gh[pousr]_\w{30,256}"),
    _prefixed(r"github_pat_\w{30,256}"),
    _prefixed(r"glpat-[\w-]{20,256}", bool),
    _prefixed(r"hf_[A-Za-z0-9]{30,256}"),
    _prefixed(r"xox[abeprs]-[\w-]{20,256}", _is_token),
    _prefixed(r"AIza[\w-]{35,64}", bool),
    _prefixed(r"ya29\.[\w.-]{20,2048}", bool),
    _prefixed("A[KS]IA[A-Z0-9]{16,17}", _has(r"^(AKIA.{16}|ASIA(?=.*\d)[A-Z2-7]{16})$")),
    _SecretPattern(f"secret_access_key{_ASSIGNED}", "[A-Za-z0-9+/]{40,128}"),
    _SecretPattern(f"SECRET_ACCESS_KEY{_ASSIGNED}", "[A-Za-z0-9+/]{40,128}"),
    _SecretPattern(f"SecretAccessKey{_ASSIGNED}", "[A-Za-z0-9+/]{40,128}"),
    _SecretPattern("AccountKey=", "[A-Za-z0-9+/=]{40,128}"),
    # The body alone is the secret, so that a key whose end was cut off is hidden too.
    _SecretPattern(
        "-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----",
        r"""(?:[A-Za-z0-9+/=\s\\:,"']|-(?!-)){16,16384}""",
        looks=_has("[A-Za-z0-9+/]{20}"),
    ),
    _SecretPattern(r"""://[^\s:/?#,;|"'<>\[]{0,128}:""", r"""[^\s/"'<>]{1,256}""", "@", _is_password),
    _SecretPattern("[?&;][Pp]assword=", r"""[^\s&;"'<>]{1,256}""", looks=_has(r"^(?!\$?\{.*\}$|%s$)")),
)


def _is_real_key(key: str) -> bool:
    """Local servers take placeholders such as "ollama" or "1234"; hiding those would damage ordinary text."""
    return len(key) >= (8 if _is_token(key) else 16 if key.isalnum() else 12)


class Masker:
    """Finds the configured `keys`, and secrets of well-known shapes."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        real = {key.strip() for key in keys if _is_real_key(key.strip())}
        self._keys = sorted(real, key=lambda key: (-len(key), key))
        self._rules = (*(_SecretPattern("", re.escape(key)) for key in self._keys), *_RULES)

    def mask(self, text: str) -> str:
        """The text with every secret replaced by a marker."""
        return _replace(text, _spans(self._rules, text), 0, len(text))

    def scrub(self, data: AnyStr) -> AnyStr:
        """The data with only the configured keys starred out. Its length stays, so frames stay valid."""
        for key in self._keys:
            if isinstance(data, str):
                data = data.replace(key, "*" * len(key))
            else:
                raw = key.encode(errors="surrogateescape")
                data = data.replace(raw, b"*" * len(raw))
        return data

    def stream(self) -> "MaskedStream":
        return MaskedStream(self._rules)


class MaskedStream:
    """Masks text that arrives in pieces. Only an ending that could still become a secret is held back."""

    def __init__(self, rules: tuple[_SecretPattern, ...]) -> None:
        self._rules = rules
        self._text = ""
        self._shown = 0  # The start of `_text` is already out, and is kept because it may lead a secret.

    def feed(self, text: str) -> str:
        self._text += text
        window = max(0, len(self._text) - _LONGEST_MATCH)
        open_ends = (match.start(1) for rule in self._rules for match in rule.unfinished.finditer(self._text, window))
        return self._release(max(self._shown, min(open_ends, default=len(self._text))))

    def flush(self) -> str:
        """What was held back. The stream then starts afresh."""
        rest = self._release(len(self._text))
        self._text, self._shown = "", 0
        return rest

    def _release(self, end: int) -> str:
        if end == self._shown:
            return ""
        spans = _spans(self._rules, self._text, self._shown)
        end = next((start for start, stop in spans if start < end < stop), end)
        shown = _replace(self._text, [span for span in spans if span[1] <= end], self._shown, end)
        self._shown = min(end, _LONGEST_LEAD)
        self._text = self._text[end - self._shown :]
        return shown


def _spans(rules: Iterable[_SecretPattern], text: str, since: int = 0) -> list[tuple[int, int]]:
    """Where the secrets are, in order, with overlapping ones joined."""
    found = sorted(
        match.span(1)
        for rule in rules
        if rule.literal in text
        for match in rule.whole.finditer(text)
        if match.start(1) >= since and rule.looks(match[1])
    )
    spans: list[tuple[int, int]] = []
    for start, stop in found:
        if spans and start < spans[-1][1]:
            spans[-1] = (spans[-1][0], max(stop, spans[-1][1]))
        else:
            spans.append((start, stop))
    return spans


def _replace(text: str, spans: list[tuple[int, int]], start: int, end: int) -> str:
    edges = [start, *(edge for span in spans for edge in span), end]
    return MASK.join(text[left:right] for left, right in zip(edges[::2], edges[1::2], strict=True))
