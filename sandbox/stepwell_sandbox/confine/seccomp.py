"""The seccomp allow-list: which system calls may be made, and with which arguments.

The numeric flags below are the same on x86_64 and aarch64.
"""

import ctypes
import errno
import struct
from typing import NamedTuple

from stepwell_sandbox.confine import linux
from stepwell_sandbox.confine.syscalls import ARCHITECTURES, numbers

ALLOW = 0x7FFF0000
ERRNO = 0x00050000
KILL = 0x80000000

# Those that take a path are left to Landlock or to the mounts.
_UNCONDITIONAL = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close close_range
    dup dup2 dup3 pipe pipe2 sendfile copy_file_range fsync fdatasync ftruncate flock fadvise64 readahead
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getdents getdents64 getcwd chdir fchdir umask mkdir mkdirat rmdir unlink unlinkat
    rename renameat renameat2 link linkat symlink symlinkat
    brk munmap mremap mprotect msync mincore madvise membarrier get_mempolicy mbind
    futex set_robust_list set_tid_address rseq sched_yield sched_getaffinity sched_getparam
    sched_getscheduler sched_get_priority_max sched_get_priority_min getcpu arch_prctl exit exit_group wait4
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait rt_sigsuspend sigaltstack
    restart_syscall pause alarm getitimer setitimer nanosleep clock_nanosleep
    time times gettimeofday clock_gettime clock_getres timerfd_create timerfd_settime timerfd_gettime
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
    eventfd eventfd2 recvfrom getsockname getpeername getsockopt shutdown
    getpid getppid gettid getpgrp getuid geteuid getgid getegid getresuid getresgid getgroups
    getrlimit setrlimit getrusage getrandom uname sysinfo
