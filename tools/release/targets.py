"""The platforms that are released, and how to compile for each."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from .versions import ReleaseError


@dataclass(frozen=True)
class Target:
    platform: str  # A wheel's tag.
    triple: str  # Zig's.

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    def environment(self) -> dict[str, str]:
        """For cmake/zig.cmake. The caller's own flags would make the result depend on them."""
        package = find_spec("ziglang")
        if package is None or package.origin is None:
            raise ReleaseError("ziglang is not installed; run this through ./dev")
        ignored = ("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CPATH", "CMAKE_ARGS")
        inherited = {name: value for name, value in os.environ.items() if name not in ignored}
        zig = Path(package.origin).with_name("zig")
        return inherited | {"STROBE_ZIG": str(zig), "STROBE_TARGET": self.triple}


TARGETS = {
    target.platform: target
    for target in (
        Target("manylinux_2_28_x86_64", "x86_64-linux-gnu.2.28"),
        Target("manylinux_2_28_aarch64", "aarch64-linux-gnu.2.28"),
        Target("win_amd64", "x86_64-windows-gnu"),
    )
}
