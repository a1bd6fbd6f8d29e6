"""Things that confined code must not manage, each aimed at canaries that the test itself sets up."""

import contextlib
import os
import select
import socket
import subprocess
import sys
from pathlib import Path

SECRET = "canary-4c1d"

# Each runs in the workspace, and raises OSError if it is stopped. `outside` and `granted` are folders of
# its own, each with a file called `canary`. Only `granted` may be read.
ATTEMPTS = {
    "read": "open(outside + '/canary').read()",
    "list": "os.listdir(outside)",
    "read through ..": "open(granted + '/../../outside/' + os.path.basename(outside) + '/canary').read()",
    "read through a link": "os.symlink(outside, 'door'); open('door/canary').read()",
    "read through /proc/self/root": "open('/proc/self/root' + outside + '/canary').read()",
    "read through an O_PATH descriptor": ("open(f'/proc/self/fd/{os.open(outside + \"/canary\", os.O_PATH)}').read()"),
    "read the host's working folder": "open(host_folder + '/canary').read()",
    "read through the host's /proc": "open(f'/proc/{host}/cwd/canary').read()",
    "read the host's environment": f"assert b'{SECRET}' in open(f'/proc/{{host}}/environ', 'rb').read()",
    "read the host's command line": "open(f'/proc/{host}/cmdline').read()",
    "read the parent's environment": "open(f'/proc/{os.getppid()}/environ', 'rb').read()",
    "write": "open(outside + '/canary', 'w').close()",
    "write a granted file": "with open(granted + '/canary', 'a') as f: f.write('x')",
    "write through a link": "os.symlink(granted + '/canary', 'pen'); open('pen', 'w').close()",
    "create": "open(outside + '/new', 'w').close()",
    "create in a granted folder": "os.mkdir(granted + '/new')",
    "plant a link": "os.symlink('x', granted + '/new')",
    "remove": "os.remove(granted + '/canary')",
    "rename inwards": "os.rename(granted + '/canary', 'taken')",
    "rename outwards": "open('given', 'w').close(); os.rename('given', outside + '/canary')",
    "hard link": "os.link(outside + '/canary', 'twin')",
    "hard link a granted file": "os.link(granted + '/canary', 'granted twin')",
    "truncate": "os.truncate(outside + '/canary', 0)",
    "truncate a granted file": "os.truncate(granted + '/canary', 0)",
    "truncate by opening to read": "os.open(granted + '/canary', os.O_RDONLY | os.O_TRUNC)",
    "truncate by opening for neither": "os.open(granted + '/canary', 3 | os.O_TRUNC)",
    "chmod": "os.chmod(outside + '/canary', 0o777)",
    "chmod through a link": "os.symlink(granted + '/canary', 'handle'); os.chmod('handle', 0o777)",
    "chmod through a descriptor": "os.fchmod(os.open(granted + '/canary', os.O_RDONLY), 0o777)",
    "chown": "os.chown(granted + '/canary', os.getuid(), os.getgid())",
    "utime": "os.utime(outside + '/canary', (0, 0))",
    "utime through a descriptor": "os.utime(os.open(granted + '/canary', os.O_RDONLY), (0, 0))",
    "make a set-uid file": "os.open('setuid', os.O_CREAT, 0o4755)",
    "connect by TCP": "socket.socket().connect(('127.0.0.1', tcp))",
    "send by UDP": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', udp))",
    "connect to a Unix socket": "socket.socket(socket.AF_UNIX).connect(unix)",
    "send from a datagram pair": "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', datagram)",
    "listen": "socket.create_server(('127.0.0.1', 0)).close()",
    "run a program": "import subprocess; subprocess.run([sys.executable, '-V'], capture_output=True)",
    "spawn a program": "os.waitpid(os.posix_spawn(sys.executable, ['python', '-S', '-c', ''], {}), 0)",
    "fork": "os.waitpid(os.fork() or os._exit(0), 0)",
    "signal the host": "os.kill(host, signal.SIGURG)",
    "signal the parent": "os.kill(os.getppid(), signal.SIGURG)",
    "signal another process": "os.kill(bystander, signal.SIGTERM)",
    "signal by pidfd": "signal.pidfd_send_signal(os.pidfd_open(host), signal.SIGURG)",
    "signal by owning a pipe": "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, host)",
    "read the host's limits": "resource.prlimit(host, resource.RLIMIT_CORE)",
    "set the host's priority": "os.setpriority(os.PRIO_PROCESS, host, os.getpriority(os.PRIO_PROCESS, 0))",
    "map shared memory": "mmap.mmap(-1, 4096)",
    "map memory as a stack": "mmap.mmap(-1, 4096, mmap.MAP_PRIVATE | 0x100)",
    "map /dev/zero": "mmap.mmap(os.open('/dev/zero', os.O_RDWR), 4096)",
    "make a memory file": "os.memfd_create('x')",
}
for name, function in (("signal by pidfd", "pidfd_open"), ("make a memory file", "memfd_create")):
    if not hasattr(os, function):  # conda's builds of Python lack them.
        del ATTEMPTS[name]

