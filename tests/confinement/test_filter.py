"""The seccomp program, run by a small BPF interpreter, so that both architectures are tested on either."""

import errno
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from stepwell_sandbox.confine import seccomp
from stepwell_sandbox.confine.syscalls import ARCHITECTURES, numbers

PID = 4242
OK = 0
THREAD, FORK, NEW_NETWORK = 0x3D0F00, 0x1200011, 0x40000000

HEADERS = {"x86_64": "asm/unistd_64.h", "aarch64": "asm-generic/unistd.h"}
# What arm64 asks of the generic table.
WANTED = ["RENAMEAT", "NEW_STAT", "SET_GET_RLIMIT", "SYS_CLONE3", "MEMFD_SECRET"]

FORBIDDEN = """
    socket connect bind listen accept accept4 sendmsg sendmmsg execve execveat fork vfork clone3 ptrace
    process_vm_readv process_vm_writev pidfd_open pidfd_getfd pidfd_send_signal rt_sigqueueinfo
    rt_tgsigqueueinfo chmod fchmod fchmodat chown fchown lchown fchownat utime utimes futimesat utimensat
    setxattr fsetxattr removexattr mknod mknodat openat2 open_by_handle_at memfd_create memfd_secret shmget
    shmat msgget semget mq_open io_uring_setup io_setup bpf perf_event_open userfaultfd keyctl add_key mount
    umount2 unshare setns chroot pivot_root setuid setsid setpgid capset setpriority inotify_add_watch syslog
""".split()  # noqa: SIM905


def evaluate(program, architecture, number, arguments=()):
    data = struct.pack("<IIQ6Q", number, architecture, 0, *arguments, *[0] * (6 - len(arguments)))
    instructions = list(struct.iter_unpack("<HBBI", program))
    at = accumulator = 0
    while True:
        code, if_true, if_false, operand = instructions[at]
        at += 1
        match code:
            case 0x20:
                (accumulator,) = struct.unpack_from("<I", data, operand)
            case 0x54:
                accumulator &= operand
            case 0x15:
                at += if_true if accumulator == operand else if_false
            case 0x35:
                at += if_true if accumulator >= operand else if_false
            case 0x06:
                return operand
            case _:
                raise AssertionError(f"unknown instruction {code:#x}")


def outcome(machine, number, arguments=(), *, truncate=True):
    program = seccomp.program(machine, PID, truncate=truncate)
    verdict = evaluate(program, ARCHITECTURES[machine], number, arguments)
    return OK if verdict == seccomp.ALLOW else verdict - seccomp.ERRNO


@pytest.fixture(params=ARCHITECTURES, scope="module")
def machine(request):
    return request.param


@pytest.fixture(scope="module")
def kernel_numbers(machine):
    include = Path("/usr/include")
    header = next((p for pattern in ("", "*/") for p in include.glob(pattern + HEADERS[machine])), None)
    if header is None or not shutil.which("cpp"):
        pytest.skip(f"needs cpp and the kernel's headers for {machine}")
    command = ["cpp", "-dM", *(f"-D__ARCH_WANT_{name}" for name in WANTED), header]
    macros = dict(re.findall(r"#define (__NR\w+) (\w+)", subprocess.check_output(command, text=True)))
    values = {name[5:]: macros.get(value, value) for name, value in macros.items() if name[:5] == "__NR_"}
    return {name: int(value) for name, value in values.items() if value.isdigit()}


def test_numbers_match_the_kernel_headers(machine, kernel_numbers):
    named = {*seccomp._rules(PID, truncate=True), *numbers("x86_64")}
    assert numbers(machine) == {name: kernel_numbers[name] for name in named & kernel_numbers.keys()}


def test_every_rule_names_a_real_call():
    assert seccomp._rules(PID, truncate=True).keys() <= numbers("x86_64").keys()


