import copy
import time

import pytest

from stepwell.errors import ConfigError, InputError
from stepwell.memory import Rulebook, Skills, rulebook
from support.memory import open_memory, serving, use

INDEX = [
    {"uri": "finance/year.md", "description": "The fiscal year.", "tags": ["finance"]},
    {"uri": "/rules/tax.md", "name": "VAT rules", "description": "Tax.", "tags": ["finance", "draft"]},
    {"uri": "style.md", "description": "Charts."},
]
PAGES = {"/rules/index.json": {"documents": INDEX}, "/rules/finance/year.md": "It starts in April."}


def names(skills):
    return [skill.name for skill in skills.all() if skill.scope != "bundled"]


async def test_documents_are_fetched_on_demand_and_serve_when_the_server_is_down(store, clock):
    pages = dict(PAGES)
    with serving(pages) as server:
        sources = [server.url + "/rules/index.json"]
        session = await open_memory(store, clock, None, sources)
        assert "- finance-year: The fiscal year. [finance]" in session.system_text()
        assert (session.notices, server.asked) == ([], ["/rules/index.json"])
        assert await use(session, "read_skill", "finance-year") == "It starts in April."
        pages["/rules/finance/year.md"] = "It starts in May."
        assert await use(session, "read_skill", "finance-year") == "It starts in April."
        clock.advance(hours=1)
        assert await use(session, "read_skill", "finance-year") == "It starts in May."
        pages.clear()
        pages["/rules/index.json"] = "<html>Log in</html>"
        clock.advance(days=1)
        session = await open_memory(store, clock, None, sources)
        assert "Using the copy from 2030-01-01" in session.notices[0]
        text = await use(session, "read_skill", "finance-year")
        assert "copy from 2030-01-01" in text and text.endswith("It starts in May.")
        with pytest.raises(InputError, match="404"):
            await use(session, "read_skill", "style")
    assert "cannot be reached" in (await open_memory(store, clock, None, sources)).notices[0]


def test_patterns_choose_documents_and_exclusion_wins(store):
    with serving(PAGES) as server:
        for patterns, expected in [
            ({}, ["finance-year", "vat-rules", "style"]),
            ({"include": "finance", "exclude": ["draft"]}, ["finance-year"]),
            ({"include": ["style.md", "VAT*"]}, ["vat-rules", "style"]),
            ({"exclude": "finance/*"}, ["vat-rules", "style"]),
        ]:
            assert names(Skills([str(Rulebook(server.url + "/rules/index.json", **patterns))], store)) == expected


def test_a_rulebook_survives_as_a_plain_string():
    book = Rulebook("https://example.com/i.json?v=1", include=["a&b #c", "d*"], exclude="é")
    for again in (Rulebook(str(book)), copy.deepcopy(book)):
        assert (again.url, again.include, again.exclude) == (book.url, ("a&b #c", "d*"), ("é",))
    for bad in (
        "ftp://example.com/i",
        "https://a:b@example.com/i",
        "https://example.com/i#exlude=a",
        "http://",
    ):
        with pytest.raises(ConfigError):
            Rulebook(bad)


def test_no_request_leaves_the_origin_of_the_index(store):
    with serving({"/a.md": "canary"}) as other:
        elsewhere = other.url + "/a.md"
        uris = ["moved.md", "away.md", elsewhere, elsewhere.removeprefix("http:"), "file:///a.md"]
        pages = {
            "/i.yaml": "".join(f"- uri: {uri}\n  description: x\n" for uri in uris) + "- junk",
            "/moved.md": lambda handler: handler.reply(302, location="/new.md"),
            "/new.md": "Moved.",
            "/away.md": lambda handler: handler.reply(302, location=elsewhere),
        }
        with serving(pages) as server:
            skills = Skills([server.url + "/i.yaml"], store)
            assert names(skills) == ["moved", "away"]
            assert "4 unusable entries" in skills.notices[0]
            assert skills.get("moved").read() == "Moved."
            with pytest.raises(InputError, match="redirects to another"):
                skills.get("away").read()
    assert other.asked == []


def drip(handler):
    handler.reply(200)
    while True:
        handler.wfile.write(b" ")
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (drip, "did not answer within"),
        (lambda handler: handler.reply(200, " " * 2_000_000), "more than"),
        (lambda handler: handler.reply(302, location="/i"), "without end"),
        (lambda handler: handler.reply(200, "x", content_encoding="gzip"), "compressed"),
    ],
)
def test_a_fetch_is_bounded(store, monkeypatch, page, cause):
    if page is drip:
        monkeypatch.setattr(rulebook, "_SECONDS", 0.2)
    with serving({"/i": page}) as server:
        [notice] = Skills([server.url + "/i"], store).notices
    assert cause in notice and "Going on without it" in notice


def test_an_added_rulebook_serves_later_sessions_until_it_is_removed(store):
    with serving(PAGES) as server:
        url = server.url + "/rules/index.json"
        Skills(store=store).add(Rulebook(url, exclude="finance"))
        assert names(Skills(store=store)) == ["style"]
        Skills(store=store).remove(url)
        assert names(Skills(store=store)) == []
