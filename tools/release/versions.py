"""Strobe's version, and the places that repeat the oldest ONNX Runtime's."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

_NUMBER = r"(0|[1-9]\d*)"
_VERSION = re.compile(
    rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(rc{_NUMBER})?(\.dev{_NUMBER}(\+g[0-9a-f]+(\.d\d+)?)?)?"
)
# What comes just before that version, in each file.
_REPEATED = {"pyproject.toml": r'"onnxruntime[>=]=', "README.md": r"It needs ORT "}


class ReleaseError(Exception):
    """Its text names the cause and the remedy."""


def checked(version: str) -> str:
    """A release, a release candidate or a development build, as a version or as its tag."""
    if not _VERSION.fullmatch(plain := version.removeprefix("v")):
        raise ReleaseError(
            f"{version!r} is not a version of Strobe's; use a form like v1.2.0 or v1.2.0rc1 "
            "(git tag -d removes a wrong tag)"
        )
    return plain


def oldest_onnxruntime(root: Path = ROOT) -> str:
    found = re.search(
        r'^cpu = \["onnxruntime>=(1\.\d+)"\]', (root / "pyproject.toml").read_text(), re.M
    )
    if found is None:
        raise ReleaseError('pyproject.toml must have a line like: cpu = ["onnxruntime>=1.26"]')
    return found[1]


def outdated(root: Path = ROOT) -> dict[Path, str]:
    """The files that name another oldest ONNX Runtime, each with the text that it should have."""
    oldest, changes = oldest_onnxruntime(root), {}
    for name, before in _REPEATED.items():
        text = (root / name).read_text()
        updated, count = re.subn(rf"({before})1\.\d+", rf"\g<1>{oldest}", text)
        if count == 0:
            raise ReleaseError(f"{name} no longer has {before!r}; update tools/release/versions.py")
        if updated != text:
            changes[root / name] = updated
    return changes
