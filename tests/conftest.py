import ctypes
import gc
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest

import onnxruntime_ep_strobe as strobe

pytest.register_assert_rewrite("harness")


@pytest.fixture(scope="session", autouse=True)
def _registered():
    strobe.register()
    yield
    if os.environ.get("STROBE_SANITIZER") == "address":
        gc.collect()
        getattr(ctypes.CDLL(None), "__lsan_do_recoverable_leak_check")()  # ./dev reads its report.
