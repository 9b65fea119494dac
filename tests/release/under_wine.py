"""A Windows to install into."""

import contextlib
import shutil
import subprocess
import sys

from released import WINDOWS, needs, plain_variables, run

NEEDS_WINE = needs("/usr/bin/wine", "/usr/lib/wine/wine64")


def on_windows(path):
    return "Z:" + str(path).replace("/", "\\")


def install(folder, *arguments):
    """As pip would there."""
    platform = [f"--platform={WINDOWS}", "--only-binary=:all:", "--no-compile"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet"]
    run(*pip, *platform, f"--target={folder}", *arguments)


@contextlib.contextmanager
def booted(prefix):
    """The variables that run a program in a new Windows 10. A crash starts no debugger."""
    variables = plain_variables() | {
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "winedbg.exe=d",
        "WINEPREFIX": str(prefix),
        "LC_ALL": "C.UTF-8",
    }
    # Its servers would keep a pipe open until they end.
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    for command in (["wineboot", "--init"], ["wine", "winecfg", "-v", "win10"]):
        subprocess.run(command, env=variables, check=True, **quiet)
    yield variables
    run("wineserver", "--wait", env=variables)
    shutil.rmtree(prefix)
