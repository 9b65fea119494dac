"""Running the installed `strobe` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

from harness import ON_GPU

STROBE = Path(sys.executable).with_name("strobe")


def strobe_command(folder, *arguments, **variables):
    command = [STROBE, *arguments]
    hidden = {} if ON_GPU else {"CUDA_VISIBLE_DEVICES": ""}
    environment = os.environ | hidden | variables
    return subprocess.run(
        command,
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
        timeout=300,
    )


def profile_json(folder, *arguments):
    result = strobe_command(folder, "profile", "--json", "--runs=3", "--warmup=1", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
