"""Checking that HTML made of untrusted text runs nothing, loads nothing and links nowhere."""

import re
from html.parser import HTMLParser

from stepwell.display.plain_text import plain

ATTACKS = [
    "</pre></title><script>alert(1)</script><img src=x onerror=alert(1)>",
    '<a href="javascript:alert(1)">a</a><form action="x"><input autofocus onfocus=alert(1)></form>',
    '<iframe src="x"></iframe><object data="x"></object><video poster="x"></video><meta http-equiv="refresh">',
    '<link rel="stylesheet" href="x"><style>@import "x"; b { background: url(x); position: fixed }</style><b>b</b>',
    r'<b style="background: u\72l(x)">b</b><i style="background: image-set(\'x\' 1x)">i</i><table background="x">',
    '<svg onload="alert(1)"><image href="x"/></svg><img src="data:text/html,x" srcset="x"><img src="//x">',
    "![a](x) [b](y) <http://x> [c][d]\n\n[d]: x\n\n[![e](x)](y) &#27;[2J &#x202e;",
]
_ACTIVE = {"script", "a", "link", "iframe", "form", "input", "object", "embed", "video", "svg", "base"}


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(str(html))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def assert_inert(self):
        for tag, attributes in self.tags:
            assert tag not in _ACTIVE
            assert not any(name.startswith("on") or name in ("href", "srcset", "background") for name in attributes)
            assert attributes.get("src", "data:image/").startswith("data:image/")
            assert not re.search(r"url|image-set|position|\\", attributes.get("style", ""))
            assert attributes.get("http-equiv") != "refresh"
        assert plain(self.text) == self.text
