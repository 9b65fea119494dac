"""The archive for C and C++ users: a wheel's library, headers and CMake package."""

import gzip
import io
import tarfile
import time
import zipfile
from pathlib import Path, PurePosixPath

_PACKAGE = "onnxruntime_ep_strobe"


def _members(wheel: Path, top: str) -> dict[str, bytes]:
    members = {}
    with zipfile.ZipFile(wheel) as source:
        for name in sorted(source.namelist()):
            folder, *rest = PurePosixPath(name).parts
            is_native = rest[0] in ("include", "cmake") or rest[0].endswith((".so", ".dll", ".lib"))
            if folder == _PACKAGE and is_native:
                members["/".join([top, *rest])] = source.read(name)
            elif rest[-1] == "LICENSE":
                members[f"{top}/LICENSE"] = source.read(name)
    return members


def write(wheel: Path, folder: Path, timestamp: int) -> Path:
    """A zip file for Windows, and otherwise a tar file. Every member has the same time."""
    _, version, *_, platform = wheel.stem.split("-")
    top = f"strobe-{version}-{platform}"
    members = _members(wheel, top)
    folder.mkdir(exist_ok=True)
    if platform.startswith("win"):
        with zipfile.ZipFile(path := folder / f"{top}.zip", "w") as zipped:
            for name, content in members.items():
                entry = zipfile.ZipInfo(name, time.gmtime(timestamp)[:6])
                zipped.writestr(entry, content, zipfile.ZIP_DEFLATED)
        return path
    path = folder / f"{top}.tar.gz"
    with (
        gzip.GzipFile(path, "wb", mtime=timestamp) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), timestamp
            archive.addfile(member, io.BytesIO(content))
    return path
