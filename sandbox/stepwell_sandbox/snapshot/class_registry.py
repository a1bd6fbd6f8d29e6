"""Each class that a cell made has one key, so every pickle that names it gets the same class."""

from collections.abc import Iterable

from stepwell_sandbox.wire.constants import CLASS_PREFIX


class ClassRegistry:
    def __init__(self) -> None:
        self.by_key: dict[str, type] = {}
        self._keys: dict[int, str] = {}
        self.step = ""

    def key(self, cls: type) -> str:
        if id(cls) not in self._keys:
            ordinal = 0
            while (key := f"{CLASS_PREFIX}{self.step}:{cls.__name__}:{ordinal}") in self.by_key:
                ordinal += 1
            self.add(key, cls)
        return self._keys[id(cls)]

    def add(self, key: str, cls: type) -> None:
        self.by_key[key] = cls
        self._keys[id(cls)] = key

    def drop(self, keys: Iterable[str]) -> None:
        for key in list(keys):
            if key in self.by_key:
                del self._keys[id(self.by_key.pop(key))]


def is_class_key(name: str) -> bool:
    return name.startswith(CLASS_PREFIX)


def class_name(key: str) -> str:
    return key.rsplit(":", 2)[1]


def listed(names: Iterable[str]) -> str:
    """Name variables and classes in a notice."""
    return ", ".join(f"`{class_name(name) if is_class_key(name) else name}`" for name in names)
