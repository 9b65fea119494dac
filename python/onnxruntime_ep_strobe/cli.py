"""The `strobe` command. It exits with 1 if what it checked failed, and 2 for bad input."""

import io
import sys

import click

from . import interrupts
from .command_sessions import claim_process
from .commands.on_models import check, compile_, plan, profile, sweep
from .commands.on_programs import run
from .commands.on_traces import diff, report
from .commands.output import json_flag, show
from .errors import StrobeError
from .wording import printable

_BAD_INPUT = 2


@click.command()
@click.option("--self-test", is_flag=True, help="Also run a small model on each device.")
@json_flag
def doctor(self_test: bool, json_output: bool) -> None:
    """Show what is installed, what is wrong, and how to mend it."""
    from .diagnosis.installation import doctor
    from .diagnosis.text import print_health

    health = doctor(self_test)
    show(json_output, health.to_dict, lambda page: print_health(page, health), health.healthy)


@click.group(
    commands=[profile, run, report, diff, sweep, check, plan, compile_, doctor],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="onnxruntime-ep-strobe", prog_name="strobe")
def strobe() -> None:
    """Run ONNX models fast, and see what each node costs."""


def main() -> None:
    claim_process()
    interrupts.watch()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names need not fit the encoding.
    try:
        strobe.main(prog_name="strobe", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(_BAD_INPUT)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "strobe"
        _refuse(f"{error.format_message()} See '{command} --help'.")
    except StrobeError as error:
        _refuse(str(error))
    except OSError as error:  # Of temporary files and standard output; the rest are named above.
        _refuse(f"{error}; check that the disk has room and that TMPDIR can be written")
    except (click.Abort, KeyboardInterrupt):
        sys.exit(interrupts.INTERRUPTED)


def _refuse(message: str) -> None:
    print(f"strobe: error: {printable(message)}", file=sys.stderr)
    sys.exit(_BAD_INPUT)