"""
# shutil and others carry on when told that the file system has no extended attributes.
_ATTRIBUTES = "getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr fsetxattr"

# From this number on, calls are recent enough that libc falls back when they seem to be missing. That
# matters for clone3 and openat2, whose arguments lie in memory, where a filter cannot look.
_FIRST_RECENT_CALL = 424

_O_ACCMODE, _O_CREAT, _O_TRUNC, _O_ASYNC, _O_TMPFILE = 0o3, 0o100, 0o1000, 0o20000, 0o20000000
_S_ISUID, _S_ISGID = 0o4000, 0o2000
_MAP_SHARED, _MAP_ANONYMOUS, _MAP_GROWSDOWN = 0x1, 0x20, 0x100
_CLONE_AS_THREAD = 0x100 | 0x800 | 0x10000  # VM, SIGHAND, THREAD
_CLONE_OPTIONAL = 0x200 | 0x400 | 0x40000 | 0x80000 | 0x100000 | 0x200000 | 0x400000 | 0x1000000
_AF_UNIX, _SOCK_STREAM, _SOCK_TYPE = 1, 1, 0xF
_SIGKILL = 9
_F_SETFL = 4
# Duplicate, flags, locks and pipe size. F_SETOWN and leases would send signals to other processes.
_FCNTLS = (0, 1, 2, 3, 5, 6, 7, 36, 37, 38, 1030, 1031, 1032)
_IOCTLS = (0x541B, 0x5421, 0x5450, 0x5451)  # FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
_IOCTLS_FOR_WRITTEN_PAGES = (0xC020AA00, 0xC0606610)  # UFFDIO_REGISTER, PAGEMAP_SCAN; see docs/security.md
_FICLONE = 0x40049409
_PRCTLS = (2, 15, 16, 0x53564D41)  # GET_PDEATHSIG, SET_NAME, GET_NAME, SET_VMA


class _Is(NamedTuple):
    """Holds when the masked low half of an argument has this value. The kernel reads no more of an int."""

    argument: int
    value: int
    mask: int = 0xFFFFFFFF


class _Rule(NamedTuple):
    verdict: int
    conditions: tuple[_Is, ...]


def _allow(*conditions: _Is) -> _Rule:
    return _Rule(ALLOW, conditions)


def _fail(code: int, *conditions: _Is) -> _Rule:
    return _Rule(ERRNO | code, conditions)


def _has(argument: int, bits: int) -> _Is:
    return _Is(argument, bits, bits)


def _opening(flags: int) -> list[_Rule]:
    mode = flags + 1
    return [
        # Before ABI 3, Landlock lets O_TRUNC empty a file that is not opened for writing.
        *(_fail(errno.EACCES, _Is(flags, _O_TRUNC | how, _O_TRUNC | _O_ACCMODE)) for how in (0, _O_ACCMODE)),
        *(
            _fail(errno.EPERM, _has(flags, making), _has(mode, bit))
            for making in (_O_CREAT, _O_TMPFILE)
            for bit in (_S_ISUID, _S_ISGID)
        ),
        _allow(),
    ]


def _rules(pid: int, *, truncate: bool) -> dict[str, list[_Rule]]:
    """For each call, the first rule that holds decides. If none does, the call fails with EPERM."""
    to_itself = [_allow(_Is(0, pid))]
    on_itself = [_allow(_Is(0, 0)), *to_itself]
    return {
        "open": _opening(1),
        "openat": _opening(2),
        # RLIMIT_DATA counts neither shared memory nor stacks.
        "mmap": [
            _fail(errno.EPERM, _has(3, _MAP_SHARED | _MAP_ANONYMOUS)),
            _fail(errno.EPERM, _has(3, _MAP_GROWSDOWN)),
            _allow(),
        ],
        "clone": [_allow(_Is(0, _CLONE_AS_THREAD, 0xFFFFFFFF & ~_CLONE_OPTIONAL))],
        "fcntl": [
            *(_allow(_Is(1, command)) for command in _FCNTLS),
            _allow(_Is(1, _F_SETFL), _Is(2, 0, _O_ASYNC)),
        ],
        "ioctl": [
            *(_allow(_Is(1, request)) for request in (*_IOCTLS, *_IOCTLS_FOR_WRITTEN_PAGES)),
            _fail(errno.EOPNOTSUPP, _Is(1, _FICLONE)),
            _fail(errno.ENOTTY),
        ],
        "prctl": [
            *(_allow(_Is(0, option)) for option in _PRCTLS),
            _allow(_Is(0, linux.PR_SET_PDEATHSIG), _Is(1, _SIGKILL)),
        ],
        # A stream pair, which asyncio needs, talks only to itself. A datagram pair could send anywhere.
        "socketpair": [_allow(_Is(0, _AF_UNIX), _Is(1, _SOCK_STREAM, _SOCK_TYPE))],
        "sendto": [_allow(_Is(5, 0))],
        "kill": to_itself,
        "tkill": to_itself,
        "tgkill": to_itself,
        "prlimit64": on_itself,
        "sched_setaffinity": on_itself,
        # Other modes reserve disk space past RLIMIT_FSIZE.
        "fallocate": [_allow(_Is(1, 0)), _fail(errno.EOPNOTSUPP)],
        "truncate": [_allow()] if truncate else [],
        **{name: [_fail(errno.EOPNOTSUPP)] for name in _ATTRIBUTES.split()},
        **{name: [_allow()] for name in _UNCONDITIONAL.split()},
    }


_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16


def _op(code: int, operand: int, *, skip_unless: int = 0, skip_if: int = 0) -> bytes:
    return struct.pack("<HBBI", code, skip_if, skip_unless, operand)


def _decide(rules: list[_Rule]) -> list[bytes]:
    code: list[bytes] = []
    for verdict, conditions in rules:
        block = [_op(_RETURN, verdict)]
        for argument, value, mask in conditions:
            test = _op(_IF_EQUAL, value, skip_unless=len(block))
            block = [_op(_LOAD, _ARGUMENTS_AT + 8 * argument), _op(_AND, mask), test, *block]
        code += block
        if not conditions:
            return code
    return [*code, _op(_RETURN, ERRNO | errno.EPERM)]


def program(machine: str, pid: int, *, truncate: bool) -> bytes:
    """The filter as classic BPF. `truncate` says whether something else guards truncation by path."""
    known = numbers(machine)
    code = [
        _op(_LOAD, _ARCHITECTURE_AT),
        _op(_IF_EQUAL, ARCHITECTURES[machine], skip_if=1),
        _op(_RETURN, KILL),
        _op(_LOAD, _NUMBER_AT),
    ]
    for name, rules in _rules(pid, truncate=truncate).items():
        if name in known:
            block = _decide(rules)
            code += [_op(_IF_EQUAL, known[name], skip_unless=len(block)), *block]
    code += [
        _op(_IF_AT_LEAST, _FIRST_RECENT_CALL, skip_unless=1),
        _op(_RETURN, ERRNO | errno.ENOSYS),
        _op(_RETURN, ERRNO | errno.EPERM),
    ]
    return b"".join(code)


def install(code: bytes) -> None:
    set_mode_filter = 1
    buffer = ctypes.create_string_buffer(code)
    linux.call("seccomp", set_mode_filter, 0, struct.pack("HP", len(code) // 8, ctypes.addressof(buffer)))
