"""Reports and comparisons as HTML."""

from ...display.html import page
from ..comparison import Diff
from ..results import Report
from .lanes import timeline
from .page_data import graphs, samples, traffic
from .report_text import PARTS, TIMINGS, is_of_a_program

_REPORT_SCRIPTS = (
    "steps scope summary traffic timeline layout graph detail memory flame roofline table"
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
    return page(report.model or report.traces[0].path, "report", _REPORT_SCRIPTS, data)


def diff_page(diff: Diff) -> str:
    return page(f"{diff.a.model or 'A'}: what changed", "diff", "diff", diff.to_dict())
