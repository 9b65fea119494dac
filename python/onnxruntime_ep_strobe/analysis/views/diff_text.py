"""`strobe diff` in a terminal."""

from rich.text import Text

from ...display.terminal import Names, Page, Rows
from ...wording import duration, listed, plural, printable
from ..comparison import Change, Compared, Diff, Unmatched

_COLOURS = {"faster": "green", "slower": "red", "within noise": "dim"}


def print_diff(page: Page, diff: Diff, top: int = 10) -> None:
    """`top` is how many rows the table has, or 0 for all."""
    for label, side in (("A", diff.a), ("B", diff.b)):
        latency = side.latency_ms
        page.line(
            label,
            f"{latency['median']:.3f} ms median, spread {latency['spread']:.1%}, of "
            f"{plural(side.timed_runs, 'run')}: {side.trace}",
        )
    colour = "" if diff.verdict == "within noise" else _COLOURS[diff.verdict]
    figures = f": {diff.change_percent:+.1f}%, where the noise is {diff.noise_percent:.1f}%"
    figures += ", for each item" if diff.per_item else ""
    page.line("Verdict", Text.assemble((diff.verdict, f"bold {colour}"), figures))
    has_models = len(diff.sessions) > 1
    if has_models:
        _print_compared(page, ("Model",), diff.sessions)
    if len(diff.workloads) > len(diff.sessions):
        _print_compared(page, ("Model", "Workload")[not has_models :], diff.workloads)
    if diff.changes:
        rows: Rows = [_row(change, has_models) for change in diff.changes[: top or None]]
        texts = ("Operators", *["Model"] * has_models, "Nodes")
        page.table(("A us", "B us", "Change us", "Change", "Verdict"), texts, rows)
    page.gap()
    moved = sum(change.verdict != "within noise" for change in diff.changes)
    page.line("Matched", f"{plural(len(diff.changes), 'group')} of nodes, of which {moved} changed")
    _print_unmatched(page, "Only A", diff.only_in_a)
    _print_unmatched(page, "Only B", diff.only_in_b)
    page.notes(diff.warnings)


def _print_compared(page: Page, texts: tuple[str, ...], parts: list[Compared]) -> None:
    rows: Rows = [
        (
            f"{each.runs_a}, {each.runs_b}",
            f"{each.a_ms:.3f}",
            f"{each.b_ms:.3f}",
            Text(f"{each.change_percent:+.1f}%", _COLOURS[each.verdict]),
            Text(each.verdict.removeprefix("within "), _COLOURS[each.verdict]),
            *[printable(each.model)] * (len(texts) - 1),
            printable(each.name) + (" (for each item)" if each.per_item else ""),
        )
        for each in parts
    ]
    page.table(("Runs", "A ms", "B ms", "Change", "Verdict"), texts, rows)


def _row(change: Change, with_model: bool) -> tuple[str | Text | Names, ...]:
    colour = _COLOURS[change.verdict]
    before, after = (", ".join(ops) for ops in (change.ops_a, change.ops_b))
    return (
        f"{change.a_us:.1f}",
        f"{change.b_us:.1f}",
        Text(f"{change.change_us:+.1f}", colour),
        Text(f"{change.change_us / change.a_us:+.0%}" if change.a_us else "-", colour),
        Text(change.verdict.removeprefix("within "), colour),
        Text(printable(before if before == after else f"{before} > {after}"), "cyan"),
        *[printable(change.model)] * with_model,
        Names(change.nodes),
    )


def _print_unmatched(page: Page, label: str, steps: list[Unmatched]) -> None:
    if steps:
        total = duration(sum(step.per_run_us for step in steps))
        names = [f"{step.name} ({duration(step.per_run_us)})" for step in steps]
        page.line(label, f"{plural(len(steps), 'step')} of {total}: {listed(names)}")
