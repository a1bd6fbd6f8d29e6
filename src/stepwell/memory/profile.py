"""A lasting identity, with its memories, lessons and standing tasks."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from os import PathLike
from typing import Any, Literal, Self, get_args

from stepwell.errors import ConfigError, NotFound
from stepwell.events import new_id
from stepwell.memory.word_matching import line, rank, words
from stepwell.schema.record import Record
from stepwell.store import Store, open_store
from stepwell.util.masking import Masker

Clock = Callable[[], datetime]
StoreArgument = Store | str | PathLike[str] | None
Every = Literal["session", "once", "hourly", "daily"]

LEAST_CONFIDENCE = 0.3
MOST_LESSONS = 20
LONGEST_TEXT = 2000

_KEPT_PER_DAY = 0.99
_PERIODS = {"hourly": timedelta(hours=1), "daily": timedelta(days=1)}
_PROFILES = "profiles"


def utc_now() -> datetime:
    return datetime.now(UTC)


class _Fading(Record):
    text: str
    confidence: float
    time: datetime
    """When it was last stated or reinforced."""
    session: str | None = None
    """The session that it came from."""

    def _faded(self, now: datetime) -> Self:
        """A copy with the confidence at `now`. It is never stored, so no day is counted twice."""
        days = max(0.0, (now - self.time) / timedelta(days=1))
        return self.model_copy(update={"confidence": self.confidence * _KEPT_PER_DAY**days})


class Memory(_Fading):
    """A fact under a key."""

    key: str
    said: str | None = None
    """The user's own words, where the user stated it. These never fade."""


class Lesson(_Fading):
    """What a reflection drew from a turn."""

    id: str
    times: int = 1


class StandingTask(Record):
    """Work that is put to the model whenever it is due."""

    id: str
    text: str
    every: Every
    done: datetime | None = None
    done_in: tuple[str, ...] = ()
    """The latest sessions that did it."""

    def is_due(self, now: datetime, session: str | None = None) -> bool:
        if self.done is None:
            return True
        if self.every == "session":
            return session not in self.done_in
        return self.every != "once" and now - self.done >= _PERIODS[self.every]


class ProfileInfo(Record):
    """`score` runs from 0 to 1, and says how well the profile's work has gone."""

    name: str
    instructions: str = ""
    sessions: int = 0
    messages: int = 0
    score: float = 0.5


class ReflectionJob(Record):
    """A turn that awaits reflection."""

    id: str
    session: str
    time: datetime
    question: str
    transcript: str
    failures: int = 0


class ProfileState(ProfileInfo):
    """A profile's stored record. It is one record, so a job leaves the queue as its lessons are added."""

    lessons: tuple[Lesson, ...] = ()
    tasks: tuple[StandingTask, ...] = ()
    jobs: tuple[ReflectionJob, ...] = ()


