"""Landlock: which files may be read and written."""

import fcntl
import os
import resource
import stat
import struct
from collections.abc import Iterable

from stepwell_sandbox.confine import limits, linux

TRUNCATE_ABI = 3

_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_READ_DIR = 1 << 3
_REMOVE_DIR = 1 << 4
_REMOVE_FILE = 1 << 5
_MAKE_DIR = 1 << 7
_MAKE_REG = 1 << 8
_MAKE_SYM = 1 << 12
_REFER = 1 << 13
_TRUNCATE = 1 << 14

_READ = _READ_FILE | _READ_DIR
_WRITE = _READ | _WRITE_FILE | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_REG | _MAKE_SYM | _REFER | _TRUNCATE
_FOR_FILES = _READ_FILE | _WRITE_FILE | _TRUNCATE

# How many file rights each ABI knows. All are denied unless a rule gives them. Later ABIs add only
# rights over sockets, of which seccomp allows none.
_RIGHTS = {1: 13, 2: 14, 3: 15, 4: 15, 5: 16}
_TCP_ABI, _SCOPE_ABI = 4, 6
_CREATE_RULESET_VERSION = 1
_RULE_PATH_BENEATH = 1


def version() -> int:
    return linux.call("landlock_create_ruleset", 0, 0, _CREATE_RULESET_VERSION)


def restrict(abi: int, *, read: Iterable[str], write: Iterable[str]) -> None:
    """Deny this thread every file but these, using only what version `abi` offers."""
    handled = (1 << _RIGHTS[min(abi, max(_RIGHTS))]) - 1
    bind_and_connect = 0b11 if abi >= _TCP_ABI else 0
    abstract_sockets_and_signals = 0b11 if abi >= _SCOPE_ABI else 0
    attributes = struct.pack("QQQ", handled, bind_and_connect, abstract_sockets_and_signals)
    ruleset = linux.call("landlock_create_ruleset", attributes, len(attributes))
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for path, rights in (dict.fromkeys(read, _READ) | dict.fromkeys(write, _WRITE & handled)).items():
        _allow(ruleset, path, rights, keep_from=limits.OPEN_FILES if most_files > 2 * limits.OPEN_FILES else 0)
    linux.call("landlock_restrict_self", ruleset)
    os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int, keep_from: int) -> None:
    try:
        target = os.open(path, os.O_PATH | os.O_CLOEXEC)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return  # A cell that opens this path gets the same error.
    if not stat.S_ISDIR(os.fstat(target).st_mode):
        rights &= _FOR_FILES
    linux.call("landlock_add_rule", ruleset, _RULE_PATH_BENEATH, struct.pack("=Qi", rights, target))
    # A rule names an inode, and /proc and 9p (WSL's /mnt/c) make new ones for files that nobody holds open.
    # An O_PATH descriptor reads nothing, and its high number leaves the low ones to cells.
    fcntl.fcntl(target, fcntl.F_DUPFD_CLOEXEC, keep_from)
    os.close(target)
