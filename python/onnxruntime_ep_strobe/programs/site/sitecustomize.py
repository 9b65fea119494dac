"""Python runs this as it starts, in each process under `strobe run`.

A process that never imports ONNX Runtime pays nearly nothing, and one that has no Strobe is left
alone.
"""

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType


class _AfterImport:
    """Finds no module itself, but acts once ONNX Runtime has been imported."""

    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name != "onnxruntime" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_start(module: ModuleType) -> None:
                execute(module)
                from onnxruntime_ep_strobe.programs.startup import take_sessions

                take_sessions()

            spec.loader.exec_module = execute_and_start  # type: ignore[method-assign]
        return spec


def _start() -> None:
    here = __file__.removesuffix("sitecustomize.py").rstrip("/\\")
    sys.path[:] = [each for each in sys.path if each != here]
    # The installation may have a module of this name too.
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules[__name__])
    if "STROBE_RUN" not in os.environ or not importlib.util.find_spec("onnxruntime_ep_strobe"):
        return
    sys.meta_path.insert(0, _AfterImport())
    if '"report": [' in os.environ["STROBE_RUN"]:
        from onnxruntime_ep_strobe.programs.startup import start_recording

        start_recording()


_start()
