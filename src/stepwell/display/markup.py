"""Untrusted Markdown and HTML as HTML that runs nothing, loads nothing and links nowhere."""

import functools
import re
from collections import Counter

import css_inline
import nh3
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markupsafe import Markup

from stepwell.display.plain_text import plain
from stepwell.util.text import clip

_MOST_ELEMENTS = 10_000
_MOST_CELLS = 200_000
_MARKDOWN_CHARS = 100_000
_TAGS = nh3.ALLOWED_TAGS - {"a", "area", "map"} | {"tfoot"}
_ATTRIBUTES = {
    "*": {"style", "title", "align", "hidden", "colspan", "rowspan"},
    "img": {"src", "alt", "width", "height"},
    "ol": {"start"},
    "li": {"value"},
    "details": {"open"},
}
# Nothing here can move an element over the page around it.
_STYLES = {
    "color", "background", "background-color", "font-weight", "font-style", "font-size", "font-family", "text-align",
    "text-decoration", "vertical-align", "white-space", "width", "min-width", "max-width", "border-collapse",
    *(f"{box}{side}" for box in ("border", "padding") for side in ("", "-top", "-right", "-bottom", "-left")),
}  # fmt: skip
_CSS_FUNCTIONS = {"rgb", "rgba", "hsl", "hsla", "linear-gradient", "calc"}
_EMBEDDED_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp|svg\+xml)[;,]")
_TIMES = re.compile(r"(?<=[0-9A-Za-z)])(\*\*?(?=[0-9])|\*(?=[A-Za-z(]))")
_BLOCK_RULES = ("blockquote", "list", "heading", "hr", "code", "fence")


def markdown_html(text: str) -> Markup:
    """Render Markdown. HTML in it stays text, and a link or an image shows its address as text."""
    parser = _parser(blocks=True)
    return clean_html(parser.renderer.render(markdown_tokens(text), parser.options, {}))


def markdown_tokens(text: str) -> list[Token]:
    """Parse Markdown. A single line such as `> 100` or `- 5` is a value, not a quotation or a list."""
    text = plain(clip(text, _MARKDOWN_CHARS))
    tokens = _parser(blocks="\n" in text or text.startswith("##")).parse(text)
    for token in tokens:
        if token.type == "list_item_open" and token.info not in ("", "1"):
            token.attrSet("value", token.info)  # A browser would count on, and show the year after 2024 as 2025.
        token.children = token.children and _without_links(token.children)
    return tokens


def clean_html(html: str) -> Markup:
    """Keep structure, colours and embedded images. A style sheet, as pandas writes one, moves into attributes."""
    if _is_too_large(html):
        return Markup("<p>This output has too many elements to be drawn; show a part of it.</p>")
    if "<style" in html:
        try:
            html = css_inline.inline(html, load_remote_stylesheets=False)
        except css_inline.InlineError:
            return clean_html(html.replace("<style", "<script").replace("</style", "</script"))
    cleaned = nh3.clean(
        html,
        tags=_TAGS,
        clean_content_tags={"script", "style", "title", "iframe", "noscript", "template"},
        attributes=_ATTRIBUTES,
        attribute_filter=_safe_attribute,
        url_schemes={"data"},
        filter_style_properties=_STYLES,
    )
    return Markup(plain(cleaned))


def _is_too_large(html: str) -> bool:
    """Deep nesting makes the parsers slow, and then overflows their stack. Only the count of tags bounds it surely."""
    if html.count("<") > 2 * _MOST_CELLS:
        return True
    tags = Counter(re.findall(r"<([a-z]\w*)", html.lower()))
    # Rows and cells nest only through another table, except inside a drawing or a formula.
    flat = 0 if tags["svg"] or tags["math"] else tags["tr"] + tags["td"] + tags["th"]
    return tags.total() - flat + 3 * tags["table"] > _MOST_ELEMENTS


def _safe_attribute(tag: str, name: str, value: str) -> str | None:
    if name == "src":
        return value if _EMBEDDED_IMAGE.match(value) else None
    if name == "style":
        functions = {function.lower() for function in re.findall(r"(?<![\w-])([\w-]*)\(", value)}
        return value if functions <= _CSS_FUNCTIONS and "\\" not in value else None
    return value


@functools.cache
def _parser(*, blocks: bool) -> MarkdownIt:
    parser = MarkdownIt("js-default").disable(["reference", "autolink", *(() if blocks else _BLOCK_RULES)])
    parser.inline.ruler.before("emphasis", "times", _times_sign)
    return parser


def _times_sign(state: StateInline, silent: bool) -> bool:
    """Keep the stars of `2*3*4` and `2**8`, which as emphasis would read as 234."""
    if stars := _TIMES.match(state.src, state.pos):
        state.pending += "" if silent else stars[0]
        state.pos = stars.end()
    return bool(stars)


def _without_links(tokens: list[Token]) -> list[Token]:
    """A click on a link could carry data out, so the reader sees the whole address and cannot click it."""
    kept, address = [], ""
    for token in tokens:
        if token.type == "link_open":
            address = str(token.attrs["href"])
        elif token.type == "link_close":
            kept.append(Token("text", "", 0, content=f" ({address})"))
        elif token.type == "image" and not _EMBEDDED_IMAGE.match(source := str(token.attrs["src"])):
            kept.append(Token("text", "", 0, content=f"[image not loaded: {token.content or source}]"))
        else:  # Models put one fact on each line, and expect the lines to stay apart.
            kept.append(Token("hardbreak", "br", 0) if token.type == "softbreak" else token)
    return kept
