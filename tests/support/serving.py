"""Starting the example on Ray Serve so that it reaches no other machine."""

import contextlib
import os
import select
import socket
import subprocess
import time


@contextlib.contextmanager
def sealed_environment():
    """Requests for other hosts go to a proxy that never answers, where they fail the test."""
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        yield os.environ | {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1"}
        assert select.select([proxy], [], [], 0)[0] == []


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, folder, **variables):
    """Runs a command that starts local.py, until the block ends. Gives its environment."""
    log = folder / "log.txt"
    with (
        sealed_environment() as sealed,
        log.open("w") as out,
        subprocess.Popen(
            command, cwd=folder, env=sealed | variables, stdout=out, stderr=out
        ) as run,
    ):
        try:
            deadline = time.monotonic() + 300
            while "Ready at" not in log.read_text():
                assert run.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield sealed
        finally:
            run.terminate()
    assert run.returncode == 0, log.read_text()
