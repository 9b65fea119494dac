"""Strobe: a plugin execution provider for ONNX Runtime, with a profiler that names your nodes."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from .errors import StrobeError
from .library import get_library_path
from .recording import Recording, profile
from .registration import get_ep_name, get_ep_names, register
from .sessions import inspect, session, trim
from .spans import span

if TYPE_CHECKING:
    from .analysis.comparison import Diff, diff
    from .analysis.reporting import report
    from .analysis.results import Report
    from .analysis.roofline import Ceilings
    from .diagnosis.installation import Health, doctor
    from .diagnosis.numerics import Check, check
    from .genai import genai_config
    from .metrics.collector import Collector
    from .metrics.merging import merge_metrics
    from .programs.installing import install, uninstall
    from .warming import warm_up
else:
    # Imported on first use, so that a server which only runs models pays nothing for them.
    _HOMES = {
        "Ceilings": ".analysis.roofline",
        "Check": ".diagnosis.numerics",
        "Collector": ".metrics.collector",
        "Diff": ".analysis.comparison",
        "Health": ".diagnosis.installation",
        "Report": ".analysis.results",
        "check": ".diagnosis.numerics",
        "diff": ".analysis.comparison",
        "doctor": ".diagnosis.installation",
        "genai_config": ".genai",
        "install": ".programs.installing",
        "merge_metrics": ".metrics.merging",
        "report": ".analysis.reporting",
        "uninstall": ".programs.installing",
        "warm_up": ".warming",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})


__version__ = version("onnxruntime-ep-strobe")

__all__ = [
    "Ceilings",
    "Check",
    "Collector",
    "Diff",
    "Health",
    "Recording",
    "Report",
    "StrobeError",
    "check",
    "diff",
    "doctor",
    "genai_config",
    "get_ep_name",
    "get_ep_names",
    "get_library_path",
    "inspect",
    "install",
    "merge_metrics",
    "profile",
    "register",
    "report",
    "session",
    "span",
    "trim",
    "uninstall",
    "warm_up",
]
