"""HTML files that need no network."""

import html
import json
from importlib.resources import files
from string import Template
from typing import Any


def _asset(name: str) -> str:
    return (files(__package__) / "page" / name).read_text("utf-8")


def page(title: str, body: str, scripts: str, data: dict[str, Any]) -> str:
    return Template(_asset("page.html")).substitute(
        title=html.escape(title),
        style=_asset("page.css"),
        body=_asset(f"{body}.html"),
        # With no "<" in it, no name can end the element that holds the data.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script="\n".join(_asset(f"{name}.js") for name in ["dom", "plot", *scripts.split()]),
    )


def framed(document: str) -> str:
    """The page for a notebook's cell, walled off from the notebook's styles and scripts."""
    return (
        '<iframe sandbox="allow-scripts" title="Strobe report" '
        f'style="width:100%;height:900px;border:0" srcdoc="{html.escape(document)}"></iframe>'
    )