def test_dangerous_calls_are_refused(machine, kernel_numbers):
    present = [name for name in FORBIDDEN if name in kernel_numbers]
    assert len(present) >= len(FORBIDDEN) - 9  # aarch64 lacks the old forms.
    assert [name for name in present if outcome(machine, kernel_numbers[name]) == OK] == []


def test_calls_off_the_list_are_refused_and_recent_ones_seem_missing(machine):
    program = seccomp.program(machine, PID, truncate=True)
    x32 = [0x40000000 | number for number in numbers(machine).values()]
    for number in {*range(600), *x32} - set(numbers(machine).values()):
        expected = errno.EPERM if number < 424 else errno.ENOSYS
        assert evaluate(program, ARCHITECTURES[machine], number) == seccomp.ERRNO | expected


def test_another_calling_convention_ends_the_process(machine):
    i386, arm = 0x40000003, 0x40000028
    for architecture in {i386, arm, *ARCHITECTURES.values()} - {ARCHITECTURES[machine]}:
        assert evaluate(seccomp.program(machine, PID, truncate=True), architecture, 0) == seccomp.KILL


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("read", (), OK),
        ("clone", (THREAD,), OK),
        ("clone", (FORK,), errno.EPERM),
        ("clone", (THREAD | NEW_NETWORK,), errno.EPERM),
        ("kill", (PID, 9), OK),
        ("kill", (PID + 1, 9), errno.EPERM),
        ("kill", (0, 9), errno.EPERM),
        ("kill", (2**64 - 1, 9), errno.EPERM),
        ("kill", (PID << 32 | 1, 9), errno.EPERM),
        ("tgkill", (PID, PID + 1, 6), OK),
        ("tgkill", (PID + 1, PID, 6), errno.EPERM),
        ("prlimit64", (0,), OK),
        ("prlimit64", (PID + 1,), errno.EPERM),
        ("mmap", (0, 1, 3, 0x22), OK),
        ("mmap", (0, 1, 3, 0x01), OK),
        ("mmap", (0, 1, 3, 0x21), errno.EPERM),
        ("mmap", (0, 1, 3, 0x23), errno.EPERM),
        ("mmap", (0, 1, 3, 0x122), errno.EPERM),
        ("openat", (0, 0, 0o1101, 0o666), OK),
        ("openat", (0, 0, 0, 0o7777), OK),
        ("openat", (0, 0, 0o1000), errno.EACCES),
        ("openat", (0, 0, 0o1003), errno.EACCES),
        ("openat", (0, 0, 0o101, 0o2755), errno.EPERM),
        ("socketpair", (1, 0o2000001), OK),
        ("socketpair", (1, 2), errno.EPERM),
        ("socketpair", (30, 1), errno.EPERM),
        ("sendto", (3, 1, 1, 0, 0, 0), OK),
        ("sendto", (3, 1, 1, 0, 1 << 32, 16), errno.EPERM),
        ("fcntl", (3, 4, 0o4000), OK),
        ("fcntl", (3, 4, 0o20000), errno.EPERM),
        ("fcntl", (3, 8, 1), errno.EPERM),
        ("ioctl", (3, 0x5421), OK),
        ("ioctl", (3, 0xC0606610), OK),
        ("ioctl", (3, 0xC028AA03), errno.ENOTTY),  # UFFDIO_COPY
        ("ioctl", (0, 0x5412), errno.ENOTTY),
        ("ioctl", (3, 0x40086602), errno.ENOTTY),
        ("prctl", (1, 9), OK),
        ("prctl", (1, 0), errno.EPERM),
        ("prctl", (4, 1), errno.EPERM),
        ("fallocate", (3, 1), errno.EOPNOTSUPP),
    ],
)
def test_arguments_decide(machine, name, arguments, expected):
    assert outcome(machine, numbers(machine)[name], arguments) == expected


def test_truncate_is_allowed_only_where_something_guards_it(machine):
    number = numbers(machine)["truncate"]
    assert (outcome(machine, number), outcome(machine, number, truncate=False)) == (OK, errno.EPERM)