class Profile:
    """A store's instructions, memories, lessons and tasks under one name. Its first use creates it."""

    def __init__(self, name: str, store: StoreArgument = None, clock: Clock = utc_now) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.@ -]{0,99}(?<! )", name):
            raise ConfigError(f"{name!r} cannot name a profile. Use letters, digits, dots and hyphens.")
        self.name = name
        self._store = open_store(store)
        self._clock = clock
        self._memories = f"memories/{name}"

    def __repr__(self) -> str:
        return f"Profile({self.name!r})"

    @staticmethod
    def names(store: StoreArgument = None) -> list[str]:
        """The profiles in a store."""
        return sorted(open_store(store).records.items(_PROFILES))

    def show(self) -> ProfileInfo:
        """The instructions, counts and score. Raises `NotFound` for a profile that was never used."""
        if (stored := self._store.records.get(_PROFILES, self.name)) is None:
            raise NotFound(f"There is no profile {self.name!r}. Profile.names() lists those in the store.")
        return ProfileInfo.model_validate(stored)

    def set_instructions(self, text: str) -> None:
        """Set the instructions that the profile's new sessions get."""
        self._change(lambda _: {"instructions": _checked(text, "The instructions", 100_000) if text else ""})

    def delete(self) -> None:
        """Remove the profile with all that it knows. Its sessions stay in the store."""
        self.show()
        for key in self._store.records.items(self._memories):
            self._store.records.delete(self._memories, key)
        self._store.records.delete(_PROFILES, self.name)

    def memories(self, query: str | None = None) -> list[Memory]:
        """The memories that match `query`, best first. With no query, all of them, the surest first."""
        now = self._now()
        stored = self._store.records.items(self._memories).values()
        alive = [memory for value in stored if (memory := _as_of(Memory.model_validate(value), now))]
        alive.sort(key=lambda m: (m.said is None, -m.confidence, now - m.time, m.key))
        return alive if query is None else rank(query, alive, lambda m: f"{m.key} {m.text} {m.said or ''}")

    def remember(self, key: str, text: str) -> Memory:
        """ProfileState a fact yourself. It never fades."""
        return self._remember(key, text, confidence=1, said=text)

    def forget(self, key: str) -> None:
        key = line(key, LONGEST_TEXT)
        if self._store.records.get(self._memories, key) is None:
            near = ", ".join(memory.key for memory in self.memories(key)[:5] or self.memories()[:5])
            raise NotFound(f"There is no memory {key!r}. " + (f"Try one of: {near}" if near else "None is stored."))
        self._store.records.delete(self._memories, key)

    def lessons(self) -> list[Lesson]:
        """The lessons with today's confidence, the surest first."""
        now = self._now()
        return [lesson._faded(now) for lesson in best_lessons(self._state().lessons, now)]

    def add_lesson(self, text: str, confidence: float = 0.8) -> None:
        """Add a lesson, or reinforce the same one."""
        text, now = _checked(text, "A lesson"), self._now()
        _check_confidence(confidence)
        self._change(lambda state: {"lessons": learn(state.lessons, text, confidence, now, None)})

    def remove_lesson(self, id: str) -> None:
        self._change(lambda state: {"lessons": _without(state.lessons, id, "lesson")})

    def tasks(self) -> list[StandingTask]:
        return list(self._state().tasks)

    def add_task(self, text: str, every: Every = "session") -> StandingTask:
        if every not in get_args(Every):
            raise ConfigError(f"A task cannot be due {every!r}. Use one of: {', '.join(get_args(Every))}.")
        task = StandingTask(id=_short_id(), text=_checked(text, "A task"), every=every)
        self._change(lambda state: {"tasks": (*state.tasks, task)})
        return task

    def remove_task(self, id: str) -> None:
        self._change(lambda state: {"tasks": _without(state.tasks, id, "task")})

    # What follows is for the rest of this package.

    def _now(self) -> datetime:
        return self._clock().astimezone(UTC)

    def _state(self) -> ProfileState:
        return ProfileState.model_validate(self._store.records.get(_PROFILES, self.name) or {"name": self.name})

    def _change(self, changes: Callable[[ProfileState], dict[str, Any]], *, create: bool = True) -> ProfileState:
        """Apply the changed fields to the stored state, atomically across processes."""
        state = ProfileState(name=self.name)

        def apply(stored: Any) -> Any:
            nonlocal state
            if stored is None and not create:
                return None
            state = ProfileState.model_validate(stored or {"name": self.name})
            state = state.model_copy(update=changes(state))
            return state.model_dump(mode="json")

        self._store.records.update(_PROFILES, self.name, apply)
        return state

    def _remember(
        self,
        key: str,
        text: str,
        *,
        confidence: float,
        said: str | None,
        session: str | None = None,
        time: datetime | None = None,
    ) -> Memory:
        """Store a memory and return what the key then holds. Only later words of the user replace theirs."""
        _check_confidence(confidence)
        kept = memory = Memory(
            key=line(_checked(key, "The key of a memory", 100), 100),
            text=Masker().mask(_checked(text, "A memory")),
            said=said and Masker().mask(_checked(said, "A memory")),
            confidence=confidence,
            session=session,
            time=time or self._now(),
        )

        def replace(stored: Any) -> Any:
            nonlocal kept
            old = Memory.model_validate(stored) if stored else None
            kept = old if old and old.said and (not said or (time and time < old.time)) else memory
            return kept.model_dump(mode="json")

        if self._store.records.get(_PROFILES, self.name) is None:
            self._change(lambda _: {})
        self._store.records.update(self._memories, memory.key, replace)
        return kept

    def _finish_task(self, id: str, session: str) -> None:
        def finish(state: ProfileState) -> dict[str, Any]:
            _without(state.tasks, id, "task")
            return {"tasks": tuple(done(task) if task.id == id else task for task in state.tasks)}

        def done(task: StandingTask) -> StandingTask:
            return task.model_copy(update={"done": self._now(), "done_in": (*task.done_in[-199:], session)})

        self._change(finish)


def best_lessons(lessons: tuple[Lesson, ...], now: datetime) -> tuple[Lesson, ...]:
    alive = [lesson for lesson in lessons if lesson._faded(now).confidence >= LEAST_CONFIDENCE]
    return tuple(sorted(alive, key=lambda lesson: -lesson._faded(now).confidence)[:MOST_LESSONS])


def learn(
    lessons: tuple[Lesson, ...], text: str, confidence: float, now: datetime, session: str | None
) -> tuple[Lesson, ...]:
    """Add a lesson, or reinforce one with the same words. A single changed word can reverse the meaning."""
    new = Lesson(id=_short_id(), text=text, confidence=confidence, time=now, session=session)
    old = next((lesson for lesson in best_lessons(lessons, now) if words(lesson.text) == words(text)), None)
    if old is not None:
        now = max(now, old.time)
        surest = max(old._faded(now).confidence, confidence)
        new = old.model_copy(update={"confidence": surest + (1 - surest) / 4, "time": now, "times": old.times + 1})
    return best_lessons((new, *(lesson for lesson in lessons if lesson is not old)), now)


def _as_of(memory: Memory, now: datetime) -> Memory | None:
    """The memory as it stands at `now`, if it is left. The model's wording fades; the user's does not."""
    faded = memory._faded(now)
    alive = faded.confidence >= LEAST_CONFIDENCE
    if memory.said is None:
        return faded if alive else None
    return memory.model_copy(update={"confidence": 1.0, "text": memory.text if alive else memory.said})


def _short_id() -> str:
    return "k" + new_id()[:5]  # The letter keeps a model from passing it as a number.


def _without(items: tuple[Any, ...], id: str, noun: str) -> tuple[Any, ...]:
    if all(item.id != id for item in items):
        known = ", ".join(item.id for item in items)
        raise NotFound(f"There is no {noun} {id!r}. " + (f"Try one of: {known}" if known else "None is stored."))
    return tuple(item for item in items if item.id != id)


def _checked(text: str, what: str, longest: int = LONGEST_TEXT) -> str:
    if not isinstance(text, str) or not 0 < len(text.strip()) <= longest:
        raise ConfigError(f"{what} must be text of 1 to {longest} characters.")
    return text.strip().encode(errors="replace").decode()


def _check_confidence(confidence: float) -> None:
    if not LEAST_CONFIDENCE <= confidence <= 1:
        raise ConfigError(f"A confidence must be between {LEAST_CONFIDENCE} and 1; less would not be kept.")
