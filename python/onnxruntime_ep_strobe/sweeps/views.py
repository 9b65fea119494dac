"""`strobe sweep` in a terminal."""

from rich.text import Text

from ..display import html
from ..display.terminal import Page
from ..wording import printable, volume
from .grid import Sweep
from .trial import Row

_BAR_WIDTH = 16


def _named(row: Row) -> str:
    return ", ".join(f"{name}={value}" for name, value in row.settings.items())


def print_sweep(page: Page, sweep: Sweep) -> None:
    page.line("Model", sweep.model)
    most = max(row.items_per_s or 0 for row in sweep.rows) or 1
    rows: list[list[str | Text]] = []
    for at, row in enumerate(sweep.rows):
        settings: list[str | Text] = [printable(str(value)) for value in row.settings.values()]
        if not row.latency_ms:
            rows.append([*settings, *["-"] * 5, Text("failed", "red")])
            continue
        is_over = sweep.max_latency_ms is not None and row.latency_ms["p95"] > sweep.max_latency_ms
        bar = page.bar(max(1, round(_BAR_WIDTH * (row.items_per_s or 0) / most)))
        mark = " best" if at == sweep.best else " over the bound" if is_over else ""
        rows.append(
            [
                *settings,
                f"{row.latency_ms['median']:.3f}",
                f"{row.latency_ms['p95']:.3f}",
                "-" if row.peak_bytes is None else volume(row.peak_bytes),
                "-" if row.error is None else f"{row.error:.1e}",
                f"{row.items_per_s:,.1f}",
                Text(bar + mark, "dim" if is_over else "green"),
            ]
        )
    names = map(printable, sweep.rows[0].settings)
    page.table((*names, "Median ms", "p95 ms", "Peak", "Error", "Items/s"), ("",), rows)
    page.gap()
    bound = (
        "" if sweep.max_latency_ms is None else f" with a p95 within {sweep.max_latency_ms:g} ms"
    )
    if sweep.best is None:
        page.line("Best", f"none: no setting ran{bound}", "red")
    else:
        best = sweep.rows[sweep.best]
        page.line(
            "Best", f"{_named(best)}: {best.items_per_s:,.1f} items/s, the most{bound}", "green"
        )
    for row in sweep.rows:
        if row.failure:
            page.line("Failed", f"{_named(row)}: {row.failure}", "red")
    page.notes(list(dict.fromkeys(warning for row in sweep.rows for warning in row.warnings)))


def sweep_page(sweep: Sweep) -> str:
    return html.page(f"{sweep.model}: sweep", "sweep", "sweep", sweep.to_dict())
