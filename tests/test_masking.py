import hashlib
import random
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell.util.masking import MASK, Masker

# Made up, and put together here so that secret scanners pass this file by.
NOISE = "Zq7Lm2Xv9Rt4Bn6Kc1Wd8Hs3Jf5Gp0YaQe4Tu7Io2Pl9Mk"
KEY = "my.own+key/" + NOISE[:6]
PEM = "-----BEGIN RSA PRIVATE" + " KEY-----"
END = "-----END RSA PRIVATE KEY-----"
SECRETS = [
    ("the key is ", KEY, "."),
    ("glued", KEY, "on"),
    ("curl -H 'X: Bearer ", NOISE, "'"),
    ("bearer ", "123e4567-e89b-12d3-a456-426614174000", "\n"),
    ("{'Authorization': 'Bearer ", "hunter", "'}"),
    ("Authorization: Basic ", "dXNlcjpwYXNz", "\r\n"),
    ("OPENAI_API_KEY=", "sk-" + "proj-" + NOISE, "\n"),
    (r"'line\n", "sk-" + "ant-api03-" + NOISE, r"\n'"),
    ("id ", "AKIA" + "ABCDEFGH23456777", ","),
    ("aws_secret_access_key = ", NOISE[:38] + "/+", "\n"),
    ('"SecretAccessKey": "', NOISE[:40], '"'),
    ("?key=", "AIza" + NOISE[:35], "&alt=json"),
    ("", "ghp_" + NOISE[:36], ""),
    ("", "xoxb-" + "1234567890-" + NOISE[:24], " "),
    ("jwt=", f"eyJ{NOISE}.eyJ{NOISE}.{NOISE}", ";"),
    ("AccountKey=", NOISE + "==", ";Endpoint"),
    (PEM, f"\n{NOISE}\n{NOISE}==\n", END + " and on"),
    (PEM, rf"\nProc-Type: 4,ENCRYPTED\n{NOISE}\n", END),
    (PEM, f"\n{NOISE}", ""),
    ("postgresql://ana:", "pw", "@db.example:5432/sales"),
    ("redis://:", "p@ss#1", "@cache"),
    ("jdbc:mysql://db/x?user=ana&password=", "hunter2", "&ssl=1"),
]
ORDINARY = [
    hashlib.sha256(b"x").hexdigest(),
    hashlib.sha1(b"x").hexdigest(),
    str(uuid.UUID(int=2**100 + 12345)),
    "The bearer of bad news sold Bearer Bonds and bearer instruments/securities.",
    "Authorization: Bearer token",
    "Authorization: Bearer <token>",
    "Authorization: Basic authentication",
    f"task-{NOISE} risk-{NOISE}",
    "sk-learn-is-a-well-known-library-2024",
    "ASIAPACIFICOPERATION ASIAPACIFICREGION001",
    "https://example.com:8080/a@b http://host:80,ana@example.com http://host:80?to=a@b",
    "https://example.com,12:30,ana@example.com ssh://git@example.com:org/repo",
    "postgresql://{user}:{password}@{host}/db",
    f"A file that starts with {PEM} holds a key.",
    f"-----BEGIN PUBLIC KEY-----\n{NOISE}\n-----END PUBLIC KEY-----",
    f"data:image/png;base64,{NOISE * 5}",
]


def streamed(masker, pieces):
    stream = masker.stream()
    return "".join(map(stream.feed, pieces)) + stream.flush()


@pytest.mark.parametrize(("before", "secret", "after"), SECRETS, ids=range(len(SECRETS)))
def test_a_secret_is_hidden_and_its_surroundings_stay(before, secret, after):
    masker, text, hidden = Masker([KEY]), before + secret + after, before + MASK + after
    assert masker.mask(text) == hidden
    assert masker.mask(hidden) == hidden
    assert streamed(masker, text) == hidden


@pytest.mark.parametrize("text", ORDINARY, ids=range(len(ORDINARY)))
def test_ordinary_data_is_left_alone(text):
    assert Masker([KEY]).mask(text) == text
    assert streamed(Masker([KEY]), text) == text


@pytest.mark.parametrize("key", ["", "x", "test", "ollama", "EMPTY", "lm-studio", "placeholder", "12345678"])
def test_a_placeholder_key_is_not_a_secret(key):
    text = f"a {key} b"
    assert Masker([key]).mask(text) == Masker([key]).scrub(text) == text


def test_scrubbing_stars_out_only_configured_keys_and_keeps_the_length():
    masker, text = Masker([f" {KEY}\n", KEY + "more"]), f"{KEY}more, {KEY}, Bearer {NOISE}"
    expected = f"{'*' * (len(KEY) + 4)}, {'*' * len(KEY)}, Bearer {NOISE}"
    assert masker.scrub(text) == expected
    assert masker.scrub(b"\xff" + text.encode()) == b"\xff" + expected.encode()


def test_overlapping_keys_leave_no_part_showing():
    assert Masker(["abcdef123456", "123456ghijkl"]).mask("<abcdef123456ghijkl>") == f"<{MASK}>"


@pytest.mark.parametrize("text", ["Total: 42", "The bearer ", "see https://example.com/a", "rows", "done.\n"])
def test_a_stream_holds_back_nothing_that_cannot_become_a_secret(text):
    assert Masker([KEY]).stream().feed(text) == text


def test_a_stream_releases_a_false_start_with_the_next_piece():
    stream = Masker([KEY]).stream()
    assert [stream.feed("it is my.o"), stream.feed("h no!"), stream.flush()] == ["it is ", "my.oh no!", ""]


FRAGMENTS = [part for secret in SECRETS for part in (*secret, "".join(secret))] + ORDINARY + [" ", "\n", "@"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12), st.integers(0, 1000))
def test_a_stream_gives_the_same_text_however_it_is_split(fragments, seed):
    text = "".join(fragments)
    cuts = sorted(random.Random(seed).choices(range(len(text) + 1), k=12))
    pieces = [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    assert streamed(Masker([KEY]), pieces) == Masker([KEY]).mask(text)
