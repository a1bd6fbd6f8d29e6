"""Under pauses, denials, cancels and faults: no unanswered call, no repeated effect and no changed prefix."""

import contextlib
import itertools
import random
from collections import Counter

import pytest

from stepwell import Hooks, Limits, ModelError, ScriptedModel, Session, tool
from stepwell.hooks import Abort, Pause
from support.script import assert_append_only, assert_every_call_answered, call, cell, cut


class Storm:
    def __init__(self, seed, mode):
        self.random, self.mode = random.Random(seed), mode
        self.numbers, self.effects, self.approved = itertools.count(), Counter(), set()
        self.model = ScriptedModel(self.reply)
        self.arguments = {
            "tools": [self.free, tool(self.guarded, approval=True)],
            "approve": self.approve,
            "hooks": Hooks(before_tool=self.before_tool, after_tool=self.after_tool),
        }
        self.session = Session(self.model, mode=mode, limits=Limits(retries=1, retry_seconds=0), **self.arguments)

    def sometimes(self, chance):
        return self.random.random() < chance

    def free(self, n: int) -> int:
        self.effects[n] += 1
        if self.sometimes(0.1):
            self.session.cancel()
        if self.sometimes(0.1):
            raise OSError("flaky")
        return n

    def guarded(self, n: int) -> int:
        self.effects[n] += 1 if n in self.approved else 100
        return n

    def approve(self, call):
        decision = self.random.choices(["approve", "deny", "pause", "quit"], [5, 2, 5, 1])[0]
        if decision == "approve":
            self.approved.add(call.arguments["n"])
        return decision

    def before_tool(self, call):
        return self.random.choices([None, Pause(), Abort()], [30, 2, 1])[0]

    def after_tool(self, call, result):
        return Abort() if self.sometimes(0.03) else None

    def picks(self):
        return [(self.random.choice(["free", "guarded"]), next(self.numbers)) for _ in range(self.random.randint(1, 3))]

    def code(self):
        return "\n".join(f"try: {name}({n})\nexcept Exception: pass" for name, n in self.picks())

    def reply(self, request):
        if self.sometimes(0.35):
            faults = [ModelError("down", "unavailable"), ModelError("bad", "request"), "", cut("so")]
            return self.random.choice(["Done.", "Done.", *faults])
        if self.mode == "fenced":
            return cell(self.code(), self.code())
        cells = [call("python", code=self.code())] if self.mode == "native" else []
        return [*cells, *(call(name, n=n) for name, n in self.picks())]

    def blow(self):
        with contextlib.suppress(ModelError):
            if self.session.status in ("paused", "failed", "cancelled") and self.sometimes(0.8):
                self.session.proceed()
            else:
                self.session.ask("Go on.")
        if self.sometimes(0.15):
            self.session.close()
            self.session = Session.resume(self.session.id, model=self.model, **self.arguments)


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 20))])
@pytest.mark.parametrize("mode", ["fenced", "native", "tools"])
def test_the_loop_keeps_its_promises(mode, seed):
    storm = Storm(seed, mode)
    try:
        for _ in range(40):
            storm.blow()
    finally:
        storm.session.close()
    assert len(storm.effects) > 5
    assert set(storm.effects.values()) == {1}
    assert_append_only(storm.model.requests)
    for request in storm.model.requests:
        assert_every_call_answered(request.messages)
    unanswered = set()
    for event in storm.session.transcript().events:
        assert not (event.kind == "model_started" and unanswered)
        unanswered |= {call.id for call in getattr(event, "calls", ())}
        unanswered -= {event.call.id} if event.kind == "call_finished" else set()
