"""docs/operators.md lists what the library claims. STROBE_UPDATE_GOLDEN=1 writes the lists anew."""

import ast
import os
import re
from pathlib import Path

import onnx
import onnxruntime as ort
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

from claims import FIRST_OPSET, claimed
from node_cases import all_cases

TESTS = Path(__file__).parents[1]
OLDEST_ORT = re.findall(r"onnxruntime==([\d.]+)", (TESTS.parent / "pyproject.toml").read_text())[0]
PAGE = TESTS.parent / "docs/operators.md"
MARK = "<!-- The rest of this page is written by tests/operators/test_operator_page.py. -->\n"


def standard_schemas():
    return [schema for schema in onnx.defs.get_all_schemas_with_history() if schema.domain == ""]


def code(names):
    return " ".join(f"`{name}`" for name in sorted(names))


def limits(entry):
    notes = [f"declines {entry['declines']}"] if entry["declines"] else []
    if entry["inputs"] is not None:
        notes.append(f"up to {entry['inputs']} input{'s' * (entry['inputs'] > 1)}")
    if entry["packed"]:
        notes.append(f"4-bit constants as input {' or '.join(map(str, entry['packed']))}")
    return "; ".join(notes)


def lists():
    lines = []
    for domain, entries in sorted(claimed().items()):
        plain = [op for op, entry in entries.items() if not entry["attributes"] + [*limits(entry)]]
        lines += ["", f"## {domain}", "", f"{len(entries)} operators.", ""]
        lines += [f"With no attributes: {code(plain)}", ""] if plain else []
        lines += ["| Operator | Attributes | Limits |", "|---|---|---|"]
        lines += [
            f"| `{op}` | {', '.join(sorted(entry['attributes']))} | {limits(entry)} |"
            for op, entry in entries.items()
            if op not in plain
        ]
    # ORT turns Constant nodes into initializers.
    left = {schema.name for schema in standard_schemas()} - {"Constant", *claimed()["ai.onnx"]}
    return "\n".join([*lines, "", "## The rest of ai.onnx", "", f"Declined: {code(left)}", ""])


@pytest.mark.pinned
def test_the_page_is_current():
    page = PAGE.read_text().partition(MARK)[0] + MARK + lists()
    if os.environ.get("STROBE_UPDATE_GOLDEN"):
        PAGE.write_text(page)
    assert PAGE.read_text() == page, "run this test with STROBE_UPDATE_GOLDEN=1"


def test_there_are_more_operators_than_in_orts_cuda_provider():
    assert len({schema.name for schema in standard_schemas()} & claimed()["ai.onnx"].keys()) > 149


def test_every_attribute_of_every_opset_is_known():
    schemas = sorted(standard_schemas(), key=lambda schema: schema.since_version)
    oldest = {schema.name: schema for schema in schemas if schema.since_version <= FIRST_OPSET}
    unknown = {
        (schema.name, attribute)
        for schema in [*oldest.values(), *(s for s in schemas if s.since_version > FIRST_OPSET)]
        if schema.name in claimed()["ai.onnx"]
        for attribute in schema.attributes
        if attribute not in claimed()["ai.onnx"][schema.name]["attributes"]
    }
    assert not unknown


def operators_in(source):
    """What its strings call in ONNX's text syntax, or give as a name alone. Prose is left out."""
    tree = ast.parse(source)
    prose = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in prose:
            yield from re.findall(r"\w+(?=\s*[<(])|^\w+$|(?<=com\.microsoft\.)\w+", node.value)


def test_a_mention_is_no_test():
    source = '''"""Gelu(x)"""\nrun("Relu", "y = Neg(x)", "like Abs")  # Erf(x)'''
    assert list(operators_in(source)) == ["Relu", "Neg"]


@pytest.mark.parametrize("domain", claimed())
def test_every_operator_exists_and_is_tested(domain):
    exists = {(schema.domain or "ai.onnx", schema.name) for schema in get_all_operator_schema()}
    files = [*TESTS.glob("operators/*.py"), *TESTS.glob("support/*.py")]
    words = {op for file in files for op in operators_in(file.read_text())}
    for case in all_cases() if domain == "ai.onnx" else ():
        words |= {node.op_type for node in case.model.graph.node}
    assert [op for op in claimed()[domain] if op not in words] == []
    if ort.__version__ != OLDEST_ORT:  # Which lacks some of ORT's own.
        assert [op for op in claimed()[domain] if (domain, op) not in exists] == []


def test_orts_own_operators_decline_outputs_that_are_added_later():
    assert all(entry["outputs"] for entry in claimed()["com.microsoft"].values())
