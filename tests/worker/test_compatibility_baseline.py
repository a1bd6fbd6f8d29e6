import socket
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import sys
from compatibility import passes_plainly
connect = f"import socket; socket.create_connection(('127.0.0.1', {sys.argv[1]}), 5)"
by_child = f"import subprocess, sys; subprocess.run([sys.executable, '-S', '-c', {connect!r}], check=True)"
print([passes_plainly([cell]) for cell in ("open('file', 'w').close()", connect, by_child)])
"""


def test_a_plain_run_of_the_compatibility_benchmark_reaches_no_socket():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", PROGRAM, str(listener.getsockname()[1])]
        done = subprocess.run(command, cwd=Path(__file__).parents[2] / "benchmarks", capture_output=True, text=True)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert done.stdout == "[True, False, False]\n" or "cannot be kept off the network" in done.stderr
