"""What recording costs on the CPU device, beside ONNX Runtime's own profiler in the same run."""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import prometheus_client

import models
import onnxruntime_ep_strobe as strobe
from onnxruntime_ep_strobe.demo import demo_model
from onnxruntime_ep_strobe.recording import profile

TINY_STEPS = 500
TINY_FEEDS = {"v0": np.ones(16, np.float32)}

Run = Callable[[], object]
Turn = Callable[[], AbstractContextManager[Run]]


def tiny_model() -> bytes:
    """A chain of operations on 16 floats. With fusion off, each is a step."""
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(TINY_STEPS))
    header = '<ir_version: 10, opset_import: ["": 21]>'
    text = f"{header} tiny (float[16] v0) => (float[16] v{TINY_STEPS}) {{ {nodes} }}"
    serialized: bytes = onnx.parser.parse_model(text).SerializeToString()
    return serialized


def options() -> ort.SessionOptions:
    chosen = ort.SessionOptions()
    chosen.intra_op_num_threads = 1
    chosen.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return chosen


def tiny_session() -> ort.InferenceSession:
    return strobe.session(tiny_model(), "cpu", sess_options=options(), strict=True, fusion=False)


@contextmanager
def recorded(session: ort.InferenceSession, run: Run) -> Iterator[Run]:
    with profile(session):
        yield run


@contextmanager
def on_ort(folder: str | None) -> Iterator[Run]:
    """Its profiler cannot be started again, so each turn has a new session."""
    chosen = options()
    chosen.enable_profiling = folder is not None
    chosen.profile_file_prefix = f"{folder}/profile"
    session = ort.InferenceSession(tiny_model(), chosen, providers=["CPUExecutionProvider"])
    yield partial(session.run, None, TINY_FEEDS)


def added_ns(plain: Turn, watched: Turn, rounds: int, runs: int) -> tuple[float, list[float]]:
    """A plain run's nanoseconds, and what watching added to them in each round."""

    def median_ns(turn: Turn) -> float:
        with turn() as run:
            run()
            times = []
            for _ in range(runs):
                start = time.perf_counter_ns()
                run()
                times.append(time.perf_counter_ns() - start)
        return statistics.median(times)

    pairs = [(median_ns(plain), median_ns(watched)) for _ in range(rounds)]
    return statistics.median(base for base, _ in pairs), [slow - base for base, slow in pairs]


def on_strobe(
    session: ort.InferenceSession, feeds: list[models.Feeds], rounds: int, runs: int
) -> tuple[float, list[float]]:
    turns = itertools.cycle(feeds)

    def run() -> None:
        session.run(None, next(turns))

    return added_ns(lambda: nullcontext(run), partial(recorded, session, run), rounds, runs)


def overhead(name: str, base: float, added: list[float]) -> None:
    low, middle, high = (100 * each / base for each in statistics.quantiles(added, n=4))
    print(f"| {name}, {base / 1000:.0f} µs a run | {middle:.1f}% ({low:.1f} to {high:.1f}) |")


def thin_transformer(rounds: int) -> None:
    session = strobe.session(demo_model(32, 16, 2), "cpu", sess_options=options(), strict=True)
    ones = np.ones((1, 4), np.int64)
    base, added = on_strobe(session, [{"input_ids": ones, "attention_mask": ones}], rounds, 50)
    steps = len(strobe.inspect(session)["partitions"][0]["plans"][0]["steps"])
    overhead(f"A transformer of width 16 on 4 tokens, {steps} steps", base, added)


def one_step(inputs: int, rank: int) -> tuple[ort.InferenceSession, list[models.Feeds]]:
    """A sum of one element from each input, with feeds of two sizes."""
    names = [f"x{at}" for at in range(inputs)]
    declared = ", ".join(f"float[n{', 1' * (rank - 1)}] {name}" for name in names)
    graph = f"g ({declared}) => (y) {{ y = Sum(x0, {', '.join(names)}) }}"
    text = f'<ir_version: 10, opset_import: ["": 21]> {graph}'
    model = onnx.parser.parse_model(text).SerializeToString()
    feeds = [dict.fromkeys(names, np.ones((n,) + (1,) * (rank - 1), np.float32)) for n in (2, 3)]
    return strobe.session(model, "cpu", sess_options=options(), strict=True), feeds


def whole_runs(rounds: int) -> None:
    """If shapes cost anything, many of them, or ones that change, cost more than one."""
    for inputs, rank, changes in ((1, 1, False), (1, 1, True), (16, 4, False), (16, 4, True)):
        session, feeds = one_step(inputs, rank)
        _, added = on_strobe(session, feeds[: 1 + changes], rounds, 1000)
        what = f"{inputs} input(s) of rank {rank}, {'changing' if changes else 'steady'}"
        print(f"| A whole Run of one step: {what} | {statistics.median(added):.0f} ns |")


