"""Where a model comes from, and which files it is made of."""

from __future__ import annotations

import posixpath
import re
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

from .errors import StrobeError

Given = TypeVar("Given")

_SCHEME = "hf://"
# As the hub writes a revision, after the repository; or as people do, after the file.
_ADDRESS = re.compile(
    r"(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?"
    r"/(?P<file>.+?)(?:(?<=\.onnx)@(?P<last>.+))?"
)


def locate(model: Given) -> Given | Path:
    """The local file for an `hf://owner/repo[@revision]/file.onnx` address. All else stays."""
    if not (isinstance(model, str) and model.lower().startswith(_SCHEME)):
        return model
    parts = _ADDRESS.fullmatch(model[len(_SCHEME) :])
    if parts is None:
        raise StrobeError(f"'{model}' names no file; write hf://owner/repo/path/to/file.onnx")
    if parts["revision"] and parts["last"]:
        raise StrobeError(f"'{model}' names two revisions; leave one out")
    repo, file = parts["repo"], posixpath.normpath(parts["file"])
    path = _download(repo, file, unquote(parts["revision"] or parts["last"] or "main"))
    # The cache names the folder after the commit, and the branch may have moved on since.
    commit = path.parents[file.count("/")].name
    (locations, is_in_subgraph), folder = _other_files(path), None
    if is_in_subgraph:
        from huggingface_hub import cached_assets_path

        folder = cached_assets_path("strobe", repo, commit)  # It gets copies, and not links.
        path = _download(repo, file, commit, folder)
    for location in sorted(locations):
        _download(repo, posixpath.normpath(posixpath.join(file, "..", location)), commit, folder)
    return path


def files_of(model: Path) -> list[Path]:
    """The model's own file, and those of its external data and contexts."""
    return [model, *(model.parent / each for each in _other_files(model)[0])]


def _other_files(model: Path) -> tuple[set[str], bool]:
    """Their names, and whether a subgraph has one of them."""
    from .graphs.model import contexts_of, externals_of, load_structure

    try:
        proto = load_structure(model)
    except StrobeError:  # It may be in ORT's own format. Loading a session says what is wrong.
        return set(), False
    externals = list(externals_of(proto))
    names = {each.location.value for each in externals} | set(filter(None, contexts_of(proto)))
    return names, any(each.is_in_subgraph for each in externals)


def _download(repo: str, file: str, revision: str, folder: Path | None = None) -> Path:
    from huggingface_hub import hf_hub_download  # Slow to import, and rarely needed.

    try:
        return Path(hf_hub_download(repo, file, revision=revision, local_dir=folder))
    except Exception as error:  # The hub's client raises errors of several libraries.
        raise StrobeError(
            f"cannot download {file} from {_SCHEME}{repo}: {_why_not_downloaded(error, revision)}"
        ) from error


def _why_not_downloaded(error: BaseException, revision: str) -> str:
    from huggingface_hub import errors

    # This says only that the cache lacks it too.
    if isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
    known: dict[type[Exception], str] = {
        errors.GatedRepoError: "it is gated; accept its terms on the hub, and run: hf auth login",
        errors.RepositoryNotFoundError: (
            "there is no such repository, or it is private; check its name, or run: hf auth login"
        ),
        errors.RevisionNotFoundError: f"it has no revision '{revision}'; check the name after @",
        errors.EntryNotFoundError: f"it has no such file at '{revision}'; check the file's path",
        errors.OfflineModeIsEnabled: "it is not in the cache; unset HF_HUB_OFFLINE",
    }
    for kind, said in known.items():
        if isinstance(error, kind):
            return said
    cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        return f"{cause}; make room in the hub's cache, or move it with HF_HOME"
    return f"{cause}; check the address and the network"
