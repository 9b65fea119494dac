"""`strobe report` and `strobe profile` in a terminal."""

from rich.text import Text

from ...display.terminal import Names, Page, Rows
from ...wording import duration, plural, printable, volume
from ..groups import Group
from ..results import Report
from ..steps import Step
from .traffic_text import print_memory, print_sessions, print_workloads

TIMINGS = {
    "host": "the host's clock",
    "cupti": "CUPTI",
    "cuda_events": "CUDA events",
    "none": "nothing",
    "ort": "ORT's profiler, in whole microseconds",
}
PARTS = {"device": "device busy", "copies": "copies", "waiting": "waiting", "host": "host"}
_PART_COLOURS = {"device": "green", "copies": "magenta", "waiting": "yellow", "host": "blue"}
_GROUPS_SHOWN = 6
_BAR_WIDTH = 12
_WIDTH_FOR_ALL_COLUMNS = 100


def print_report(page: Page, report: Report, top: int = 20, by: str = "step") -> None:
    """`top` is how many rows the main table has, or 0 for all."""
    if is_of_a_program(report):
        print_sessions(page, report)
    if report.selection:
        page.line("Only", report.selection, "yellow")
    if len({step.session for step in report.steps}) < 2:
        page.start(report.model, report.device, report.inputs)
        _print_runs(page, report)
    _print_traces(page, report)
    print_workloads(page, report)
    if by == "step":
        _print_steps(page, report, top or len(report.steps))
        for grouping in ("operator", "block"):
            if 1 < len(report.groups[grouping]) < len(report.steps):
                _print_groups(page, report, grouping, _GROUPS_SHOWN)
    else:
        _print_groups(page, report, by, top or len(report.groups[by]))
    page.gap()
    print_memory(page, report)
    _print_launches(page, report)
    for number, finding in enumerate(report.findings, 1):
        stake = f"  {duration(finding.at_stake_us)} a run at stake"
        title = Text.assemble((f"{number}. {printable(finding.title)}", "bold"), (stake, "red"))
        page.line("Finding", title)
        page.line("", finding.evidence)
        page.line("", Text.assemble(("Remedy: ", "green"), printable(finding.remedy)))
        page.gap()
    if not report.findings:
        page.line("Findings", "none; the time is in the steps above")
    _print_accounts(page, report)


def is_of_a_program(report: Report) -> bool:
    """Whether the time between the runs is the user's own, and so of interest."""
    is_whole = any(
        "model" not in (header := each.trace.header) and "format" in header
        for each in report.evidence.traffic.activities
    )
    return is_whole or len(report.sessions) > 1 or bool(report.spans)


def _print_runs(page: Page, report: Report) -> None:
    latency = report.latency_ms
    kind = "run" if report.overhead is None else "unprofiled run"
    figures = f" median, {latency['p95']:.3f} ms p95, {latency['p99']:.3f} ms p99, "
    # It is unknown if no two runs have the same shapes.
    is_known = latency["spread"] or len(report.evidence.traffic.workloads) == 1
    figures += f"spread {latency['spread']:.1%}, of " if is_known else "of "
    median = (f"{latency['median']:.3f} ms", "bold cyan")
    page.line("Latency", Text.assemble(median, figures, plural(report.timed_runs, kind)))
    if report.overhead is not None:
        overhead = f"an overhead of {report.overhead:+.1%}"
        if report.overhead <= latency["spread"]:
            overhead += ", which is within noise"
        page.line("Profiled", f"{latency['profiled_median']:.3f} ms median, {overhead}")
    if report.warmup:
        first = f"the first took {latency['first']:.3f} ms"
        page.line("Warm-up", f"{plural(report.warmup, 'run')} set apart; {first}")
    whole = sum(report.split_ms.values()) or 1
    parts = [
        Text.assemble((name, _PART_COLOURS[key]), f" {ms:.3f} ms ({ms / whole:.0%})")
        for key, name in PARTS.items()
        if (ms := report.split_ms[key]) or key in ("device", "host")
    ]
    page.line("Run", Text(", ").join(parts) + f"; {report.items_per_s:,.1f} items/s")


def _print_traces(page: Page, report: Report) -> None:
    if len(report.traces) > 1:
        rows: Rows = [
            (
                str(each.runs),
                f"{each.median_ms:.3f}",
                "-" if each.slowdown is None else f"{each.slowdown:.2f}x",
                duration(each.offset_ms * 1000),
                printable(each.host),
                Names([each.path]),
            )
            for each in report.traces
        ]
        page.table(("Runs", "Median ms", "Slowdown", "Starts at"), ("Host", "Trace"), rows)


def _rate(amount: int, microseconds: float) -> str:
    return f"{amount / microseconds / 1000:.1f}" if amount and microseconds else "-"


def _model_column(report: Report) -> list[str]:
    """The name of each session's model, if the steps are of several."""
    is_needed = len({step.session for step in report.steps}) > 1
    return [printable(each.model) for each in report.sessions] if is_needed else []