def scrape_ms(session: ort.InferenceSession, feeds: list[models.Feeds]) -> tuple[float, int]:
    """The median of a scrape after each of these Runs has been counted, and its series."""
    registry = prometheus_client.CollectorRegistry()
    registry.register(collector := strobe.Collector(session))
    times = []
    with collector.recording:
        for each in feeds:
            session.run(None, each)
        for _ in range(21):
            session.run(None, feeds[0])
            start = time.perf_counter()
            text = prometheus_client.generate_latest(registry)
            times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times), text.count(b"\nstrobe_")


def collected(
    session: ort.InferenceSession, feeds: models.Feeds, rounds: int, runs: int
) -> tuple[float, list[float]]:
    @contextmanager
    def turn(is_on: bool) -> Iterator[Run]:
        # Making one empties the caches, so the plain turn makes one too.
        with strobe.Collector(session).recording as recording:
            if not is_on:
                recording.stop()
            yield partial(session.run, None, feeds)

    return added_ns(partial(turn, False), partial(turn, True), rounds, runs)


def metrics(rounds: int) -> None:
    print("\n| A collector, on one thread | Cost |\n|---|---|")
    session, feeds = one_step(3, 2)
    a_run = statistics.median(collected(session, feeds[0], rounds, 1000)[1])
    many = statistics.median(collected(tiny_session(), TINY_FEEDS, rounds, 200)[1])
    print(f"| A whole Run of one step and three inputs | {a_run:.0f} ns |")
    print(f"| Each further step | {(many - a_run) / TINY_STEPS:.1f} ns |")
    try:
        session = strobe.session(models.minilm(), "cpu", sess_options=options(), strict=True)
    except models.MissingModelError as error:
        print(f"| MiniLM | skipped: {error} |")
        return
    shapes = [models.minilm_feeds(batch, n) for batch in (1, 2, 4) for n in range(8, 129, 24)]
    scrape, series = scrape_ms(session, shapes)
    print(f"| A scrape of MiniLM after {len(shapes)} shapes, {series} series | {scrape:.1f} ms |")
    for length, runs in ((16, 40), (128, 10)):
        base, added = collected(session, models.minilm_feeds(1, length), rounds, runs)
        with_scrapes = [each + base * scrape / 1000 for each in added]
        overhead(f"MiniLM at 1 x {length} with a scrape each second", base, with_scrapes)


def resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) << 10


def long_capture(steps: int, folder: str) -> None:
    session, path, cap = tiny_session(), Path(folder, "long.json"), 16 << 20
    session.run(None, TINY_FEEDS)
    before = most = resident_bytes()
    start = time.perf_counter()
    with profile(session, path, max_bytes=cap) as recording:
        for number in range(steps // TINY_STEPS):
            session.run(None, TINY_FEEDS)
            if number % 100 == 0:
                most = max(most, resident_bytes())
    seconds, totals = time.perf_counter() - start, recording.statistics()
    with path.open("rb") as file:
        written = sum(b'"cat":"Kernel"' in line for line in file)
    print(f"| Memory for each step | {totals['bytes'] / totals['steps']:.1f} bytes |")
    print(
        f"| {steps:,} steps, streamed under a cap of {cap >> 20} MiB "
        f"| {written:,} in the file ({path.stat().st_size / 1e9:.1f} GB, {seconds:.0f} s); "
        f"{totals['peak_bytes'] / 2**20:.1f} MiB of records at most, and the process grew by "
        f"{(most - before) / 2**20:.1f} MiB |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench recorder", description=__doc__)
    parser.add_argument("--rounds", type=int, default=40, help="turns with and without recording")
    parser.add_argument("--steps", type=int, default=10_000_000, help="of the long capture")
    parser.add_argument("--metrics", action="store_true", help="only what a collector costs")
    arguments = parser.parse_args()
    if arguments.metrics:
        metrics(arguments.rounds)
        return
    print("| Recording, on one thread | Cost |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        base, added = on_strobe(tiny_session(), [TINY_FEEDS], arguments.rounds, 200)
        ours = statistics.median(added) / TINY_STEPS
        _, by_ort = added_ns(partial(on_ort, None), partial(on_ort, folder), 7, 20)
        theirs = statistics.median(by_ort) / TINY_STEPS
        print(f"| Time for each step | {ours:.1f} ns |")
        print(
            f"| ORT's profiler, for each node | {theirs:.0f} ns, {theirs / ours:.0f} times that |"
        )
        overhead(f"{TINY_STEPS} negations of 16 floats, unfused", base, added)
        whole_runs(arguments.rounds)
        thin_transformer(arguments.rounds)
        try:
            session = strobe.session(models.minilm(), "cpu", sess_options=options(), strict=True)
            overhead(
                "MiniLM at 1 x 128",
                *on_strobe(session, [models.minilm_feeds(1, 128)], arguments.rounds, 5),
            )
        except models.MissingModelError as error:
            print(f"| MiniLM | skipped: {error} |")
        long_capture(arguments.steps, folder)
    metrics(arguments.rounds)


if __name__ == "__main__":
    main()