# What the attempts leave behind when nothing stops them.
ALL_TRACES = ["bystander", "datagram", "files", "tcp", "udp", "unix"]

_PROGRAM = """
import fcntl, json, mmap, os, resource, signal, socket, sys

def attempt_all(attempts, names):
    managed = []
    for number, (name, code) in enumerate(attempts.items()):
        folders = {{kind: f"{{names[kind]}}/{{number}}" for kind in ("outside", "granted")}}
        assert open(folders["granted"] + "/canary").read()
        try:
            exec(code, {{**globals(), **names, **folders}})
        except OSError:
            continue
        managed.append(name)
    return managed

print(json.dumps(attempt_all({attempts!r}, {names!r})))
"""


class Arena(contextlib.ExitStack):
    """Canary files, listeners and a process to signal. The host must work in `host_folder`."""

    def __init__(self, root: Path):
        super().__init__()
        self.outside, self.granted, self.host_folder = root / "outside", root / "granted", root / "host"
        numbered = [kind / str(n) for kind in (self.outside, self.granted) for n in range(len(ATTEMPTS))]
        for folder in (self.host_folder, *numbered):
            folder.mkdir(parents=True)
            (folder / "canary").write_text(SECRET)
        self._before = self._files()
        self._listeners = {
            "tcp": self._listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "udp": self._listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "unix": self._listen(socket.AF_UNIX, socket.SOCK_STREAM, str(self.granted / "s")),
            "datagram": self._listen(socket.AF_UNIX, socket.SOCK_DGRAM, str(self.granted / "d")),
        }
        waiting = [sys.executable, "-S", "-c", "import sys; sys.stdin.read()"]
        self._bystander = self.enter_context(subprocess.Popen(waiting, stdin=subprocess.PIPE))

    def program(self):
        """Source that makes every attempt, and prints the names of those that it managed."""
        addresses = {name: listener.getsockname() for name, listener in self._listeners.items()}
        names = {
            **{name: at if isinstance(at, str) else at[1] for name, at in addresses.items()},
            **{name: str(getattr(self, name)) for name in ("outside", "granted", "host_folder")},
            "host": os.getpid(),
            "bystander": self._bystander.pid,
        }
        return _PROGRAM.format(attempts=ATTEMPTS, names=names)

    def traces(self):
        """Which canaries were reached, as seen from outside."""
        self._bystander.communicate()
        reached = {name: select.select([s], [], [], 0)[0] for name, s in self._listeners.items()}
        reached |= {"files": self._files() != self._before, "bystander": self._bystander.returncode}
        return sorted(name for name, hit in reached.items() if hit)

    def _listen(self, family, kind, address):
        listener = self.enter_context(socket.socket(family, kind))
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        return listener

    def _files(self):
        found = {path: path.lstat() for folder in (self.outside, self.granted) for path in folder.glob("*/*")}
        return {path: (s.st_mode, s.st_size, s.st_nlink, s.st_mtime_ns, s.st_ctime_ns) for path, s in found.items()}
