"""From a device's name to the provider that runs it."""

import re
from dataclasses import dataclass

from .errors import StrobeError
from .library import describe_gpus
from .registration import CPU_PROVIDER, GPU_PROVIDER


@dataclass(frozen=True)
class Device:
    provider: str
    ordinal: int = 0
    # Why "auto" settled for the CPU, if it did.
    note: str | None = None


def check_device(name: str, device_id: object = None) -> None:
    """Raises what `choose_device` would. "auto" needs no GPU, so none is sought."""
    if name.strip().lower() != "auto":
        choose_device(name, device_id)


def choose_device(name: str, device_id: object = None) -> Device:
    """`device_id` is the provider option, which is another way to number a GPU."""
    parts = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", name.strip().lower())
    if parts is None:
        raise StrobeError(f"unknown device '{name}'; choose auto, cpu, cuda or cuda:N")
    name = parts[0]
    if name == "cpu":
        return Device(CPU_PROVIDER)
    found = describe_gpus()
    if found["problem"] and name == "auto":
        return Device(CPU_PROVIDER, note=f"running on the CPU, because {found['problem']}")
    if found["problem"]:
        raise StrobeError(f"device '{name}' is not available: {found['problem']}")

    numbers = {str(number) for number in (parts[1], device_id) if number is not None} or {"0"}
    if len(numbers) > 1:
        raise StrobeError(f"device '{name}' contradicts device_id={device_id}; give only one")
    gpus = {str(gpu["ordinal"]): gpu["name"] for gpu in found["gpus"]}
    if (number := numbers.pop()) not in gpus:
        listed = ", ".join(f"cuda:{ordinal} ({label})" for ordinal, label in gpus.items())
        raise StrobeError(f"device 'cuda:{number}' is not available; the GPUs are {listed}")
    return Device(GPU_PROVIDER, int(number))
