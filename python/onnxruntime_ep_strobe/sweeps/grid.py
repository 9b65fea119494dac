"""The combinations of a sweep, and the best of them."""

import itertools
import math
import re
from dataclasses import asdict, dataclass, replace
from typing import Any

from .. import sessions
from ..command_sessions import MAX_THREADS, quiet_options
from ..devices import choose_device
from ..errors import StrobeError
from ..feeds import settle_shapes
from ..library import check_option
from ..progress import Progress
from ..providers import provider_named
from ..registration import CPU_PROVIDER, GPU_PROVIDER
from .trial import Row, Trial, attempt

MAX_ROWS = 1000
_OWN_DEVICES = {GPU_PROVIDER: "cuda", CPU_PROVIDER: "cpu"}

Settings = dict[str, int | str]


@dataclass
class Sweep:
    model: str
    rows: list[Row]
    # The row with the most items a second, of those whose p95 is within the bound.
    best: int | None
    max_latency_ms: float | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def sweep(
    name: str, base: Trial, varied: dict[str, list[str]], bound_ms: float | None, progress: Progress
) -> Sweep:
    if (count := math.prod(map(len, varied.values()))) > MAX_ROWS:
        raise StrobeError(f"that is {count} combinations, and the limit is {MAX_ROWS}; vary less")
    progress.stage("Loading the model")
    session = sessions.create(
        base.model, choose_device("cpu"), quiet_options(base.optimise), False, {}
    )
    dims = {dim for each in session.get_inputs() for dim in each.shape if isinstance(dim, str)}
    axes = dict(_axis(key, values, dims, base, varied) for key, values in varied.items())
    combinations = [
        dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())
    ]
    trials = [_trial(base, each, dims) for each in combinations]
    settle_shapes(session, trials[0].inputs)  # What no setting gives is the user's to mend.
    del session

    rows = [
        replace(attempt(trials[at]), settings=combinations[at])
        for at in progress.count("Timing", len(trials))
    ]
    fitting = {
        at: row.items_per_s or 0
        for at, row in enumerate(rows)
        if row.latency_ms and (bound_ms is None or row.latency_ms["p95"] <= bound_ms)
    }
    return Sweep(name, rows, max(fitting, key=fitting.__getitem__, default=None), bound_ms)


def _axis(
    key: str, values: list[str], dims: set[str], base: Trial, varied: dict[str, list[str]]
) -> tuple[str, list[int | str]]:
    key = key if key in dims else key.lower()
    if key in dims or key == "threads":
        most = math.inf if key in dims else MAX_THREADS
        for value in values:
            if not re.fullmatch(r"0|[1-9]\d{0,17}", value) or int(value) > most:
                limit = "" if key in dims else f" up to {most}"
                raise StrobeError(
                    f"--vary {key} cannot be '{value}'; give whole numbers{limit}, as in 1,8,64"
                )
        return key, list(dict.fromkeys(map(int, values)))
    takes_any_option = base.provider or "provider" in map(str.lower, varied)
    if key not in ("provider", "device") and not takes_any_option:
        try:
            check_option(key, values[0])
        except StrobeError as error:
            if str(error).startswith("unknown option"):  # A bad value is only a row that fails.
                raise StrobeError(
                    f"cannot vary '{key}'; vary threads, provider, device, a provider option, or a "
                    f"dimension: the model has {', '.join(sorted(dims)) or 'none with a name'}"
                ) from error
    return key, list(dict.fromkeys(values))


def _trial(base: Trial, settings: Settings, dims: set[str]) -> Trial:
    sizes = {key: int(value) for key, value in settings.items() if key in dims}
    trial = replace(base, inputs=replace(base.inputs, dims={**base.inputs.dims, **sizes}))
    for key, value in settings.items():
        if key in dims:
            continue
        if key == "threads":
            trial.threads = int(value)
        elif key == "device":
            trial.device = str(value)
        elif key != "provider":
            trial.options = trial.options | {key: str(value)}
        elif str(value).lower() == "strobe":
            trial.provider = None
        elif (provider := provider_named(str(value))) in _OWN_DEVICES:
            trial.provider, trial.device = None, _OWN_DEVICES[provider]
        else:
            trial.provider = provider
    return trial
