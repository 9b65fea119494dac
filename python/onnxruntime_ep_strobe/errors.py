"""The one error type, and ONNX Runtime's errors in plain words."""

import re


class StrobeError(RuntimeError):
    """Bad input or a broken installation. The message names the cause and the remedy."""


_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Exception during (initialization|loading): "
    r"|Non-zero status code returned while running Strobe.*?Status Message: "
    r"|/\S+\.(cc|h):\d+ .*?\)( const|>)? (?=[A-Z\[])"
)


def reason_of(error: Exception) -> str:
    """An ONNX Runtime error's text on one line, without status codes and source locations."""
    return " ".join(_NOISE.sub("", str(error)).split())
