"""Today's exports wholly on Strobe, against the PyTorch models that they came from."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
from functools import partial

import onnxruntime as ort

import onnxruntime_ep_strobe as strobe
from exports import EXPORTS
from models import error_of
from tables import print_header, print_row
from verdicts import check_each

# As a share of each output's range.
TOLERANCE = 1e-4
TOLERANCE_IN_HALVES = 1e-2


def report(name: str, size: str, device: str) -> bool:
    """Prints the model's row, and says whether it is within its tolerance."""
    export = EXPORTS[name]
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = strobe.session(
        export.model(size), device, sess_options=options, strict=True, use_tf32=False
    )
    errors = [
        error_of(session.run(None, feeds)[: len(expected)], expected)
        for feeds, expected in export.runs(size)
    ]
    partitions = len(strobe.inspect(session)["partitions"])
    print_row(name, str(partitions), ", ".join(f"{error:.0e}" for error in errors))
    allowed = TOLERANCE_IN_HALVES if export.in_halves else TOLERANCE
    return all(error <= allowed for error in errors)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench exported", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(EXPORTS)}; default: all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--size", choices=("small", "wide"), default="small")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(EXPORTS):
        parser.error(f"unknown model {unknown.pop()}; choose from {', '.join(EXPORTS)}")

    print(f"ONNX Runtime {ort.__version__}")
    print_header("Model", "Partitions", "Error of each Run")
    agrees = partial(report, size=arguments.size, device=arguments.device)
    check_each(arguments.models or EXPORTS, agrees, "PyTorch")


if __name__ == "__main__":
    main()
