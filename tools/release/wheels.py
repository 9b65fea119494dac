"""Builds the sdist, and from it each platform's wheel and C archive."""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from . import archives, contents
from .targets import TARGETS, Target
from .versions import ROOT, ReleaseError, checked


def _git(*arguments: str) -> str:
    result = subprocess.run(
        ["git", *arguments], cwd=ROOT, capture_output=True, text=True, check=False
    )
    if result.returncode:
        raise ReleaseError(
            f"git {arguments[0]} failed ({result.stderr.strip()}); build from a clone"
        )
    return result.stdout.strip()


def _version_from_tags() -> str:
    from setuptools_scm import Configuration, get_version

    fallback = Configuration.from_file(ROOT / "pyproject.toml").fallback_version
    tag = subprocess.run(
        ["git", "describe", "--tags", "--abbrev=0", "--match=*[0-9]*"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    ).stdout.strip()
    if tag:
        checked(tag)
    return checked(get_version(ROOT, fallback_version=fallback))


def _build(kind: str, source: Path, variables: dict[str, str], out: Path, *settings: str) -> Path:
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            sys.executable,
            "-m",
            "build",
            "--no-isolation",
            f"--{kind}",
            f"--outdir={scratch}",
        ]
        command += [f"-C{setting}" for setting in settings]
        result = subprocess.run(
            [*command, source],
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        if result.returncode:
            raise ReleaseError(f"{result.stdout[-6000:]}\nThe {kind} did not build; see above")
        (made,) = Path(scratch).iterdir()
        return Path(shutil.move(made, out / made.name))


def _sdist(variables: dict[str, str], out: Path) -> Path:
    commit = ROOT / "COMMIT"
    commit.write_text(_git("rev-parse", "HEAD") + "\n")
    try:
        return _build("sdist", ROOT, os.environ | variables, out)
    finally:
        commit.unlink()


def _unpack(sdist: Path, source: Path) -> None:
    """A file that is as it was keeps its time, so that a second build compiles only the rest."""
    with tarfile.open(sdist) as archive:
        files = {
            source / member.name.partition("/")[2]: opened.read()
            for member in archive
            if (opened := archive.extractfile(member))
        }
    for old in source.rglob("*"):
        if old.is_file() and old not in files:
            old.unlink()
    for path, content in files.items():
        if not path.is_file() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def _wheel(target: Target, work: Path, variables: dict[str, str], out: Path) -> Path:
    wheel = _build(
        "wheel",
        work / "source",
        target.environment() | variables,
        out,
        f"build-dir={work / target.platform}",
        f"cmake.toolchain-file={work / 'source/cmake/zig.cmake'}",
        f"wheel.tags=py3-none-{target.platform}",
        "install.strip=false",  # The linker has; this machine's strip knows no other platform.
        "build.targets=onnxruntime_ep_strobe",
    )
    if faults := contents.faults(wheel):
        wheel.unlink()
        raise ReleaseError(f"{wheel.name} is not fit for release: {'; '.join(faults)}")
    return wheel


def build(platforms: list[str], version: str | None, out: Path, work: Path) -> None:
    version = checked(version) if version else _version_from_tags()
    timestamp = int(_git("log", "-1", "--format=%ct"))
    variables = {"SETUPTOOLS_SCM_PRETEND_VERSION": version, "SOURCE_DATE_EPOCH": str(timestamp)}
    out.mkdir(parents=True, exist_ok=True)
    for old in [*out.glob("onnxruntime_ep_strobe-*"), *out.glob("c/strobe-*")]:
        old.unlink()

    def announce(file: Path) -> None:
        print(f"{file.stat().st_size / 1e6:5.2f} MB  {os.path.relpath(file)}", flush=True)

    announce(sdist := _sdist(variables, out))
    _unpack(sdist, work / "source")
    for platform in platforms:
        print(f"Building for {platform} (minutes, the first time)", file=sys.stderr, flush=True)
        announce(wheel := _wheel(TARGETS[platform], work, variables, out))
        announce(archives.write(wheel, out / "c", timestamp))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev wheels", description=__doc__)
    parser.add_argument("--platforms", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--version", help="such as v1.2.0 or v1.2.0rc1; default: from git's tags")
    parser.add_argument("--out", type=Path, default=ROOT / "dist")
    parser.add_argument("--work", type=Path, default=ROOT / "build/release", help="kept for reuse")
    arguments = parser.parse_args()
    try:
        build(
            arguments.platforms,
            arguments.version,
            arguments.out.resolve(),
            arguments.work.resolve(),
        )
    except ReleaseError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
