"""The flags that choose a command's output, and giving it."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import StrobeError
from ..model_source import files_of

if TYPE_CHECKING:
    from ..analysis.results import Report
    from ..display.terminal import Page

_FAILED = 1
_RESERVED = (".json", ".gz", ".onnx")

json_flag = click.option("--json", "json_output", is_flag=True, help="Print one JSON object.")
html_flag = click.option(
    "--html", type=Path, metavar="FILE", help="Also write an interactive page."
)


def show(
    as_json: bool,
    data: Callable[[], dict[str, Any]],
    text: Callable[[Page], None],
    passed: bool = True,
) -> None:
    if as_json:
        print(json.dumps(data(), indent=2))
    else:
        from ..display.terminal import Page

        text(Page())
    if not passed:
        sys.exit(_FAILED)


def _is_same(a: Path, b: Path) -> bool:
    """Under any name: through links, or in another letter case where the disk ignores that."""
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def _is_named_as_input(path: Path) -> bool:
    suffix = path.resolve().suffix.lower()
    return path.suffix in _RESERVED or (path.exists() and suffix in (*_RESERVED, ".ort", ".npz"))


def protect(outputs: dict[str, Path | None], files: Iterable[Path], model: Path | None) -> None:
    """Refuses to replace what the command reads, or what is meant as an argument.

    `strobe report --html *.json` would otherwise overwrite the first trace.
    """
    taken = list(files)
    if model and any(path and path.exists() for path in outputs.values()):
        taken += files_of(model)
    for flag, path in outputs.items():
        if path and (_is_named_as_input(path) or any(_is_same(path, each) for each in taken)):
            raise StrobeError(
                f"{flag} would overwrite {path}; name a file for it, as in {flag} report.{flag[2:]}"
            )
        taken += [path] if path else []


def protect_model(output: Path, sources: Iterable[Path]) -> None:
    """The same for a compiled model, with the files that go beside it."""
    if output.is_dir():
        raise StrobeError(f"--output is a folder; name a file, such as {output / 'compiled.onnx'}")
    if output.suffix == ".ort":
        raise StrobeError(
            "a compiled model is an ONNX file; give --output a name that ends in .onnx"
        )
    if sys.platform == "win32" and not output.name.isascii():
        raise StrobeError("on Windows, ONNX Runtime needs an ASCII name for --output; give one")
    target = output.resolve()
    names = (target.name, f"{target.name}.data", target.name.removesuffix(".onnx") + "_strobe.bin")
    for source in sources:
        if any(_is_same(target.with_name(name), source) for name in names):
            raise StrobeError(f"--output would overwrite {source}; give it another name")


@dataclass
class ReportOutput:
    json_output: bool
    top: int
    by: str
    html: Path | None
    csv: Path | None

    def protect(self, files: Iterable[Path], model: Path | None) -> None:
        protect({"--html": self.html, "--csv": self.csv}, files, model)

    def as_flags(self) -> list[str]:
        """For a `strobe report` that may run in another folder."""
        files = (("--html", self.html), ("--csv", self.csv))
        flags = [f"{flag}={path.absolute()}" for flag, path in files if path]
        return [f"--top={self.top}", f"--by={self.by}", *flags, *["--json"] * self.json_output]

    def give(self, report: Report) -> None:
        from ..analysis.views.report_text import print_report

        if self.html:
            report.save_html(self.html)
        if self.csv:
            report.save_csv(self.csv)

        def data() -> dict[str, Any]:
            trace = {"trace": str(Path(report.trace).resolve())} if report.trace else {}
            return report.to_dict() | trace

        def text(page: Page) -> None:
            print_report(page, report, self.top, self.by)
            for label, path in (("HTML", self.html), ("CSV", self.csv)):
                if path:
                    page.line(label, str(path))

        show(self.json_output, data, text)


def with_report_output(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags that make a `ReportOutput`, and passes that as `output`."""

    @click.option("--top", type=click.IntRange(min=0), default=20, help="Rows to show; 0 is all.")
    @click.option(
        "--by",
        type=click.Choice(["step", "operator", "shape", "module", "block"], case_sensitive=False),
        default="step",
        help="What a row is.",
    )
    @html_flag
    @click.option("--csv", type=Path, metavar="FILE", help="Also write the steps as CSV.")
    @json_flag
    @functools.wraps(command)
    def parse(*arguments: object, **flags: Any) -> None:
        output = ReportOutput(*map(flags.pop, ("json_output", "top", "by", "html", "csv")))
        command(*arguments, output=output, **flags)

    return parse
