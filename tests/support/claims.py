"""What the library says that it claims."""

import ctypes
import json
from functools import cache

import onnxruntime_ep_strobe as strobe

FIRST_OPSET = 7


@cache
def claimed():
    """The library's entries, by domain and then by operator."""
    library = ctypes.CDLL(strobe.get_library_path())
    library.strobe_describe_operators.restype = ctypes.c_void_p
    text = library.strobe_describe_operators()
    entries = json.loads(ctypes.string_at(text))
    library.strobe_free(ctypes.c_void_p(text))
    domains = {}
    for entry in entries:
        domain, _, op = entry["name"].rpartition(".")
        domains.setdefault(domain or "ai.onnx", {})[op] = entry
    return domains
