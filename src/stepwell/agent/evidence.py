"""Whether an answer was computed from the inputs, or is only the model's word."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from stepwell.events import TurnEnded
from stepwell.log import CellRecord, View
from stepwell.log.lineage import typed
from stepwell.log.lineage.cell_access import ANSWER, OUTPUT
from stepwell.log.lineage.copying import holds
from stepwell.log.lineage.figures import Figure, figures_in
from stepwell.log.lineage.shown import ShownText, said, shown_until
from stepwell.log.lineage.statements import CellStatement
from stepwell.log.lineage.typed import Literal
from stepwell.log.lineage.unnamed import outside_paths
from stepwell.log.lineage.versions import Version
from stepwell.schema.state import FILE_PREFIX

_MOST_FIGURES = 1000
_MOST_HOPS = 20
_LEVELS = (0.01, 0.05, 0.95, 0.99)
"""Levels of significance, which an answer may state beside what it computed."""


@dataclass
class AnswerVerdict:
    doubt: str = ""
    """Why the answer counts as not computed; empty if it was."""
    unsupported: list[str] = field(default_factory=list)
    versions: list[Version] = field(default_factory=list)
    """What the answer rests on directly."""
    copied_from: list[ShownText] = field(default_factory=list)
    """The texts that showed the figures which the model typed."""


def judge(view: View, cells: list[CellRecord], ended: TurnEnded) -> AnswerVerdict:
    """For the turn that ran `cells`, which is the latest of `view`."""
    evidence = _Evidence(view, cells, ended.id)
    answer = next((cell for cell in reversed(cells) if ended.answer and cell.finished.answer == ended.answer), None)
    verdict = (
        evidence.of_value(view.graph.nodes[answer.started.id].writes[ANSWER], ended.text)
        if answer
        else evidence.of_prose(ended)
    )
    if not any(cell.finished.output.error is None for cell in cells):
        verdict.doubt = "no cell succeeded" if cells else "no cell ran"
    verdict.doubt = ended.stale or verdict.doubt
    return verdict


class _Evidence:
    def __init__(self, view: View, cells: list[CellRecord], end: str) -> None:
        self._view = view
        self._end = end
        nodes = [view.graph.nodes[cell.started.id] for cell in cells]
        self._outputs = [node.writes[OUTPUT] for node in nodes if OUTPUT in node.writes]
        self._doubts: dict[Version, str] = {}
        self._hops = 0

    def of_value(self, answer: Version, text: str) -> AnswerVerdict:
        literals = self._typed_into(answer, text)
        verdict = self._of_figures([figure for literal in literals for figure in literal.figures()], [answer])
        verdict.versions.append(answer)
        if verdict.unsupported:
            verdict.doubt = f"the model typed {verdict.unsupported[0]} into submit, and no output had shown it"
        else:
            verdict.doubt = self._doubt(answer)
        if not answer.write.sources and typed.unchanged_in(answer) and not verdict.copied_from:
            verdict.versions += self._outputs  # A word, such as "yes", is the model's reading of what it saw.
        return verdict

    def of_prose(self, ended: TurnEnded) -> AnswerVerdict:
        verdict = self._of_figures(figures_in(ended.text), self._outputs)
        verdict.versions += self._outputs  # Its words are the model's reading of all that the turn showed.
        if verdict.unsupported:
            verdict.doubt = f"nothing computed or showed {', '.join(verdict.unsupported[:5])}"
        return verdict

    def _typed_into(self, version: Version, text: str) -> list[Literal]:
        """What the model typed and `text` repeats: by way of variables and containers or, given data, by any way."""
        literals = typed.unchanged_in(version)
        if version.write.sources and self._has_data:
            typed_figures = (one for it in typed.literals_in(_typed_behind([version])) for one in it.figures())
            stated = {figure.ranges[0][0] for figure in figures_in(text)}
            literals += [Literal(one) for one in typed_figures if one.ranges[0][0] in stated and one.ranges[0][0] > 100]
        return [one for one in literals if not (version.write.sources and one.value in _LEVELS)]

    def _of_figures(self, figures: list[Figure], versions: list[Version]) -> AnswerVerdict:
        """A threshold that the code behind `versions` really applied is no guess."""
        verdict = AnswerVerdict()
        grounded = (one for one in versions if any(map(_is_given, one.ancestry()))) if figures else ()
        parameters = " ".join(str(one.value) for one in typed.parameters_in(_typed_behind(grounded)))
        for figure in list(dict.fromkeys(figures))[:_MOST_FIGURES]:
            if figure.is_in(self._said):
                continue
            if source := self._source(Literal(figure)):
                verdict.copied_from.append(source)
                verdict.versions += [source.version] if source.version else []
            elif not figure.is_in(parameters):
                verdict.unsupported.append(figure.text)
        return verdict

    @cached_property
    def _said(self) -> str:
        return said(self._view)

    @cached_property
    def _shown(self) -> list[ShownText]:
        return list(shown_until(self._view, self._end))

    def _source(self, literal: Literal, *, results_only: bool = False) -> ShownText | None:
        """The latest text that shows the literal and can be trusted. An output goes before a summary's samples."""
        for is_result in (True,) if results_only else (True, False):
            for shown in self._shown:
                if shown.is_result == is_result and _shows(shown, literal) and self._vouches(shown, literal):
                    return shown
        return None

    def _vouches(self, shown: ShownText, literal: Literal) -> bool:
        """Whether the text is evidence for the literal. It is not if it only repeats what the model typed."""
        if shown.version is None or not shown.version.node.by_model:
            return True
        echoed = (
            one.value if isinstance(one.value, str) else str(one) for one in self._typed_into(shown.version, shown.text)
        )
        return not any(holds(text, literal) for text in echoed) and not self._doubt(shown.version)

    def _doubt(self, version: Version) -> str:
        """Why a computed value cannot be trusted."""
        if version not in self._doubts:
            self._doubts[version] = "it rests on values that the model typed"  # It cannot vouch for itself.
            if self._hops < _MOST_HOPS:
                self._hops += 1
                self._doubts[version] = version.flaw or self._weigh(version)
                self._hops -= 1
        return self._doubts[version]

    def _weigh(self, version: Version) -> str:
        ancestry = version.ancestry()
        is_grounded = any(map(_is_given, ancestry))
        if not (is_grounded or self._has_data):
            return ""  # With no data, a question is answered by calculation alone.
        statements = _typed_behind([version])
        if typed.draws_rows(statements) and not re.search("(?i)random|simulat|synthetic|monte", self._said):
            return "it rests on rows that the model drew at random, and not on the data"
        for row in typed.rows_in(statements, tables_only=is_grounded):
            if not (holds(self._said, row) or (is_grounded and (row.is_common or self._source(row)))):
                return "it rests on rows that the model typed, and not on the data"
        return "" if is_grounded else self._weigh_without_input(version, statements)

    def _weigh_without_input(self, version: Version, statements: list[CellStatement]) -> str:
        """Arithmetic on the question's numbers counts, as does repeating what an output showed."""
        unchanged, keys = typed.unchanged_in(version), {key for one in statements for key in _dict_keys(one)}
        literals = [
            one for one in typed.literals_in(statements) if not (one.is_label and one.is_key) and one.value not in keys
        ]
        if unchanged and all(literal in unchanged for literal in literals):
            return (
                ""
                if all(map(self._is_backed, unchanged))
                else f"the model typed {unchanged[0]}, and no output had shown it"
            )
        known = [one for one in literals if holds(self._said, one) or self._source(one, results_only=True)]
        invented = [one for one in literals if one not in known and one.figures() and not self._is_harmless(one)]
        return "it rests on no input" if invented or (literals and not known) else ""

    def _is_backed(self, literal: Literal) -> bool:
        """For a value that is passed on as it was typed. Its figures are checked by themselves."""
        value = literal.value
        if literal.figures() or literal.is_label or (isinstance(value, str) and self._source(literal)):
            return True
        if value in self._view.graph.files():
            return True
        is_choice = not isinstance(value, str) or holds(self._said, literal)
        is_reading = is_choice or str(value).lower() in ("yes", "no") or len(str(value).split()) > 2
        return is_reading and any(not self._doubt(output) for output in self._outputs)

    def _is_harmless(self, literal: Literal) -> bool:
        """A common constant, or the end of a range that runs up to one of the question's numbers."""
        value = literal.value
        return literal.is_common or (isinstance(value, int) and holds(self._said, Literal(value - 1)))

    @cached_property
    def _has_data(self) -> bool:
        return any(_is_given(version) for version in self._versions() if not version.node.by_model)

    def _versions(self) -> Iterator[Version]:
        return (version for node in self._view.graph.nodes.values() for version in node.writes.values())


