"""The benchmarks' Markdown tables."""

import statistics

ERROR_LEGEND = "the largest as a share of the range / the relative root mean square"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def with_quartiles(values: list[float]) -> str:
    low, middle, high = statistics.quantiles(values, method="inclusive")
    return f"{middle:.2f} ({low:.2f}-{high:.2f})"


def error_cell(largest: float, rms: float) -> str:
    return f"{largest:.1e} / {rms:.1e}"
