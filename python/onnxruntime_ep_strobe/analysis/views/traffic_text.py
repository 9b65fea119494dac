"""A report's models, spans, workloads and memory in a terminal."""

from collections.abc import Callable

from rich.text import Text

from ...display.terminal import Names, Page, Rows
from ...wording import duration, listed, plural, printable, volume
from ..memory import Holder
from ..results import Report
from ..summaries import SessionSummary, WorkloadSummary

_SPANS_SHOWN = 6
_HOLDERS_SHOWN = 3
_FIGURES = ("Share", "Runs", "Median ms", "p99 ms", "Items/s")


def _figures(row: SessionSummary | WorkloadSummary) -> list[str | Text]:
    latency = row.latency_ms
    return [
        Text(f"{row.share:.1%}", "bold"),
        str(row.runs),
        f"{latency['median']:.3f}",
        f"{latency['p99']:.3f}",
        f"{row.items_per_s:,.1f}",
    ]


def print_sessions(page: Page, report: Report) -> None:
    page.line("Program", f"{duration(report.recorded_ms * 1000)} recorded, on {report.device}")
    rows: list[list[str | Text | Names]] = [
        [Text(str(number), "dim"), *_figures(each), Names([each.model or "(no name)"])]
        for number, each in enumerate(report.sessions, 1)
    ]
    outside = Text(f"{report.outside_share:.1%}", "bold")
    rows.append(["", outside, *[""] * (len(_FIGURES) - 1), Text("outside all models", "dim")])
    page.table(("#", *_FIGURES), ("Model",), rows)
    if report.spans:
        spans: Rows = [
            (
                f"{each.total_ms:.1f}",
                str(each.count),
                f"{each.median_ms:.3f}",
                f"{each.in_runs_share:.0%}",
                Names([each.name]),
            )
            for each in report.spans[:_SPANS_SHOWN]
        ]
        page.table(("Total ms", "Count", "Median ms", "In models"), ("Span",), spans)
    page.gap()


def print_workloads(page: Page, report: Report) -> None:
    has_models = len(report.sessions) > 1
    if len(report.workloads) > len(report.sessions):
        rows: Rows = [
            [
                Text(str(number), "dim"),
                *_figures(each),
                *([printable(report.sessions[each.session].model)] if has_models else []),
                Text(printable(each.name)),
            ]
            for number, each in enumerate(report.workloads, 1)
        ]
        page.table(("#", *_FIGURES), ("Model", "Workload")[not has_models :], rows)
        page.gap()
    for session in report.sessions:
        if figures := session.generation:
            said: dict[str, Callable[[float], str]] = {
                "first_token_ms": lambda ms: f"{duration(ms * 1000)} to the first token",
                "prompt_tokens_per_s": lambda rate: f"{rate:,.0f} tokens/s in prefill",
                "tokens_per_s": lambda rate: f"{rate:,.1f} tokens/s in decode",
            }
            text = ", ".join(word(figures[key]) for key, word in said.items() if key in figures)
            page.line("Decoder", f"{session.model}: {text}" if has_models else text)


def _holder(holder: Holder) -> str:
    owner = listed(holder.nodes[-1:]) or holder.name
    return (
        f"{volume(holder.bytes)} {'workspace of' if holder.kind == 'workspace' else 'from'} {owner}"
    )


def print_memory(page: Page, report: Report) -> None:
    if not (memory := report.memory):
        return
    workload = report.workloads[memory.workload]
    text = f"{volume(memory.weights_bytes)} of weights, and at the peak {volume(memory.peak_bytes)}"
    text += f" more, in {plural(len(memory.at_peak), 'tensor')}"
    if len(report.sessions) > 1:
        text += f" of {report.sessions[workload.session].model}"
    page.line("Memory", text + (f" at {workload.name}" if len(report.workloads) > 1 else ""))
    for holder in memory.at_peak[:_HOLDERS_SHOWN]:
        page.line("", _holder(holder))
    page.gap()
