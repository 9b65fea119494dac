"""Reading Strobe's traces and ORT's profiles in tests, with nothing of the product's own reader."""

import json
import tempfile
from pathlib import Path

import onnxruntime as ort

from harness import normal, parse, session_options
from onnxruntime_ep_strobe.recording import profile
from places import ROOT

BUILD = ROOT / "build/dev"
OBSERVER = "StrobeObserverExecutionProvider"
GRAPH = "(float[n, 64] x) => (y) { p = MatMul(x, w) r = Relu(p) y = Softmax(r) }"
MODEL = parse(GRAPH, w=normal(64, 32))
STEPS = [["p", "r"], ["y"]]
# Its batched product is several launches, and all but its first and last step are replayed.
DEEP = parse(
    """(float[2, 4, 4, 4] x) => (y) { a = Softmax(x) t = Transpose<perm=[0, 2, 1, 3]>(a)
    b = MatMul(t, a) c = Softmax(b) d = MatMul(c, w) e = Softmax(d) y = MatMul(e, w) }""",
    w=normal(4, 4),
)
DEEP_FEEDS = {"x": normal(2, 4, 4, 4)}


class Trace:
    def __init__(self, path):
        whole = json.loads(Path(path).read_text())
        self.header, self.events = whole["metadata"]["strobe"], whole["traceEvents"]

    def of(self, category):
        return [event for event in self.events if event.get("cat") == category]

    def runs(self):
        return sorted(event["args"]["run"] for event in self.of("Run"))

    def work(self, run=None):
        return [event for event in work(self.events) if run in (None, event["args"]["run"])]

    def losses(self):
        found = named(self.events, "strobe_dropped")
        return {key: n for key, n in found[-1]["args"].items() if n} if found else {}


def saved(recording):
    with tempfile.TemporaryDirectory() as folder:
        recording.save(Path(folder, "trace.json"))
        return Trace(Path(folder, "trace.json"))


def recording_of(session, *all_feeds, **keywords):
    with profile(session, **keywords) as recording:
        for feeds in all_feeds:
            session.run(None, feeds)
    return recording


def record(session, *all_feeds, **keywords):
    return saved(recording_of(session, *all_feeds, **keywords))


def rows(count):
    return {"x": normal(count, 64)}


def named(events, name):
    return [event for event in events if event["name"] == name]


def work(events):
    """The steps, or on a GPU their kernels, in the order in which they ran."""
    found = [
        event
        for event in events
        if event.get("cat") == "Kernel" and event["args"].get("kind") in ("step", "kernel")
    ]
    return sorted(found, key=lambda event: (event["ts"], int(event["args"].get("correlation", 0))))


def nodes(events):
    return [event["args"]["nodes"] for event in events]


def contains(outer, inner, slack=0.002):
    """The slack is for the rounding of microseconds as floats."""
    end = outer["ts"] + outer["dur"] + slack
    return outer["ts"] - slack <= inner["ts"] and inner["ts"] + inner.get("dur", 0) <= end


def profiling(folder, prefix="profile"):
    options = session_options()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling = True
    options.profile_file_prefix = str(folder / prefix)
    return options


def finish(session):
    return json.loads(Path(session.end_profiling()).read_text())
