"""The commands that read traces."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from ..errors import StrobeError
from ..model_source import locate
from .output import ReportOutput, html_flag, json_flag, protect, show, with_report_output

if TYPE_CHECKING:
    from ..analysis.roofline import Ceilings

_model = click.option("--model", metavar="MODEL", help="Maps renamed nodes back to this model's.")
_warmup = click.option(
    "--warmup",
    type=click.IntRange(min=0),
    show_default="the first, and slow ones after it",
    help="Runs of each trace to set apart.",
)


def _percent(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)%?", text) or math.isinf(float(text.rstrip("%"))):
        raise click.BadParameter(f"'{text}' is not a percentage, such as 5 or 2.5%.")
    return float(text.rstrip("%"))


def _ceilings(text: str | None) -> Ceilings | Literal["measure"] | None:
    from ..analysis.roofline import Ceilings

    if text is None:
        return None
    if text.lower() == "measure":
        return "measure"
    if rates := re.fullmatch(r"(\d+(?:\.\d+)?) *, *(\d+(?:\.\d+)?)", text):
        return Ceilings(float(rates[1]), float(rates[2]))
    raise StrobeError(
        f"cannot understand --ceilings {text}; write 'measure', or GFLOP/s and GB/s like 19500,1555"
    )


@click.command()
@click.argument("traces", metavar="TRACE...", nargs=-1, required=True, type=Path)
@_model
@_warmup
@click.option(
    "--ceilings", metavar="GFLOPS,GBS", help="For the roofline; 'measure' takes this CPU's."
)
@click.option("--session", metavar="NAME", help="Only this model: a number, or part of its name.")
@click.option(
    "--workload", metavar="NAME", help="Only these: a number, a shape, prefill or decode."
)
@with_report_output
def report(
    traces: tuple[Path, ...],
    model: str | None,
    warmup: int | None,
    ceilings: str | None,
    session: str | None,
    workload: str | None,
    output: ReportOutput,
) -> None:
    """Show where the time goes in traces, and what to do about it.

    A TRACE is one of Strobe's, or a profile of ONNX Runtime's from any provider. It may be gzipped.
    A folder stands for those in it. Several are merged on the wall clock.
    """
    from ..analysis.reporting import report, trace_files

    source = Path(locate(model)) if model else None
    output.protect(trace_files(traces), source)
    output.give(
        report(
            *traces,
            model=source,
            warmup=warmup,
            ceilings=_ceilings(ceilings),
            session=session,
            workload=workload,
        )
    )


@click.command()
@click.argument("a", type=Path)
@click.argument("b", type=Path)
@_model
@_warmup
@click.option(
    "--fail-above", metavar="PERCENT", callback=_percent, help="Exit with 1 if B is so much slower."
)
@click.option(
    "--noise", metavar="PERCENT", callback=_percent, help="The least change that counts; else 5."
)
@click.option("--top", type=click.IntRange(min=0), default=10, help="Rows to show; 0 is all.")
@html_flag
@json_flag
def diff(
    a: Path,
    b: Path,
    model: str | None,
    warmup: int | None,
    fail_above: float | None,
    noise: float | None,
    top: int,
    html: Path | None,
    json_output: bool,
) -> None:
    """Show what changed from trace A to trace B, node by node. Either may be a folder of traces."""
    from ..analysis.comparison import diff
    from ..analysis.reporting import trace_files
    from ..analysis.views.diff_text import print_diff

    source = Path(locate(model)) if model else None
    protect({"--html": html}, trace_files([a, b]), source)
    floor = {} if noise is None else {"noise_percent": noise}
    result = diff(a, b, model=source, warmup=warmup, **floor)
    failed = fail_above is not None and result.exceeds(fail_above)
    if fail_above is not None and failed:
        result.warnings.append(f"B is slower by more than --fail-above {fail_above:g}%")
    elif fail_above is not None and result.noise_percent > fail_above:
        result.warnings.append(
            f"the noise is above --fail-above {fail_above:g}%, so a slowdown between the two "
            "passes; use a quieter machine, or lower --noise"
        )
    if html:
        result.save_html(html)
    show(json_output, result.to_dict, lambda page: print_diff(page, result, top), not failed)
