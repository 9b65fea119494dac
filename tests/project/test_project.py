"""The shape of the project: includes between folders, the library's symbols, the docs' tables."""

import ast
import re
import subprocess
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import onnxruntime_ep_strobe as strobe
from onnxruntime_ep_strobe.library import describe_options
from places import ROOT

# What each folder of src/ may include directly. It may also include whatever those may.
USES = {
    "base": [],
    "ir": ["base"],
    "onnx": ["ir"],
    "plan": ["ir"],
    "trace": ["base", "strobe"],
    "runtime": ["onnx", "plan", "trace"],
    "cpu": ["runtime"],
    "cuda": ["runtime"],
    "artifact": ["runtime"],
    "ort": ["artifact", "cpu", "cuda", "strobe"],
    "report": ["base", "strobe"],
    "strobe": [],
}
# Another project's headers stay in the folder that wraps them.
FOREIGN = {"onnxruntime": "ort/", "xsimd": "cpu/", "nvtx": "trace/"}
FOREIGN |= dict.fromkeys(["cuda", "cublas", "cudnn", "cupti", "nvrtc"], "cuda/")


def reachable(folder):
    return {folder}.union(*map(reachable, USES[folder]))


def forbidden_includes(file, text):
    found = []
    for bracket, header in re.findall(r'^\s*#\s*include\s*([<"])(.+?)[>"]', text, re.M):
        if bracket == '"':
            allowed = header.split("/")[0] in reachable(file.split("/")[0])
        else:
            allowed = all(file.startswith(home) for name, home in FOREIGN.items() if name in header)
        if not allowed:
            found.append(header)
    return found


def test_includes_point_one_way():
    files = [file for file in (ROOT / "src").rglob("*") if file.is_file()]
    assert len(files) > 100
    for file in files:
        name = file.relative_to(ROOT / "src").as_posix()
        assert forbidden_includes(name, file.read_text()) == [], name


@pytest.mark.parametrize("line", ['"onnx/lower.h"', '"../cpu/steps.h"', "<onnxruntime_c_api.h>"])
def test_a_wrong_include_is_noticed(line):
    assert forbidden_includes("plan/fusion/fusion.cpp", f"#include {line}\n") == [line[1:-1]]


def imports_of(file, package=()):
    """The dotted names that it imports, within functions and for type checking too."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ([*base, *module, alias.name] for alias in node.names)


def test_the_parts_of_the_python_package_depend_one_way():
    uses = defaultdict(set)
    for file in (ROOT / "python").rglob("*.py"):
        *package, module = file.relative_to(ROOT / "python").with_suffix("").parts
        part = [*package, module][1]
        uses[part] |= {
            name[1] for name in imports_of(file, package) if name[:-1][:1] == package[:1]
        }
        uses[part].discard(part)
    assert {"analysis", "display"} <= uses["sweeps"]
    TopologicalSorter(uses).prepare()  # It names a cycle.


def test_tests_import_no_benchmark_and_no_other_test():
    def modules(pattern):
        return {file.stem for file in ROOT.glob(pattern)}

    forbidden = modules("bench/*.py") | modules("tests/*/test_*.py")
    for file in ROOT.glob("tests/*/*.py"):
        assert not {name[0] for name in imports_of(file)} & forbidden, file


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_library_exports_only_the_entry_points_and_the_c_api():
    exported = output_of("nm", "-D", "--defined-only", "-j", strobe.get_library_path()).split()
    headers = (Path(strobe.get_library_path()).parent / "include/strobe").glob("*.h")
    text = "".join(header.read_text() for header in headers)
    declared = re.findall(r"^STROBE_API .*?(\w+)\(", text, re.M)
    assert sorted(exported) == sorted(["CreateEpFactories", "ReleaseEpFactory", *declared])


def test_the_library_links_only_the_systems_runtime():
    dynamic = output_of("readelf", "-d", strobe.get_library_path())
    needed = set(re.findall(r"NEEDED.*\[([\w+]+)", dynamic))
    assert "libc" in needed
    assert needed <= {"libc", "libm", "libstdc++", "libgcc_s", "libpthread", "libdl", "ld"}


def test_instruction_sets_share_no_code():
    """The linker keeps one copy of a weak function. An AVX-512 one would crash older machines."""
    targets = ROOT / "build/dev/CMakeFiles"
    # Dot products are written in assembly, so those sets have the flags of their plain forms.
    flags = {"sse": "sse", "avx2": "avx2", "avx_vnni": "avx2", "avx512": "avx512", "neon": "neon"}
    objects = {
        file: plain
        for name, plain in flags.items()
        for file in targets.glob(f"strobe_{name}_*.dir/**/*.o")
    }
    assert len(objects) >= 3
    owners = {}
    for file, plain in objects.items():
        for symbol in re.findall(r" W (.+)", output_of("nm", "-C", "--defined-only", file)):
            assert "xsimd::" in symbol, symbol
            assert owners.setdefault(symbol, plain) == plain, symbol


def test_the_docs_list_the_options():
    rows = [f"| `{o['key']}` | `{o['default']}` | {o['meaning']} |" for o in describe_options()]
    assert "\n".join(rows) in (ROOT / "docs/python.md").read_text()
