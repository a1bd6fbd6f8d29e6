"""The turns of a revised path: each is carried along with what its cells show now, marked stale, or asked anew."""

from collections.abc import Mapping, Sequence
from typing import Any

from stepwell.agent.modes import MODES
from stepwell.agent.run_scope import RunScope
from stepwell.cells.output_spec import Mismatch, OutputSpec
from stepwell.cells.transfer import load
from stepwell.events import (
    CallFinished,
    CellFinished,
    CellStarted,
    ContextReset,
    LoggedEvent,
    ModelFinished,
    Noticed,
    Rewound,
    Told,
    TurnEnded,
    TurnResumed,
    TurnStarted,
)
from stepwell.log.lineage.shown import shown_by
from stepwell.loop.gate import GatedCall
from stepwell.loop.halt import CancelScope, Halt
from stepwell.messages import ToolCall
from stepwell.prompt.observation import news, observe
from stepwell.prompt.render import paragraphs
from stepwell.session.replay.carrying import copy_of
from stepwell.session.replay.replay_report import ReplayedTurn
from stepwell.session.replay.revising import Revision
from stepwell.util.text import listed

_NEWS_CHARS = 8000


class TurnRevision(Revision):
    async def revise(self, events: Sequence[LoggedEvent], output_specs: Mapping[str, OutputSpec]) -> None:
        """`output_specs` has the types that the recorded questions asked for."""
        at = 0
        while at < len(events):
            end = _end_of_turn(events, at) if isinstance(first := events[at], TurnStarted) else at + 1
            if isinstance(first, TurnStarted):
                await self._turn(first, events[at:end], output_specs.get(first.id) or OutputSpec(first.output_schema))
            else:
                await self.follow([first])
            at = end
        if stale := [repr(turn.question[:80]) for turn in self.report.turns if turn.state == "stale"]:
            self.journal.note(Noticed(text=f"The answers to these questions are out of date: {listed(stale)}."))
        await self.journal.flush()

    async def _turn(self, started: TurnStarted, events: Sequence[LoggedEvent], spec: OutputSpec) -> None:
        before, report = self.new.head or "", self.report
        sizes = len(report.turns), len(report.divergences), len(report.answers)
        self.scope = RunScope(self.runtime.agent, CancelScope(), output_spec=spec)
        self.stale = "the question was edited" if started.id in self.change.edited else ""
        self.shown.begin_turn()
        ended = events[-1] if isinstance(events[-1], TurnEnded) and events[-1].status == "finished" else None
        may_ask = bool(self.stale or (self.change.ask and ended))
        done = 0
        while done < len(events) and not (may_ask and self.stale):
            await self.follow([events[done]])
            done += 1
        if may_ask and self.stale:
            del report.turns[sizes[0] :], report.divergences[sizes[1] :], report.answers[sizes[2] :]
            await self.journal.commit(Rewound(parent=before, left=self.new.head or ""))
            await self._ask_anew(self.change.edited.get(started.id, started.prompt), spec, events, done, ended)
        self.scope = RunScope(self.runtime.agent, CancelScope())

    async def _ask_anew(
        self, question: str, spec: OutputSpec, events: Sequence[LoggedEvent], done: int, old: TurnEnded | None
    ) -> None:
        namespace, reason = self.new.namespace, self.stale
        bound = [name for name, scope in namespace.bindings.items() if scope == "turn"]
        loaders = self.runtime.inherited.loaders
        bindings = {
            name: loaders[name] if name in namespace.lazy else load(namespace.given[name], self.journal.chunks)
            for name in bound
            if name not in namespace.lazy or name in loaders
        }
        versions = dict(self.new.graph.current)
        result = await self.runtime.ask(CancelScope(), question, spec, bindings)
        if result.status in ("cancelled", "aborted"):
            raise Halt(result.status, result.reason)
        for event in events[done:]:
            self.old.apply(event)
        recorded = self.old.namespace.manifest
        self.advance({**dict.fromkeys(self.recorded), **recorded}, self.catch_up())
        self.differences.beyond_snapshots.add("history")
        for event in events:
            self.shown.note(shown_by(event, self.old), [])
            for key in self.written(self.old.history.cells[event.cell]) if isinstance(event, CellFinished) else ():
                was_set = self.new.graph.current.get(key) is not versions.get(key)
                self.settle([key], "" if was_set else f"`{key}` came from a turn that was answered anew")
        self.report.ran += result.cells
        ended = self.new.turn.ended if self.new.turn and result.status == "finished" else None
        if ended is None:
            why = f"the model gave no new answer ({result.reason})"
            self.report.turns.append(ReplayedTurn(question, old and self.value_of(old), None, "stale", why))
            return
        turn = (
            self.compared(old, ended, reason) if old else ReplayedTurn(question, None, result.value, "changed", reason)
        )
        self.report.turns.append(turn)
        self.report.answers += [turn.after] if ended.answer else []

    async def carry(self, event: LoggedEvent) -> None:
        """Where anything has changed, the model's next request holds what it would have been shown."""
        match event:
            case TurnStarted():
                _, found, rest = event.text.rpartition(event.prompt)
                text = (
                    paragraphs(news(self.new, _NEWS_CHARS), found + rest) if self.report.ran and found else event.text
                )
                started = self.journal.note(copy_of(event, attempts=1, text=text))
                self.runtime.agent.output_specs[started.id] = self.scope.output_spec
            case Told(cause="news") if self.report.ran:
                self.journal.note(copy_of(event, text=news(self.new, _NEWS_CHARS) or event.text))
            case ContextReset(cause="compaction" | "repetition") if self.shown:
                pass
            case ModelFinished():
                await super().carry(self._with_edits(event))
            case CallFinished():
                await self._answer(event)
            case _:
                await super().carry(event)

    def _with_edits(self, reply: ModelFinished) -> ModelFinished:
        """The reply as if the model had written the edited cell."""
        for id, code in self.change.edited.items():
            cell = self.journal.tree.events[id]
            if isinstance(cell, CellStarted) and reply.message and any(_asks_for(call, cell) for call in reply.calls):
                text = reply.message.text.replace(cell.code.strip(), code.strip(), 1)
                message = reply.message.model_copy(
                    update={"text": text, "calls": _edited(reply.message.calls, cell, code)}
                )
                return reply.model_copy(update={"message": message, "calls": _edited(reply.calls, cell, code)})
        return reply

    async def _answer(self, old: CallFinished) -> None:
        """The result of a call that the model made itself: a cell, or a tool."""
        runs = self.new.history.runs.get(old.call.id)
        if runs and runs[-1].finished.output is not self.old.history.runs[old.call.id][-1].finished.output:
            cell, options = runs[-1], self.new.options
            text, outcome = (
                observe(cell, self.new, options.limits.result_chars),
                "error" if cell.finished.output.error else "ok",
            )
            images = cell.finished.output.images[-len(old.images) :] if old.images else ()
            self.journal.note(copy_of(old, text=text, whole=None, outcome=outcome, images=images, reused=True))
        elif old.call.name in self.runtime.agent.tools and not runs and self.calls.repeats(old):
            target = MODES[self.new.options.mode](self.scope).target(old.call.name)
            new = await self.scope.gate.call(GatedCall(old.call, old.key, target))
            self.shown.note(shown_by(old, self.old), shown_by(new, self.new))
        else:
            self.shown.note(shown_by(old, self.old), shown_by(old, self.old))
            self.calls.note_reused([] if old.call.name in ("python", "read_result") else [old])
            await super().carry(old)

    def end_turn(self, old: TurnEnded, **changes: Any) -> TurnEnded:
        if old.status != "finished":
            return super().end_turn(old)
        recorded = self.submitting(old)
        cell = recorded and self.carried[recorded.started.id]
        if cell and not cell.finished.answer:
            self.stale = self.stale or "its cell no longer submits an answer"
        if not (recorded and cell and (cell.started.edited or not recorded.finished.answer)):
            self.stale = self.stale or self.shown.in_answer(old, recorded)
        changes["stale"] = self.stale
        if cell and cell.finished.answer and cell.finished.answer != old.answer:
            changes |= {"text": MODES[self.new.options.mode](self.scope).text_of(cell.finished.answer), "reason": ""}
        ended = super().end_turn(old, **changes)
        self.report.answers += [load(ended.answer, self.journal.chunks)] if ended.answer and not self.stale else []
        return ended

    def value_of(self, ended: TurnEnded) -> Any:
        value = super().value_of(ended)
        try:
            return self.scope.output_spec.check(value) if ended.answer else value
        except Mismatch:
            return value


def _asks_for(call: ToolCall, cell: CellStarted) -> bool:
    return call.id == cell.call and call.arguments.get("code") == cell.code


def _edited(calls: Sequence[ToolCall], cell: CellStarted, code: str) -> tuple[ToolCall, ...]:
    return tuple(one.model_copy(update={"arguments": {"code": code}}) if _asks_for(one, cell) else one for one in calls)


def _end_of_turn(events: Sequence[LoggedEvent], start: int) -> int:
    """The position after the last event of the turn that begins at `start`, pauses included."""
    end = len(events)
    for at in range(start + 1, len(events)):
        if isinstance(events[at], TurnStarted):
            return min(end, at)
        if isinstance(events[at], TurnEnded):
            end = at + 1
        elif isinstance(events[at], TurnResumed):
            end = len(events)
    return end