def _typed_behind(versions: Iterable[Version]) -> list[CellStatement]:
    """The model's own statements that went into these versions."""
    steps = dict.fromkeys(step for version in versions for step in version.ancestry() if step.node.by_model)
    return [statement for step in steps for statement in typed.statements_behind(step)]


def _dict_keys(statement: CellStatement) -> Iterator[object]:
    dicts = (part for own in statement.parts for part in ast.walk(own) if isinstance(part, ast.Dict))
    return (key.value for one in dicts for key in one.keys if isinstance(key, ast.Constant))


def _shows(shown: ShownText, literal: Literal) -> bool:
    """The samples in a summary hold many numbers by chance, so there a percent must be written as one."""
    figure = literal.value
    if isinstance(figure, Figure) and not shown.is_result and re.search("%|cent", figure.text):
        return figure.text in shown.text
    return holds(shown.text, literal)


def _is_given(version: Version) -> bool:
    """Whether it comes from outside the model: from the user, an input, a call, or a file that no cell wrote."""
    node, cell = version.node, version.node.cell
    if cell is None:
        return True
    if version.key.startswith(("state:", "class:")):
        return False
    statements = typed.statements_behind(version)
    if not node.by_model:
        is_import = all(isinstance(one.node, ast.Import | ast.ImportFrom) for one in statements)
        return version.key != OUTPUT and not (statements and is_import)
    if any(call.outcome == "ok" for call in cell.calls) or any("history" in one.names.loads for one in statements):
        return True
    return bool(outside_paths(statements)) and not any(
        key.startswith(FILE_PREFIX) for key in (*node.reads, *node.writes)
    )
