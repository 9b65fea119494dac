"""`strobe plan` in a terminal."""

from ..display.terminal import Names, Page, Rows
from ..gpu_plan import GpuPlan
from ..sessions import describe_declined
from ..wording import printable


def print_plan(page: Page, plan: GpuPlan) -> None:
    page.start(plan.model, plan.arch, plan.inputs)
    rows: Rows = [
        (
            str(number),
            str(step["launches"]),
            f"{step['bytes'] / 1000:.0f}",
            ", ".join(str(kernel["registers"]) for kernel in step["kernels"]) or "library",
            printable(step["op_name"]),
            Names(step["nodes"]),
        )
        for number, step in enumerate(plan.steps, 1)
    ]
    page.table(("#", "Launches", "KB", "Registers"), ("Operators", "Nodes"), rows)
    page.gap()
    page.line(
        "Per run",
        f"{plan.launches} launches, {plan.bytes / 1e6:.1f} MB moved at least, "
        f"{plan.syncs} synchronisation(s), {plan.spills} bytes spilled",
    )
    page.notes(plan.warnings + ([describe_declined(plan.declined)] if plan.declined else []))