def _print_launches(page: Page, report: Report) -> None:
    """Those of the longest steps. The HTML page and the JSON have all."""
    launches = [(step, each) for step in report.steps for each in step.launches][:_GROUPS_SHOWN]
    rows: Rows = [
        (
            str(each["threads"]),
            str(each["registers"]),
            volume(each["shared_bytes"]),
            "-" if each["occupancy"] is None else f"{each['occupancy']:.0%}",
            printable(each["name"]),
            Names([step.chief or step.name]),
        )
        for step, each in launches
    ]
    if rows:
        page.table(("Threads", "Registers", "Shared", "Occupancy"), ("Kernel", "Node"), rows)
        page.gap()


def _nodes(step: Step, fell_back: bool) -> Names:
    names = list(dict.fromkeys([step.chief, *step.nodes])) if step.nodes else [step.name]
    suffix = " ?" if step.guessed else ""
    suffix += f" (on {step.provider})" if fell_back else ""
    return Names(names, suffix, "" if step.nodes else "dim")


def _print_steps(page: Page, report: Report, top: int) -> None:
    fell_back, models = report.fell_back(), _model_column(report)
    rows: list[tuple[str | Text | Names, ...]] = [
        (
            Text(str(rank), "dim"),
            Text(f"{step.share:.1%}", "bold"),
            f"{'~' if step.estimated else ''}{step.median_us:.1f}",
            Text(f"{step.spread:.0%}" if step.spread else "-", "dim"),
            _rate(step.flops, step.median_us),
            _rate(step.bytes, step.median_us),
            Text(printable(step.op_name), "cyan"),
            *models[step.session : step.session + 1],
            _nodes(step, fell_back(step)),
        )
        for rank, step in enumerate(report.steps[:top], 1)
    ]
    if rest := report.steps[top:]:
        share, time = sum(s.share for s in rest), sum(s.per_run_us for s in rest)
        more = f"{len(rest)} more; --top 0 shows all"
        cells = ("", f"{share:.1%}", f"{time:.1f}", "", "", "", "", *[""] * bool(models), more)
        rows.append(tuple(Text(cell, "dim") for cell in cells))
    figures = ("#", "Share", "Time us", "Spread", "GFLOP/s", "GB/s")
    texts = ("Operators", *["Model"] * bool(models), "Nodes")
    if page.console.width < _WIDTH_FOR_ALL_COLUMNS:  # The names matter more.
        page.table((*figures[:3], figures[4]), texts, [(*r[:3], r[4], *r[6:]) for r in rows])
    else:
        page.table(figures, texts, rows)


def _print_groups(page: Page, report: Report, grouping: str, top: int) -> None:
    groups, models = report.groups[grouping], _model_column(report)
    shown = groups[:top]
    if grouping == "module":  # As a tree, with the longest first at each level.
        rank = {(group.session, group.name): at for at, group in enumerate(groups)}

        def path(group: Group) -> list[int]:
            parts = group.name.split("/")
            paths = ("/".join(parts[: end + 1]) for end in range(len(parts)))
            return [group.session, *(rank.get((group.session, each), 0) for each in paths)]

        shown.sort(key=path)
    rows: Rows = [
        (
            Text(f"{page.bar(round(group.share * _BAR_WIDTH)):>{_BAR_WIDTH}}", "green"),
            Text(f"{group.share:.1%}", "bold"),
            f"{group.per_run_us:.1f}",
            str(group.steps),
            _rate(group.flops, group.per_run_us),
            *models[group.session : group.session + 1],
            Names([group.name]) if group.name.startswith("/") else printable(group.name),
        )
        for group in shown
    ]
    texts = (*["Model"] * bool(models), grouping.capitalize())
    page.table(("", "Share", "Time us", "Steps", "GFLOP/s"), texts, rows)


def _print_accounts(page: Page, report: Report) -> None:
    page.line(
        "Steps",
        f"{len(report.steps)}, timed by {TIMINGS.get(report.timing, report.timing)}; "
        f"{report.unattributed_share:.1%} of their time is unattributed, and "
        f"{report.outside_steps_share:.1%} of the runs' time is outside them",
    )
    counts = f"{report.dropped_steps + report.dropped_records} dropped"
    counts += f", {report.untimed_records} untimed, {report.unattributed_records} unattributed"
    if report.timing != "ort":
        page.line("Records", counts)
    if roof := report.ceilings:
        rates = f"{roof.gflops:.1f} GFLOP/s and {roof.gbytes_per_s:.1f} GB/s"
        page.line("Ceilings", f"{rates}, {roof.source}: {roof.how}")
    marks = {
        "? the nodes are a guess": any(step.guessed for step in report.steps),
        "~ a share of the time outside Strobe's stages": any(s.estimated for s in report.steps),
    }
    if used := [meaning for meaning, is_used in marks.items() if is_used]:
        page.line("Marks", "; ".join(used))
    page.notes(report.warnings)
    if report.trace:
        page.line("Trace", f"{report.trace} (opens in ui.perfetto.dev)")
