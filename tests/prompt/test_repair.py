from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell import ConfigError, Message, ToolCall
from stepwell.prompt.repair import repair
from support.script import assert_every_call_answered


def test_chat_completions_messages_are_imported_and_repaired():
    calls = [{"id": id, "function": {"name": "f", "arguments": '{"a": 1}'}} for id in ("c1", "c2")]
    repaired = repair(
        [
            {"role": "user", "content": "one"},
            {"role": "assistant", "content": ""},
            {"role": "user", "content": [{"type": "text", "text": "two"}]},
            {"role": "tool", "tool_call_id": "nobody", "content": "orphan"},
            {"role": "assistant", "content": None, "tool_calls": calls},
            {"role": "tool", "tool_call_id": "c2", "content": "first"},
            {"role": "tool", "tool_call_id": "c2", "content": "duplicate"},
        ]
    )
    assert [(m.role, m.call_id, m.is_error) for m in repaired] == [
        ("user", None, False),
        ("assistant", None, False),
        ("tool", "c1", True),
        ("tool", "c2", False),
    ]
    assert (repaired[0].text, repaired[3].text) == ("one\n\ntwo", "first")
    assert repaired[1].calls[0].arguments == {"a": 1}


def test_a_message_that_cannot_be_read_is_named():
    with pytest.raises(ConfigError, match="message 1"):
        repair([{"role": "user", "content": "hi"}, {"content": "no role"}])


IDS = st.sampled_from("abc")
MESSAGES = st.one_of(
    st.builds(Message, role=st.just("user"), text=st.sampled_from(["", " ", "hi"])),
    st.builds(Message, role=st.just("tool"), call_id=IDS, text=st.just("result")),
    st.builds(
        Message,
        role=st.just("assistant"),
        text=st.sampled_from(["", "so"]),
        calls=st.lists(st.builds(ToolCall, id=IDS, name=st.just("f")), max_size=3).map(tuple),
    ),
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(MESSAGES, max_size=10))
def test_any_history_is_repaired_into_a_valid_one(messages):
    repaired = repair(messages)
    assert_every_call_answered(repaired)
    ids = [call.id for message in repaired for call in message.calls]
    assert len(ids) == len(set(ids))
    assert all(a.role != b.role or a.role == "tool" for a, b in pairwise(repaired))
    assert all(message.text.strip() or message.calls for message in repaired)
    assert repair(repaired) == repaired
