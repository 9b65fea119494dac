"""examples/ray_serve, on a Ray cluster of its own."""

import contextlib
import itertools
import json
import os
import signal
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from tokenizers import Tokenizer

import models
from fetching import fetch
from harness import on_ort
from places import ROOT
from serving import free_port, serving

pytestmark = pytest.mark.pinned

REPLICAS = 2
CLIENTS = 8
TEXTS = [f"{count} cats {'and a dog ' * count}sat on the mat" for count in range(8)]


def expected_vectors(model, tokenizer_file):
    """One text at a time and with no padding, on ORT's CPU provider."""
    tokenizer, session = Tokenizer.from_file(str(tokenizer_file)), on_ort(model)
    tokenizer.no_padding()
    vectors = {}
    for text in TEXTS:
        ids = np.array([tokenizer.encode(text).ids])
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        mean = session.run(None, feeds)[0][0].mean(axis=0)
        vectors[text] = mean / np.linalg.norm(mean)
    return vectors


@contextlib.contextmanager
def service(model, tokenizer, folder):
    """Gives a function that makes a request of it."""
    port = free_port()
    flags = {"port": port, "model": model, "tokenizer": tokenizer, "replicas": REPLICAS}
    command = [sys.executable, ROOT / "examples/ray_serve/local.py"]
    command += [f"--{name}={value}" for name, value in flags.items()]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, **body):
        data = json.dumps(body).encode() if body else None
        address, headers = f"http://127.0.0.1:{port}{path}", {"Content-Type": "application/json"}
        with direct.open(urllib.request.Request(address, data, headers), timeout=120) as answer:
            return answer.read().decode()

    with serving(command, folder):
        yield ask


@contextlib.contextmanager
def throttled(pid):
    """Lets the process run a sixth of the time, as a container's limit on cores would."""
    done = threading.Event()

    def throttle():
        while not done.wait(0.001):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.005)
            os.kill(pid, signal.SIGCONT)

    with ThreadPoolExecutor(1) as pool:
        throttling = pool.submit(throttle)
        try:
            yield
        finally:
            done.set()
        throttling.result()


def by_replica(ask, name):
    totals = {}
    for family in text_string_to_metric_families(ask("/metrics")):
        for sample in [each for each in family.samples if each.name == name]:
            replica = sample.labels["replica"]
            totals[replica] = totals.get(replica, 0) + sample.value
    return totals


def test_replicas_answer_rightly_and_the_slow_one_is_pointed_out(tmp_path):
    model = fetch(models.minilm)
    tokenizer = fetch(lambda: models.from_hub("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    expected = expected_vectors(model, tokenizer)

    def check(text):
        vector = json.loads(ask("/embed", text=text))
        np.testing.assert_allclose(vector, expected[text], atol=1e-5)

    def load_until(enough):
        """Returns the number of requests, and each replica's Runs."""
        for rounds in itertools.count(1):
            with ThreadPoolExecutor(CLIENTS) as pool:
                list(pool.map(check, TEXTS * 4))
            runs = by_replica(ask, "strobe_run_seconds_count")
            if len(runs) == REPLICAS and enough(runs):
                return rounds * 4 * len(TEXTS), runs
            assert rounds < 100, runs

    with service(model, tokenizer, tmp_path) as ask:
        requests, early = load_until(lambda runs: True)
        assert sum(early.values()) < requests
        victim = json.loads(ask("/report?format=json"))["traces"][0]
        name = victim["path"]
        with throttled(victim["pid"]):
            _, runs = load_until(lambda runs: runs[name] >= max(20, 6 * early[name]))
        report = json.loads(ask("/report?format=json"))
        text, page = ask("/report"), ask("/report?format=html")
        declined = by_replica(ask, "strobe_declined_nodes")

    assert {each["path"]: each["runs"] for each in report["traces"]} == {
        replica: min(count, 200) for replica, count in runs.items()
    }
    assert len({each["pid"] for each in report["traces"]}) == REPLICAS
    assert {step["provider"] for step in report["steps"]} == {"StrobeCpuExecutionProvider"}
    assert declined == dict.fromkeys(runs, 0)
    (finding,) = [each for each in report["findings"] if each["kind"] == "slow_replica"]
    assert finding["title"].startswith(f"{name} is ")
    assert finding["title"] in text
    assert finding["title"] in page
