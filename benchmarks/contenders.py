"""stepwell and its peers behind one interface. None of them calls a model or uses the network.

Each imports its library only when it is made, and this file imports little, since a new process is timed too.
"""

import contextlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any


class Contender:
    """Plain `exec`, which the others override. `folder` is for all that a session writes."""

    has_pandas = True
    keeps_state = False
    """Whether it can resume and rewind with a frame alive."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.module = ModuleType("contender_namespace")

    def run(self, code: str) -> None:
        """Raises if the cell fails."""
        exec(code, vars(self.module))

    def show(self, expression: str) -> str:
        """A cell that is one expression, and the text that its user gets."""
        return repr(eval(expression, vars(self.module)))

    def settle(self) -> None:
        """Finish, off the clock, what would otherwise slow down the next contender."""

    def close(self) -> None:
        pass

    def mark(self) -> None:
        """Note the state that `rewind` goes back to."""
        raise NotImplementedError

    def rewind(self) -> None:
        raise NotImplementedError

    @classmethod
    def resume(cls, folder: Path) -> "Contender":
        raise NotImplementedError


class Stepwell(Contender):
    keeps_state = True

    def __init__(self, folder: Path, resume: bool = False) -> None:
        from stepwell import Session

        self.session = (Session.resume if resume else Session)(store=folder / "store")

    def run(self, code: str) -> None:
        self.show(code)

    def show(self, expression: str) -> str:
        cell = self.session.run(expression)
        if cell.error:
            raise RuntimeError(cell.error.message)
        return cell.value or ""

    def close(self) -> None:
        self.session.close()

    def mark(self) -> None:
        self.checkpoint = self.session.head

    def rewind(self) -> None:
        self.session.rewind(self.checkpoint)

    @classmethod
    def resume(cls, folder: Path) -> Contender:
        return cls(folder, resume=True)


class Kernel(Contender):
    def __init__(self, folder: Path) -> None:
        from jupyter_client.manager import KernelManager

        sockets = str(folder / f"k{id(self):x}")
        self.manager = KernelManager(transport="ipc", ip=sockets, connection_file=f"{sockets}.json")
        self.manager.start_kernel(env={**os.environ, "IPYTHONDIR": str(folder / "ipython")})
        self.client = self.manager.client()
        self.client.start_channels()
        # The kernel's welcome shows that it is ready. `wait_for_ready` would add 0.2 s of its own.
        self.client.get_iopub_msg(timeout=120)

    def run(self, code: str) -> None:
        self.show(code)

    def show(self, expression: str) -> str:
        messages: list[dict[str, Any]] = []
        reply = self.client.execute_interactive(expression, output_hook=messages.append, timeout=120)
        if reply["content"]["status"] != "ok":
            raise RuntimeError(reply["content"]["evalue"])
        return "".join(message["content"].get("data", {}).get("text/plain", "") for message in messages)

    def close(self) -> None:
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


class Smolagents(Contender):
    def __init__(self, folder: Path) -> None:
        from smolagents.local_python_executor import LocalPythonExecutor

        self.executor = LocalPythonExecutor(["numpy", "numpy.*", "pandas"])
        self.executor.send_tools({})

    def run(self, code: str) -> None:
        self.executor(code)

    def show(self, expression: str) -> str:
        return repr(self.executor(expression).output)


class Rlms(Contender):
    def __init__(self, folder: Path) -> None:
        from rlm.environments.local_repl import LocalREPL

        self.repl = LocalREPL()

    def run(self, code: str) -> None:
        self._printed(code)

    def show(self, expression: str) -> str:
        return self._printed(f"print(repr({expression}))").rstrip()

    def close(self) -> None:
        self.repl.cleanup()

    def _printed(self, code: str) -> str:
        result = self.repl.execute_code(code)
        if result.stderr:
            raise RuntimeError(result.stderr)
        return str(result.stdout)


class Monty(Contender):
    has_pandas = False
    pool: Any = None
    """The first session of a process owns the pool of workers, and further ones share it."""

    def __init__(self, folder: Path) -> None:
        import pydantic_monty

        self.stack = contextlib.ExitStack()
        if Monty.pool is None:
            Monty.pool = self.stack.enter_context(pydantic_monty.Monty(max_processes=4))
        self.session = self.stack.enter_context(Monty.pool.checkout())

    def run(self, code: str) -> None:
        self.session.feed_run(code)

    def show(self, expression: str) -> str:
        return repr(self.session.feed_run(expression))

    def close(self) -> None:
        self.stack.close()


class Dill(Contender):
    """`exec`, then `dump_module` into a file. It is not charged for getting that file onto the disk."""

    keeps_state = True

    def __init__(self, folder: Path) -> None:
        import dill

        super().__init__(folder)
        self.dill = dill
        self.latest, self.marked = folder / "latest.pickle", folder / "marked.pickle"

    def run(self, code: str) -> None:
        super().run(code)
        self._dump()

    def show(self, expression: str) -> str:
        text = super().show(expression)
        self._dump()
        return text

    def settle(self) -> None:
        # Left in the cache, the file would be written during another's fsync, or be freed during the next dump.
        self.latest.unlink(missing_ok=True)

    def mark(self) -> None:
        with self.marked.open("wb") as file:
            self.dill.dump_module(file, self.module)
            file.flush()
            os.fsync(file.fileno())

    def rewind(self) -> None:
        self.module = self.dill.load_module(self.marked)

    @classmethod
    def resume(cls, folder: Path) -> Contender:
        import dill

        resumed = Contender(folder)  # Only the way back in is timed, with no dump after it.
        resumed.module = dill.load_module(folder / "marked.pickle")
        return resumed

    def _dump(self) -> None:
        self.dill.dump_module(self.latest, self.module)


CONTENDERS: dict[str, type[Contender]] = {
    "stepwell": Stepwell,
    "ipykernel": Kernel,
    "smolagents": Smolagents,
    "rlms": Rlms,
    "Monty": Monty,
    "dill": Dill,
    "plain Python": Contender,
}

if __name__ == "__main__":
    name, how, where, expression = sys.argv[1:]
    kind = CONTENDERS[name]
    with contextlib.closing(kind.resume(Path(where)) if how == "resume" else kind(Path(where))) as contender:
        print(contender.show(expression), flush=True)
