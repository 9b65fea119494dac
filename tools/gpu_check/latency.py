"""Strobe's latency against that of the other engines on this machine, all with TF32 allowed."""

import traceback
from collections.abc import Callable, Sequence
from functools import partial

import onnxruntime as ort

from . import machine, timing, workloads
from .accuracy import checked_error
from .contenders import ORT_CUDA, Contender, in_turn, require_pytorch, with_ort_cuda, with_strobe
from .journal import Cases, Result, UnavailableError
from .settings import Settings
from .workloads import DTYPES, Encoder, Workload

# Compilation, the choice of algorithms and graph capture all happen within these.
_WARM_UP_RUNS = 4


def cases(settings: Settings) -> Cases:
    chosen = workloads.choose(settings.quick, machine.is_simulated())
    found: Cases = {"ORT's CUDA provider is usable": _require_ort_cuda}
    found["PyTorch is usable"] = require_pytorch
    for dtype in DTYPES[:1] if settings.quick else DTYPES:
        for workload in chosen:
            for batch in workload.batches:
                name = f"{workload.name}, {dtype}, batch {batch}"
                found[name] = partial(_compare, [workload], dtype, batch)
            if isinstance(workload, Encoder):
                name = f"{workload.name}, {dtype}, four lengths in turn"
                found[name] = partial(_compare, workload.at_four_lengths(), dtype, 1)
    return found


def _require_ort_cuda(_: Result) -> None:
    if machine.is_simulated():
        raise UnavailableError("it cannot run on the simulated GPU")
    if ORT_CUDA not in ort.get_available_providers():
        raise UnavailableError("onnxruntime-gpu 1.26 or newer is not installed")


def _is_met(requirement: Callable[[Result], None]) -> bool:
    try:
        requirement({})
    except UnavailableError:
        return False
    return True


def _makers(
    sized: Sequence[Workload], dtype: str, batch: int
) -> dict[str, Callable[[], Contender]]:
    """Each name ends with where the inputs and the output are."""
    model, requests = sized[0].model(dtype), [each.feeds(batch, dtype) for each in sized]
    ours = partial(with_strobe, model, requests)
    makers: dict[str, Callable[[], Contender]] = {
        "Strobe, host I/O": partial(ours, bound=False, graph=True),
        "Strobe without graphs, host I/O": partial(ours, bound=False, graph=False),
        "Strobe, bound I/O": partial(ours, bound=True, graph=True),
        "Strobe without graphs, bound I/O": partial(ours, bound=True, graph=False),
    }
    if _is_met(_require_ort_cuda):
        theirs = partial(with_ort_cuda, model, requests)
        makers["ORT CUDA, host I/O"] = partial(theirs, bound=False, graph=False)
        makers["ORT CUDA, bound I/O"] = partial(theirs, bound=True, graph=False)
        if len(sized) == 1:  # Its graphs work only with bound I/O of one shape.
            makers["ORT CUDA graphed, bound I/O"] = partial(theirs, bound=True, graph=True)
    if _is_met(require_pytorch):
        from .pytorch import with_pytorch

        def pytorch(graph: bool) -> Contender:
            return in_turn([with_pytorch(w, dtype, w.feeds(batch, dtype), graph) for w in sized])

        makers["PyTorch eager, bound I/O"] = partial(pytorch, graph=False)
        makers["PyTorch graphed, bound I/O"] = partial(pytorch, graph=True)
    return makers


def _compare(sized: Sequence[Workload], dtype: str, batch: int, findings: Result) -> None:
    """Times the contenders that give the right output. Any other fails the case, afterwards."""
    runs, failures = {}, []
    findings |= {"errors": {}, "warnings": []}
    for name, make in _makers(sized, dtype, batch).items():
        print(name)  # After a crash, the log tells whose it was.
        try:
            contender = make()
            for _ in range(_WARM_UP_RUNS):
                contender.run()
            findings["warnings"] += contender.warnings()
            error = checked_error(contender.output(), sized[-1].expected(batch), dtype, use_tf32=1)
        except Exception as failure:
            traceback.print_exc()
            failures.append(f"{name}: {failure}")
        else:
            findings["errors"][name] = error
            runs[name] = contender.run

    if not machine.is_simulated():
        turns = timing.interleave(runs)
        findings["times"] = {
            name: timing.compare(own, turns.get(f"Strobe, {name.partition(', ')[2]}"))
            for name, own in turns.items()
        }
    if failures:
        raise RuntimeError("; ".join(failures))
