"""Reports, comparisons and sweeps as HTML files that need no network."""

from __future__ import annotations

import html
import json
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING, Any

from .lanes import timeline
from .page_data import graphs, samples, traffic
from .report_text import PARTS, TIMINGS, is_of_a_program

if TYPE_CHECKING:
    from ..analysis.comparison import Diff
    from ..analysis.results import Report
    from ..sweeps.grid import Sweep

_REPORT_SCRIPTS = (
    "steps scope summary traffic timeline layout graph detail memory flame roofline table"
)


def _asset(name: str) -> str:
    return (files(__package__) / "page" / name).read_text("utf-8")


def _page(title: str, body: str, scripts: str, data: dict[str, Any]) -> str:
    return Template(_asset("page.html")).substitute(
        title=html.escape(title),
        style=_asset("page.css"),
        body=_asset(f"{body}.html"),
        # With no "<" in it, no name can end the element that holds the data.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script="\n".join(_asset(f"{name}.js") for name in ["dom", "plot", *scripts.split()]),
    )


def report_page(report: Report) -> str:
    fell_back = report.fell_back()
    data = report.to_dict() | {
        "timeline": timeline(report),
        "traffic": traffic(report),
        "samples": samples(report),
        "graphs": graphs(report),
        "timing": TIMINGS.get(report.timing, report.timing),
        "parts": PARTS,
        "is_program": is_of_a_program(report),
        "chiefs": [step.chief or step.name for step in report.steps],
        "fell_back": [fell_back(step) for step in report.steps],
    }
    return _page(report.model or report.traces[0].path, "report", _REPORT_SCRIPTS, data)


def diff_page(diff: Diff) -> str:
    return _page(f"{diff.a.model or 'A'}: what changed", "diff", "diff", diff.to_dict())


def sweep_page(sweep: Sweep) -> str:
    return _page(f"{sweep.model}: sweep", "sweep", "sweep", sweep.to_dict())


def framed(page: str) -> str:
    """The page for a notebook's cell, walled off from the notebook's styles and scripts."""
    return (
        '<iframe sandbox="allow-scripts" title="Strobe report" '
        f'style="width:100%;height:900px;border:0" srcdoc="{html.escape(page)}"></iframe>'
    )
