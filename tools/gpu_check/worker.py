"""The process of one section."""

import sys
from pathlib import Path

from . import accuracy, fixtures, latency, machine, operators, sharing, tracing
from .journal import run_cases
from .settings import Settings

_CASES = {
    "machine": machine.cases,
    "fixtures": fixtures.cases,
    "models": accuracy.cases,
    "sharing": sharing.cases,
    "tracing": tracing.cases,
    "latency": latency.cases,
}

if __name__ == "__main__":
    settings = Settings.from_json(sys.argv[1])
    print(f"== {settings.section}")
    if settings.section == "operators":
        operators.run(settings)
    else:
        run_cases(_CASES[settings.section](settings), Path(settings.journal))
