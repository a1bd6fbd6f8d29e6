"""marimo's kernel, with no page around it, as the peer of an edit."""

import asyncio
import queue


class Marimo:
    """Runs `cells`. An edit then runs that cell and those that depend on it."""

    def __init__(self, cells: list[str]) -> None:
        from marimo._ast.app_config import _AppConfig
        from marimo._config.manager import get_default_config_manager
        from marimo._messaging.types import KernelStreams, NoopStream
        from marimo._runtime.commands import AppMetadata
        from marimo._runtime.kernel_lifecycle import KernelArgs, create_kernel
        from marimo._session.model import SessionMode

        arguments = KernelArgs(
            streams=KernelStreams(stream=NoopStream(), stdout=None, stderr=None, stdin=None),
            debugger=None,
            configs={},
            app_metadata=AppMetadata({}, {}, _AppConfig()),
            user_config=get_default_config_manager(current_path=None).get_config(),
            mode=SessionMode.EDIT,
            control_queue=queue.Queue(),
            set_ui_element_queue=queue.Queue(),
            virtual_file_storage=None,
        )
        self._kernel, _ = create_kernel(arguments)
        self._loop = asyncio.new_event_loop()
        self._run(dict(enumerate(cells)))

    def edit(self, position: int, code: str, result: str) -> None:
        before = self._kernel.globals[result]
        self._run({position: code})
        if self._kernel.globals[result] is before:
            raise RuntimeError(f"marimo did not compute {result} again")

    def _run(self, cells: dict[int, str]) -> None:
        from marimo._runtime.commands import ExecuteCellCommand

        commands = [ExecuteCellCommand(str(position), code) for position, code in cells.items()]
        self._loop.run_until_complete(self._kernel.run(commands))

    def close(self) -> None:
        self._loop.close()
