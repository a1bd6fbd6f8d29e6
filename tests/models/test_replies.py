"""Replies as providers really send them, through a whole session."""

import pytest

from stepwell import Limits, Message, ModelError, ScriptedModel, Session, Usage
from stepwell.models import Reply, catalog
from support.asking import ask
from support.loopback import Response, sse
from support.script import call, cell
from support.wire_formats import ANTHROPIC, CHAT, GEMINI, PLAIN, RESPONSES


def item(text, phase):
    return {"type": "message", "role": "assistant", "phase": phase, "content": [{"type": "output_text", "text": text}]}


def test_a_cell_in_one_of_two_message_items_runs_once(server):
    add = cell("n += 1")
    for first, second in ((add, "Adding one."), (add, add), (f"I will add.\n{add}", add)):
        output = [item(first, "commentary"), item(second, "final_answer")]
        server.script += [Response({"output": output}), Response({"output": [item("Done.", "final_answer")] * 2})]
    with Session(RESPONSES.model(server), variables={"n": 0}) as s:
        for count in (1, 2, 3):
            assert (s.ask("Add one.").text, s.get("n")) == ("Done.", count)


@pytest.mark.parametrize(
    ("wire", "response"),
    [
        (GEMINI, Response(GEMINI.chunk([], finishReason="MALFORMED_FUNCTION_CALL"))),
        (GEMINI, Response(GEMINI.chunk([], finishReason="UNEXPECTED_TOOL_CALL"))),
        (CHAT, Response({"error": {"message": "error parsing tool call: raw='{', err=unexpected end"}}, 500)),
        (CHAT, Response({"error": {"message": "Failed to call a function.", "code": "tool_use_failed"}}, 400)),
        (CHAT, Response(sse([{"error": "error parsing tool call: raw='{'"}]))),
        (CHAT, Response(sse([CHAT.chunk({}, "function_call_filter: MALFORMED_FUNCTION_CALL"), "[DONE]"]))),
    ],
)
def test_the_model_is_told_of_a_call_that_the_server_could_not_parse(server, wire, response):
    server.script += [response, wire.response(PLAIN)]
    with Session(wire.model(server), mode="tools", limits=Limits(retries=0)) as s:
        assert s.ask("Go.").text == PLAIN.text
    assert "could not parse the call" in str(server.bodies[1])


def test_a_refusal_comes_with_the_providers_reason(server):
    details = {"type": "refusal", "category": "cyber", "explanation": "It asks for malware."}
    server.script.append(Response({"content": [], "stop_reason": "refusal", "stop_details": details}))
    with Session(ANTHROPIC.model(server), mode="tools") as s, pytest.raises(ModelError, match="asks for malware"):
        s.ask("Go.")


async def test_a_streamed_refusal_has_its_reason_too(server):
    delta = {"stop_reason": "refusal", "stop_details": {"category": "bio", "explanation": None}}
    server.script.append(Response(sse([{"type": "message_delta", "delta": delta}, {"type": "message_stop"}])))
    server.script.append(Response(GEMINI.chunk([], finishReason="RECITATION", finishMessage="It quotes a book.")))
    reasons = [(await ask(wire.model(server)))[0].reason for wire in (ANTHROPIC, GEMINI)]
    assert reasons == ["bio", "It quotes a book."]


def spender(name):
    def reply(request):
        message = Message(role="assistant", calls=(call("echo", n=len(request.messages)),))
        return Reply(message, usage=Usage(input_tokens=10_000))

    return ScriptedModel(reply, name=name)


def echo(n: int) -> int:
    return n


def test_a_cost_limit_holds_for_a_model_of_unknown_price_and_the_user_can_give_one(new_session):
    s = new_session(spender("anthropic:claude-sonnet-9"), mode="tools", tools=[echo], limits=Limits(cost=0.05))
    result = s.ask("Go.")
    assert (result.status, result.usage.steps, result.usage.cost) == ("limit", 2, pytest.approx(0.06))
    assert ["highest known price" in notice for notice in s.notices] == [True]
    s.configure(limits=Limits(cost=0.05, prices={"claude-sonnet-9": (1.1, 5)}))
    assert s.ask("Again.").usage.steps == 5
    assert not any("price" in message.text for message in s.messages)


def test_an_unknown_price_is_the_highest_of_the_nearest_family():
    million = Usage(output_tokens=1_000_000)
    haiku, opus, claude, stranger = (
        catalog.highest_cost(name, million) for name in ("claude-haiku-9", "claude-opus-9", "claude-ode-1", "zzyzx")
    )
    assert 5 <= haiku < opus <= claude
    assert stranger == catalog.UNKNOWN_FAMILY_PRICE[1]
