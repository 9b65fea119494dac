"""clang-tidy over a build's translation units, which are whole folders."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def sources_of(unit: Path) -> list[Path]:
    if unit.parent.name != "Unity":
        return [unit]
    return [Path(path) for path in re.findall(r'#include "(.+)"', unit.read_text())]


def _is_clean(build: Path, unit: Path) -> bool:
    # A unit lies in the build folder, where the settings of its sources' folder would be missed.
    folders = sources_of(unit)[0].parents
    settings = next(each / ".clang-tidy" for each in folders if (each / ".clang-tidy").exists())
    command = ["clang-tidy", "--quiet", f"--config-file={settings}", "-p", str(build), str(unit)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def tidy(build: Path, sources: list[Path]) -> str | None:
    """What is wrong, if anything is. A source that the build lacks cannot be checked, so it is."""
    commands = json.loads((build / "compile_commands.json").read_text())
    units = {Path(command["file"]) for command in commands}
    wanted = [unit for unit in units if set(sources_of(unit)) & set(sources)]
    if missing := set(sources).difference(*map(sources_of, wanted)):
        return f"not in the build: {', '.join(sorted(map(str, missing)))}"
    print(f"clang-tidy on {len(sources)} files in {len(wanted)} units", flush=True)
    wanted.sort(key=lambda unit: -len(sources_of(unit)))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failed = list(pool.map(lambda unit: _is_clean(build, unit), wanted)).count(False)
    return f"clang-tidy found faults in {failed} unit(s)" if failed else None
