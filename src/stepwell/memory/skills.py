"""Finds, adds and removes skills."""

import os
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from pathlib import Path

from stepwell.errors import ConfigError, InputError, NotFound
from stepwell.memory.profile import Clock, StoreArgument, utc_now
from stepwell.memory.rulebook import Rulebook, RulebookCache, load_rulebook
from stepwell.memory.skill import MANIFEST, FolderSkill, Scope, Skill, is_inside, load_skill
from stepwell.memory.word_matching import rank
from stepwell.store import open_store
from stepwell.util.atomic import atomic_path

Source = str | PathLike[str]

_RULEBOOKS = "rulebooks"


class Skills:
    """The skills that a session with `skills=sources` sees. By name, workspace beats user beats bundled."""

    def __init__(
        self, sources: Source | Iterable[Source] = (), store: StoreArgument = None, clock: Clock = utc_now
    ) -> None:
        self._given = [_source(s) for s in ([sources] if isinstance(sources, str | PathLike) else sources)]
        self._store = open_store(store)
        self._cache = RulebookCache(self._store, clock)
        self._own: dict[str, Path] = {
            "workspace": Path.cwd() / ".stepwell/skills",
            "user": self._store.path / "skills",
        }
        self._shared = {
            "workspace": Path.cwd() / ".agents/skills",
            "user": Path(os.path.expanduser("~/.agents/skills")),
        }
        self._found: tuple[dict[str, Skill], list[str]] | None = None

    @property
    def notices(self) -> list[str]:
        """What was skipped, and why."""
        return self._discover()[1]

    def all(self) -> list[Skill]:
        return list(self._discover()[0].values())

    def get(self, name: str) -> Skill:
        if (skill := self._discover()[0].get(name)) is None:
            near = ", ".join(skill.name for skill in (self.search(name) or self.all())[:10])
            raise NotFound(f"There is no skill {name!r}. Try one of: {near}")
        return skill

    def search(self, query: str) -> list[Skill]:
        """Matches in name, description or tags, then those only in the text."""
        by_label = rank(query, self.all(), lambda s: " ".join([s.name, s.description, *s.tags]))
        named = {skill.name for skill in by_label}
        return by_label + rank(query, [s for s in self.all() if s.name not in named], lambda s: s._searchable())

    def add(self, source: Source, *, workspace: bool = False) -> list[Skill]:
        """Copy in a skill or a folder of skills, or subscribe to a rulebook. Returns the added skills."""
        origin = _source(source)
        scope: Scope = "workspace" if workspace else "user"
        if workspace and isinstance(origin, Rulebook):
            raise ConfigError("A rulebook is kept in the store, not the workspace. Add it for the user.")
        skills, notices = self._load(origin, scope)
        if not skills or (notices and isinstance(origin, Path)):
            raise InputError(notices[0] if notices else f"{source} holds no skill. Look for a {MANIFEST}.")
        self._found = None
        if isinstance(origin, Rulebook):
            self._store.records.put(_RULEBOOKS, origin.url, {"rulebook": str(origin)})
            return skills
        for skill in skills:
            if os.path.lexists(self._own[scope] / skill.name):
                raise ConfigError(f"There is already a {scope} skill {skill.name}. Remove it first.")
        return [load_skill(_copy(Path(s.location), self._own[scope] / s.name), scope) for s in skills]

    def remove(self, name: str) -> None:
        """Delete an added skill by its name, or unsubscribe from a rulebook by its URL."""
        url = name.partition("#")[0]
        if self._store.records.get(_RULEBOOKS, url) is not None:
            self._store.records.delete(_RULEBOOKS, url)
        else:
            skill = self.get(name)
            entries = (entry for folder in self._own.values() for entry in folder.glob("*"))
            entry = next((entry for entry in entries if os.path.realpath(entry) == skill.location), None)
            if entry is None:
                how = "Remove its rulebook by URL" if "://" in skill.location else "Delete it there"
                how = "To replace it, add one of the same name" if skill.scope == "bundled" else how
                raise ConfigError(f"The skill {name} was not added here; it comes from {skill.location}. {how}.")
            if entry.is_symlink():
                entry.unlink()
            else:
                shutil.rmtree(entry)
        self._found = None

    def _libraries(self) -> tuple[list[Path], list[str]]:
        """The folders that cells may read and import from, and notices."""
        folders: list[Path] = []
        notices: list[str] = []
        owners: dict[str, str] = {}
        for skill in self.all():
            if not isinstance(skill, FolderSkill) or not (modules := skill.modules()):
                continue
            # The skill's own folder is there for the files that its helpers read.
            for folder in dict.fromkeys([*modules.values(), skill.folder]):
                if not (is_inside(self._store.path, folder) or is_inside(Path.cwd(), folder)):
                    folders.append(folder)
                elif folder in modules.values():
                    notices.append(
                        f"Cells may not read {folder}, which holds the working folder or the store. "
                        f"Move the helpers of the skill {skill.name} into scripts/."
                    )
            for module in modules:
                if (owner := owners.setdefault(module, skill.name)) != skill.name:
                    notices.append(f"The helper {module} of the skill {skill.name} is hidden by that of {owner}.")
        return folders, notices

    def _missing(self) -> list[Path]:
        return [source for source in self._given if isinstance(source, Path) and not os.path.exists(source)]

    def _discover(self) -> tuple[dict[str, Skill], list[str]]:
        if self._found is None:
            with ThreadPoolExecutor(8) as pool:  # Servers that are down are waited for side by side.
                loaded = list(pool.map(lambda place: self._load(*place), self._places().items()))
            named: dict[str, Skill] = {}
            for skill in (skill for skills, _ in loaded for skill in skills):
                named.setdefault(skill.name, skill)
            self._found = named, [notice for _, notices in loaded for notice in notices]
        return self._found

    def _places(self) -> dict[Path | Rulebook, Scope]:
        places: dict[Path | Rulebook, Scope] = dict.fromkeys(self._given, "workspace")
        scope: Scope
        for scope in ("workspace", "user"):
            for folder in filter(os.path.isdir, (self._own[scope], self._shared[scope])):
                places.setdefault(folder, scope)
        given = {source.url for source in self._given if isinstance(source, Rulebook)}
        for url, stored in sorted(self._store.records.items(_RULEBOOKS).items()):
            if url not in given:  # Or it would bring back what the given patterns exclude.
                places[Rulebook(stored["rulebook"])] = "user"
        places[Path(__file__).parent / "bundled"] = "bundled"
        return places

    def _load(self, source: Path | Rulebook, scope: Scope) -> tuple[list[Skill], list[str]]:
        if isinstance(source, Rulebook):
            return load_rulebook(source, scope, self._cache)
        try:
            entries = [source] if os.path.lexists(source / MANIFEST) else sorted(source.iterdir())
        except OSError as error:
            return [], [f"The skills in {source} cannot be read: {error.strerror}."]
        skills: list[Skill] = []
        notices = []
        for folder in entries:
            if os.path.lexists(folder / MANIFEST) and (folder == source or not folder.name.startswith(".")):
                try:
                    skills.append(load_skill(folder, scope))
                except InputError as error:
                    notices.append(f"The skill in {folder} is skipped: {error}.")
        return skills, notices


def _source(source: Source) -> Path | Rulebook:
    if isinstance(source, str) and "://" in source:
        return Rulebook(source)
    path = Path(source).expanduser().absolute()
    return path.parent if path.name == MANIFEST else path


def _copy(folder: Path, target: Path) -> Path:
    """Copy a skill's folder atomically, without links that lead out of it."""

    def unwanted(parent: str, names: list[str]) -> list[str]:
        paths = (Path(parent, name) for name in names)
        return [
            path.name
            for path in paths
            if path.name.startswith((".", "__pycache__"))
            or not is_inside(path, folder)
            or is_inside(target, path)
            or (path.is_symlink() and not path.is_file())
        ]

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(target) as draft:
            shutil.copytree(folder, draft, ignore=unwanted)
    except OSError as error:
        raise InputError(f"The skill in {folder} cannot be copied to {target}: {error}") from None
    return target
