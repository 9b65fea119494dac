"""`strobe compile` in a terminal."""

from ..compiling import Compiled
from ..display.terminal import Page
from ..sessions import describe_declined
from ..wording import plural, volume


def print_compiled(page: Page, made: Compiled) -> None:
    page.line("Device", f"{made.device}, {plural(made.partitions, 'partition')}")
    page.line("Warmed", made.warm_up_shapes or "no sizes were given")
    for file in made.files:
        page.line("Saved", f"{file.path} ({volume(file.bytes)})")
    page.notes(made.warnings + ([describe_declined(made.declined)] if made.declined else []))
