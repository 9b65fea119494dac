"""What the commands' outputs share: labelled lines, and tables that keep a row to a line."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from ..wording import printable

_WIDTH_OF_A_PIPE = 200
_WIDTH_OF_TEXT = 120
_LABEL_WIDTH = 9
_NODES_SHOWN = 3
_MIN_NAME = 16
_MAX_INPUTS_ALIKE = 3


def _with_shape(names: list[str], shape: list[int]) -> str:
    if len(names) > _MAX_INPUTS_ALIKE:
        names = [f"{names[0]} and {len(names) - 1} more"]
    return ", ".join(f"{name} {shape}" for name in names)


class Page:
    def __init__(self, file: io.StringIO | None = None) -> None:
        self.console = Console(
            file=file, markup=False, highlight=False, emoji=False, force_jupyter=False
        )
        if not self.console.is_terminal:
            self.console.width = _WIDTH_OF_TEXT if file else _WIDTH_OF_A_PIPE

    def line(self, label: str, text: str | Text, style: str = "") -> None:
        """On a terminal, long text wraps beside its label. In a pipe it stays on one line."""
        head = Text(f"{label:<{_LABEL_WIDTH}}", f"bold {style}")
        body = text if isinstance(text, Text) else Text(printable(text))
        if not self.console.is_terminal:
            self.console.print(Text.assemble(head, body), soft_wrap=True)
            return
        for part in body.wrap(self.console, max(self.console.width - _LABEL_WIDTH, _MIN_NAME)):
            part.rstrip()
            self.console.print(Text.assemble(head, part), soft_wrap=True)
            head = Text(" " * _LABEL_WIDTH)

    def start(self, model: str, device: str, inputs: Mapping[str, Sequence[int]]) -> None:
        self.line("Model" if model else "Device", " on ".join(filter(None, (model, device))))
        if inputs:
            # A decoder has dozens of caches, all alike.
            alike = groupby(inputs, lambda name: list(inputs[name]))
            self.line(
                "Inputs", ", ".join(_with_shape(list(names), shape) for shape, names in alike)
            )

    def notes(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            self.line("Note", warning, "yellow")

    def table(self, figures: Sequence[str], texts: Sequence[str], rows: "Rows") -> None:
        """The last text column takes the width that is left."""
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
        left = self.console.width
        for at, heading in enumerate([*figures, *texts]):
            cells = [row[at] for row in rows]
            width = max(self.console.measure(cell).maximum for cell in [heading, *cells])
            if at >= len(figures):
                is_last = at == len(figures) + len(texts) - 1
                width = min(width, max(left if is_last else min(left // 3, 32), 8))
            table.add_column(
                heading, justify="right" if at < len(figures) else "left", no_wrap=True, width=width
            )
            left -= width + 2
        for row in rows:
            table.add_row(*row)
        self.console.print()
        for line in self.console.render_lines(table, pad=False):
            text = Text.assemble(*((part.text, part.style or "") for part in line))
            text.rstrip()
            self.console.print(text, soft_wrap=True)

    def gap(self) -> None:
        self.console.print()

    def bar(self, cells: int) -> str:
        return ("#" if self.console.options.ascii_only else "━") * cells


class Names:
    """Node names, as many as fit."""

    def __init__(self, names: Sequence[str], suffix: str = "", style: str = "") -> None:
        self._names = [printable(name) for name in names[:_NODES_SHOWN]]
        self._count, self._suffix, self._style = len(names), printable(suffix), style

    def _text(self, shown: int) -> str:
        more = f" +{self._count - shown}" if self._count > shown else ""
        return ", ".join(self._names[:shown]) + more

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, cell_len(self._text(len(self._names)) + self._suffix))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        room = max(options.max_width - cell_len(self._suffix), min(_MIN_NAME, options.max_width))
        choices = [self._text(shown) for shown in range(len(self._names), 0, -1)] or [""]
        text = next((each for each in choices if cell_len(each) <= room), choices[-1])
        if cell_len(text) > room:
            text = _shortened(text, room)
        yield Text.assemble((text, self._style), (self._suffix, "yellow"), no_wrap=True)


def _shortened(name: str, room: int) -> str:
    """A path's first number tells the layer, and its end the node. The rest goes first."""
    numbered = re.search(r"(?<![^/])(?=[^/]*\d)[^/]*/", name)
    head, tail = (numbered[0], name[numbered.end() :]) if numbered else ("", name)
    if len(head) + len(tail) <= room:
        return head + tail
    head = head if 2 * len(head) < room else ""
    return f"{head}...{tail[len(head) + 3 - room :]}"


Rows = Sequence[Sequence[str | Text | Names]]


def as_text(show: Callable[[Page], None]) -> str:
    text = io.StringIO()
    show(Page(text))
    return text.getvalue().rstrip()
