"""Parses each source by itself. In its unit it may lean on what a neighbour includes."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shlex import quote

from .tidy import sources_of


def compile_each(build: Path, folder: Path) -> str | None:
    """What is wrong with the sources under `folder`, if anything is."""
    commands = [
        re.sub(r" -o \S+ -c .*", "", entry["command"]) + f" -fsyntax-only {quote(str(source))}"
        for entry in json.loads((build / "compile_commands.json").read_text())
        if len(sources := sources_of(Path(entry["file"]))) > 1
        for source in sources
        if source.is_relative_to(folder)
    ]
    print(f"Parsing {len(commands)} files, each alone", flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        statuses = pool.map(
            lambda command: subprocess.call(command, shell=True, cwd=build), commands
        )
        failed = sum(map(bool, statuses))
    return f"{failed} file(s) do not compile alone" if failed else None
