"""The process that times one setting of a sweep."""

from __future__ import annotations

import contextlib
import pickle
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import sessions
from ..analysis.summaries import latencies
from ..analysis.workloads import Workload, measure
from ..command_sessions import claim_process, quiet_options, run_once, time_run
from ..devices import choose_device
from ..diagnosis.engines import Engines, outputs_of
from ..diagnosis.pieces import reduced_accuracy
from ..diagnosis.tensors import Values, compare
from ..errors import StrobeError
from ..feeds import Feeds, make_feeds
from ..graphs.model import load_structure
from ..graphs.ort_format import is_ort_format
from ..providers import session_on
from ..recording import profile
from .trial import Row, Trial

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


def perform(file: Path) -> None:
    """The row takes the trial's place as soon as it has been timed."""
    claim_process()
    with contextlib.suppress(OSError):  # When memory runs out, Linux is to kill this process.
        Path("/proc/self/oom_score_adj").write_text("1000")
    trial: Trial = pickle.loads(file.read_bytes())
    try:
        row, feeds, results = _time(trial)
    except (StrobeError, MemoryError) as error:
        file.write_bytes(
            pickle.dumps(Row(failure=str(error) or "out of memory; use smaller sizes"))
        )
        return
    file.write_bytes(pickle.dumps(row))
    try:
        row.error = _error(trial, feeds, results, row.warnings)
    except (StrobeError, MemoryError) as error:
        row.warnings.append(f"there is no exact result to compare with: {error}")
    file.write_bytes(pickle.dumps(row))


def _session(trial: Trial) -> tuple[InferenceSession, list[str]]:
    options = quiet_options(trial.optimise and not trial.provider)
    options.intra_op_num_threads = trial.threads
    if trial.provider:
        return session_on(trial.provider, trial.model, options, trial.options), []
    device = choose_device(trial.device, trial.options.get("device_id"))
    session = sessions.create(trial.model, device, options, False, trial.options)
    declined = sessions.inspect(session)["declined"]
    notes = [device.note or "", sessions.describe_declined(declined) if declined else ""]
    return session, list(filter(None, notes))


def _time(trial: Trial) -> tuple[Row, Feeds, Values]:
    session, warnings = _session(trial)
    feeds, assumed = make_feeds(session, trial.inputs)
    times_ms = [time_run(session, feeds) for _ in range(trial.warmup + trial.runs)]
    latency = latencies(np.array(times_ms[trial.warmup :]) * 1e6)
    workload = Workload(0, {name: each.shape for name, each in feeds.items()}, True)
    axes = {
        each.name: [n if isinstance(n, str) else "" for n in each.shape]
        for each in session.get_inputs()
    }
    measure([workload], axes)
    row = Row({}, latency, 1000 * workload.items / latency["median"], warnings=warnings + assumed)
    if not trial.provider:
        with profile(session) as recording:
            run_once(session, feeds)
        memory = recording.summary().memory
        row.peak_bytes = memory.peak_bytes if memory else None
    return row, feeds, outputs_of(session, feeds)


def _error(trial: Trial, feeds: Feeds, results: Values, warnings: list[str]) -> float | None:
    """As `strobe check` measures it, against ONNX Runtime's CPU provider with no shortcuts."""
    engines = Engines(trial.model, "cpu", None, {}, trial.optimise)
    exact = trial.model
    if not is_ort_format(exact) and (levels := reduced_accuracy(proto := load_structure(exact))):
        for level in levels:
            level.i = 0
        engines.settle_external_data(proto)
        exact = proto.SerializeToString()
    expected = outputs_of(engines.reference(exact), feeds)
    differences = [compare(name, results[name], want, np.inf) for name, want in expected.items()]
    warnings += [f"'{each.tensor}' {each.problem}" for each in differences if each.problem]
    errors = [each.error for each in differences if each.error is not None]
    return max(errors) if errors and len(errors) == len(differences) else None


if __name__ == "__main__":
    perform(Path(sys.argv[1]))
