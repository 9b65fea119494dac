"""Each sanitizer finds a fault within Strobe's library, which a careless caller brings about."""

import os
import re
import subprocess
import sys

import pytest

from harness import SANITIZER
from lint.sanitizers import findings
from places import SUPPORT

PRELUDE = """
import ctypes, threading
from harness import *
library = ctypes.CDLL(strobe.get_library_path())
session = strobe.session(parse("(float[n] x) => (y) { y = Neg(x) }").SerializeToString(), "cpu",
                         sess_options=session_options(threads=1))
def bound(x, y, count):
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, [count], x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, [count], y.ctypes.data)
    return binding
"""
SHORT_INPUT = "x, y = normal(992), normal(1024); session.run_with_iobinding(bound(x, y, 1024))"
MISALIGNED_HANDLE = """
room = ctypes.create_string_buffer(4096)
library.strobe_stop_recording(ctypes.c_void_p(ctypes.addressof(room) + 1))
"""
TEXT_NOT_FREED = """
for _ in range(10):
    library.strobe_describe_options()
getattr(ctypes.CDLL(None), "__lsan_do_recoverable_leak_check")()
"""
ONE_OUTPUT_FOR_TWO_THREADS = """
x, y = normal(1 << 20), normal(1 << 20)
def run(binding):
    for _ in range(20):
        session.run_with_iobinding(binding)
for _ in range(2):
    threading.Thread(target=run, args=[bound(x, y, x.size)]).start()
"""


@pytest.mark.parametrize(
    ("sanitizer", "code", "report"),
    [
        ("address", SHORT_INPUT, "heap-buffer-overflow.*strobe::cpu"),
        ("address", MISALIGNED_HANDLE, "runtime error: .* misaligned address.*strobe_stop"),
        ("address", TEXT_NOT_FREED, "leak of .*strobe_describe_options"),
        ("thread", ONE_OUTPUT_FOR_TWO_THREADS, "data race.*strobe::cpu"),
    ],
    ids=["overflow", "undefined", "leak", "race"],
)
def test_a_fault_is_reported(tmp_path, sanitizer, code, report):
    if sanitizer != SANITIZER:
        pytest.skip(f"./dev sanitize {sanitizer} runs it")
    variable = {"address": "ASAN_OPTIONS", "thread": "TSAN_OPTIONS"}[sanitizer]
    options = f"{os.environ[variable]}:log_path={tmp_path / 'report'}:halt_on_error=1"
    finished = subprocess.run(
        [sys.executable, "-c", PRELUDE + code],
        env=os.environ | {variable: options},
        cwd=SUPPORT,
        capture_output=True,
        text=True,
        check=False,
    )
    # UBSan writes to standard error wherever the others do, and ends the process.
    told = findings(tmp_path) + ([finished.stderr] if finished.returncode else [])
    assert any(re.search(report, text, re.S) for text in told), told
