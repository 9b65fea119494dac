"""One setting of a sweep, in a process of its own, so that nothing it does can end the others."""

import pickle
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ..feeds import InputRequest
from ..interrupts import finally_call, scratch_folder

_KILLED = -9


@dataclass
class Trial:
    model: Path | bytes
    inputs: InputRequest
    device: str
    provider: str | None
    threads: int
    options: dict[str, str]
    optimise: bool
    runs: int
    warmup: int


@dataclass
class Row:
    """The figures are None if it failed, or where they cannot be known."""

    settings: dict[str, int | str] = field(default_factory=dict)
    latency_ms: dict[str, float] | None = None
    items_per_s: float | None = None
    peak_bytes: int | None = None
    error: float | None = None
    failure: str | None = None
    warnings: list[str] = field(default_factory=list)


def attempt(trial: Trial) -> Row:
    with scratch_folder() as scratch:
        (file := scratch / "trial").write_bytes(pickle.dumps(trial))
        command = [sys.executable, "-P", "-m", f"{__package__}.worker", str(file)]
        worker = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        with worker, finally_call(worker.kill):
            said = worker.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
        result = pickle.loads(file.read_bytes())
    if isinstance(result, Row):
        return result
    if worker.returncode == _KILLED:
        return Row(
            failure="the system killed it, most likely for lack of memory; use smaller sizes"
        )
    return Row(failure=f"its process ended with status {worker.returncode}: {said or 'no message'}")
