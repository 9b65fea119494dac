"""Runs the service on a Ray cluster of this machine alone, on loopback, until Ctrl-C.

pip install "onnxruntime-ep-strobe[cpu,metrics]" "ray[serve]>=2.61" "tokenizers<1"
python local.py --replicas 2 --port 8000
"""

import argparse
import os
import signal
import site
import tempfile
import threading
from pathlib import Path


def keep_ray_on_this_machine(folder: Path) -> None:
    """Ray reads these as it is imported, and its processes inherit them."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # On any system. Otherwise Ray replaces 127.0.0.1 with the machine's outward address.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # Even with reporting off, Ray asks the clouds' metadata servers where it runs, unless the home
    # folder has this file. So it gets another home, and caches and packages stay where they are.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ["HOME"] = os.environ["USERPROFILE"] = str(folder)


def serve_until_stopped(port: int, given: dict[str, str]) -> None:
    import ray
    from ray import serve
    from service import Settings, build

    settings = Settings.model_validate(given)
    ray.init(
        address="local",
        _node_ip_address="127.0.0.1",
        include_dashboard=False,
        num_cpus=settings.replicas * settings.threads,
        object_store_memory=256 << 20,
    )
    try:
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(build(settings))
        stopped = threading.Event()
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, lambda *_: stopped.set())
        print(f"Ready at http://127.0.0.1:{port}", flush=True)
        stopped.wait()
    finally:
        ray.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, default=8000)
    for name in ("model", "tokenizer", "device", "replicas", "threads"):
        parser.add_argument(f"--{name}", help="see Settings in service.py")
    given = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as folder:
        keep_ray_on_this_machine(Path(folder))
        serve_until_stopped(given.pop("port"), given)


if __name__ == "__main__":
    main()
