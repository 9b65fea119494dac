"""The commands that run a model."""

import functools
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click

from ..command_sessions import MAX_THREADS
from ..errors import StrobeError
from ..feeds import InputRequest, read_arrays
from ..model_source import files_of, locate
from ..providers import provider_named
from . import assignments
from .output import (
    ReportOutput,
    html_flag,
    json_flag,
    protect,
    protect_model,
    show,
    with_report_output,
)

_device = click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
_provider = click.option(
    "--provider",
    metavar="NAME",
    callback=lambda _, __, typed: typed and provider_named(typed),
    help="Another provider instead, such as CUDAExecutionProvider.",
)
_runs = click.option("--runs", type=click.IntRange(min=1), default=50, help="Runs in each pass.")
_warmup = click.option("--warmup", type=click.IntRange(min=0), default=5, help="Runs before them.")
_threads = click.option(
    "--threads", type=click.IntRange(0, MAX_THREADS), default=0, help="0 is one for each core."
)


@dataclass
class _Subject:
    """What each of these is told: the model, its inputs and the provider options."""

    model: Path | bytes
    name: str
    inputs: InputRequest
    options: dict[str, str]
    optimise: bool
    inputs_file: Path | None


def _with_subject(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags that make a `_Subject`, and passes that as its first argument."""

    @click.argument("model", required=False)
    @click.option("--shape", multiple=True, metavar="INPUT=1x3x224x224", help="An input's shape.")
    @click.option("--dim", multiple=True, metavar="NAME=128", help="A named dimension's size.")
    @click.option("--inputs", type=Path, metavar="FILE.npz", help="Inputs from numpy.savez.")
    @click.option("--option", multiple=True, metavar="KEY=VALUE", help="A provider option.")
    @assignments.precision_flag
    @click.option(
        "--optimise",
        "--optimize",
        "optimise",
        is_flag=True,
        help="Let ONNX Runtime's optimiser go first, for a model that needs it.",
    )
    @functools.wraps(command)
    def parse(
        model: str | None,
        shape: tuple[str, ...],
        dim: tuple[str, ...],
        inputs: Path | None,
        option: tuple[str, ...],
        precision: str | None,
        optimise: bool,
        **others: object,
    ) -> None:
        from ..demo import DEMO_DIMS, demo_model

        if precision and others.get("provider"):
            raise StrobeError("--precision is an option of Strobe's, so leave out --provider")
        options = assignments.options(option, precision)
        request = InputRequest(
            shapes=assignments.shapes(shape),
            dims=assignments.dims(dim),
            arrays=read_arrays(inputs) if inputs else {},
            default_dims=DEMO_DIMS if model is None else {},
        )
        source = demo_model() if model is None else Path(locate(model))
        command(_Subject(source, model or "demo", request, options, optimise, inputs), **others)

    return parse


def _check_one_place(device: str, provider: str | None) -> None:
    if provider and device.lower() != "auto":
        raise StrobeError(
            "--device chooses among Strobe's devices, so leave it out with --provider; "
            "give that provider's own choice with --option"
        )


@click.command()
@_with_subject
@_device
@_provider
@_runs
@_warmup
@_threads
@click.option("--strict", is_flag=True, help="Fail if the provider declines any node.")
@click.option("--out", type=Path, default="strobe-out", metavar="DIR", help="Where the trace goes.")
@with_report_output
def profile(subject: _Subject, output: ReportOutput, **how: Any) -> None:
    """Run MODEL, time it, and rank its steps.

    MODEL is an .onnx file or hf://owner/repo[@revision]/file.onnx. Without it, a small built-in
    transformer is profiled.
    """
    from ..measurement import Job, measure
    from ..progress import Progress

    _check_one_place(how["device"], how["provider"])
    model = subject.model if isinstance(subject.model, Path) else None
    output.protect(filter(None, [subject.inputs_file]), model)
    job = Job(
        subject.model,
        subject.name,
        subject.inputs,
        provider_options=subject.options,
        optimise=subject.optimise,
        **how,
    )
    with Progress() as progress:
        report = measure(job, progress)
    output.give(report)


def _milliseconds(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not (parts := re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+) *(ms|us|s)?", text.strip().lower())):
        raise click.BadParameter(f"'{text}' is not a time, such as 20 or 2.5ms.")
    return float(parts[1]) * {"us": 0.001, "s": 1000}.get(parts[2], 1)


@click.command()
@_with_subject
@click.option(
    "--vary",
    multiple=True,
    required=True,
    metavar="NAME=A,B,...",
    help="A dimension, threads, provider, device or a provider option.",
)
@click.option("--max-latency", metavar="MS", callback=_milliseconds, help="A bound on the p95.")
@_device
@_provider
@_runs
@_warmup
@_threads
@html_flag
@json_flag
def sweep(
    subject: _Subject,
    vary: tuple[str, ...],
    max_latency: float | None,
    html: Path | None,
    json_output: bool,
    **how: Any,
) -> None:
    """Time MODEL in each combination of some settings, and name the best.

    That is the one with the most items a second within --max-latency. If there is none, exit with
    1. Among the providers, "strobe" is Strobe on --device.
    """
    from ..progress import Progress
    from ..sweeps.grid import sweep
    from ..sweeps.trial import Trial
    from ..sweeps.views import print_sweep

    _check_one_place(how["device"], how["provider"])
    model = subject.model if isinstance(subject.model, Path) else None
    protect({"--html": html}, filter(None, [subject.inputs_file]), model)
    base = Trial(
        subject.model, subject.inputs, options=subject.options, optimise=subject.optimise, **how
    )
    with Progress() as progress:
        result = sweep(subject.name, base, assignments.variations(vary), max_latency, progress)
    if html:
        from ..display.files import write_text
        from ..sweeps.views import sweep_page

        write_text(html, sweep_page(result))
    show(
        json_output, result.to_dict, lambda page: print_sweep(page, result), result.best is not None
    )


@click.command()
@_with_subject
@_device
@_provider
@click.option(
    "--tolerance",
    type=float,
    show_default="0.001; 0.02 with float16 or TF32; 0.1 with bf16 or if quantised",
    help="The largest difference, as a share of a tensor's largest value.",
)
@json_flag
def check(
    subject: _Subject, device: str, provider: str | None, tolerance: float | None, json_output: bool
) -> None:
    """Compare MODEL's results with those of ONNX Runtime's CPU provider.

    If they differ, or are not finite, name the first node at fault and exit with 1.
    """
    from ..diagnosis.engines import Engines
    from ..diagnosis.numerics import examine
    from ..diagnosis.text import print_check
    from ..progress import Progress

    _check_one_place(device, provider)
    engines = Engines(subject.model, device, provider, subject.options, subject.optimise)
    with Progress() as progress:
        progress.stage("Comparing")
        result = examine(
            subject.model,
            subject.name,
            subject.inputs,
            engines,
            tolerance,
            lambda count: progress.stage(f"Trying the first {count} nodes"),
        )
    show(json_output, result.to_dict, lambda page: print_check(page, result), result.passed)


@click.command("compile")
@_with_subject
@_device
@click.option(
    "--output", "-o", type=Path, required=True, metavar="FILE.onnx", help="Where it goes."
)
@click.option("--embed", is_flag=True, help="Make one file, whose weights cannot be mapped.")
@click.option("--strict", is_flag=True, help="Fail if Strobe declines any node.")
@json_flag
def compile_(subject: _Subject, json_output: bool, **how: Any) -> None:
    """Save MODEL as a compiled model, which starts quickly.

    It needs no sizes. Those that are given are warmed, now and whenever it is loaded.
    """
    from ..compiling import Request, compile_model
    from ..progress import Progress
    from .compile_text import print_compiled

    sources = [
        subject.inputs_file,
        *(files_of(subject.model) if isinstance(subject.model, Path) else []),
    ]
    protect_model(how["output"], filter(None, sources))
    with Progress() as progress:
        progress.stage("Compiling")
        made = compile_model(
            Request(subject.model, subject.inputs, subject.options, subject.optimise, **how)
        )
    show(json_output, lambda: asdict(made), lambda page: print_compiled(page, made))


@click.command()
@_with_subject
@click.option("--arch", default="sm_90", help="The GPU's architecture.")
@json_flag
def plan(subject: _Subject, arch: str, json_output: bool) -> None:
    """Show what a GPU would launch for MODEL. Needs NVRTC, but no GPU."""
    from ..gpu_plan import plan_for_gpu
    from ..progress import Progress
    from .plan_text import print_plan

    with Progress() as progress:
        progress.stage("Compiling")
        made = plan_for_gpu(
            subject.model, subject.name, arch, subject.inputs, subject.options, subject.optimise
        )
    show(json_output, lambda: asdict(made), lambda page: print_plan(page, made))
