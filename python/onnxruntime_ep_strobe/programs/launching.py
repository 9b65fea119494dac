"""`strobe run`: starting a Python program so that each of its processes is recorded."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from .startup import SETTINGS_VARIABLE, Settings


def launch(arguments: list[str], settings: Settings) -> NoReturn:
    """The program takes this process's place, and so has its streams, signals and exit status."""
    hook = str(Path(__file__).with_name("site"))
    environment = os.environ | {
        SETTINGS_VARIABLE: json.dumps(settings),
        "PYTHONPATH": os.pathsep.join(filter(None, [hook, os.environ.get("PYTHONPATH")])),
    }
    command = [sys.executable, *arguments]
    if sys.platform != "win32":
        os.execve(sys.executable, command, environment)
    # Windows has no such thing. Its console gives Ctrl-C to the program too.
    program = subprocess.Popen(command, env=environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.exit(program.wait())
