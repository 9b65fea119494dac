"""`strobe check` and `strobe doctor` in a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.text import Text

from ..display.terminal import Page
from ..wording import plural, printable

if TYPE_CHECKING:
    from .installation import Health
    from .numerics import Check

_COLOURS = {"ok": "green", "note": "yellow", "fault": "red"}


def print_check(page: Page, check: Check) -> None:
    page.start(check.model, check.device, check.inputs)
    for output in check.outputs:
        said = output.problem or f"agrees to {output.error:.1e}"
        colour = "green" if output.agrees else "red"
        page.line("Output", Text.assemble(printable(output.tensor), " ", (said, colour)))
    verdict = ("passed", "bold green") if check.passed else ("failed", "bold red")
    against = f" against ORT's CPU provider, with a tolerance of {check.tolerance:g}"
    page.line("Verdict", Text.assemble(verdict, against))
    if culprit := check.culprit:
        page.gap()
        kind = printable(f" ({culprit.op}): {culprit.cause}")
        page.line("Node", Text.assemble((printable(culprit.node), "bold"), kind), "red")
        page.line("Why", f"{culprit.explanation}.")
        page.line("Remedy", culprit.remedy, "green")
    page.notes(check.warnings)


def print_health(page: Page, health: Health) -> None:
    width = max(len(item.name) for item in health.items) + 2
    for item in health.items:
        facts = Text("  ").join(
            Text(printable(fact), style)
            for fact, style in ((item.version, ""), (item.detail, ""), (item.path, "dim"))
            if fact
        )
        head = Text.assemble((f"{item.status:<7}", _COLOURS[item.status]))
        head.append(f"{item.name:<{width}}", "bold")
        # Never wrapped, so that a path or a command can be copied.
        page.console.print(head + facts, soft_wrap=True)
        if item.remedy:
            remedy = Text.assemble(" " * len(head), ("fix: ", "green"), printable(item.remedy))
            page.console.print(remedy, soft_wrap=True)
    faults = sum(item.status == "fault" for item in health.items)
    page.gap()
    page.console.print(
        Text(f"{plural(faults, 'fault')} found." if faults else "No faults.", "bold")
    )
