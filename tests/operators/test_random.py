"""The random operators, by their distributions. Nodes have seeds, so no test fails by chance."""

import ctypes
import math

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_strobe as strobe
from compiled import compiled
from harness import DEVICE, ON_GPU, normal, on_ort, on_strobe, parse, session_options, step_nodes
from onnxruntime_ep_strobe.graphs.fixed_noise import fix_noise
from simulator import bound, counts, driver, needs_simulator, own_stream

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]

COUNT = 20_000 if ON_GPU else 400_000
# Which a correlation of so many independent pairs passes once in a million.
CHANCE = 4.9 / math.sqrt(COUNT)
TYPES = {1: np.float32, 10: np.float16, 11: np.float64}


def draw(nodes, runs=1, count=COUNT, **options):
    session = on_strobe(parse(f"(float[n] x) => (y) {{ {nodes} }}"), **options)
    return [session.run(None, {"x": np.zeros(count, np.float32)})[0] for _ in range(runs)]


def assert_uniform(values):
    """By Kolmogorov's distance, at a level of one in ten thousand."""
    ranks = (np.arange(values.size) + 0.5) / values.size
    assert np.abs(np.sort(values.ravel()) - ranks).max() < 2.23 / math.sqrt(values.size) + 1e-3


def correlation(a, b):
    return abs(np.corrcoef(a, b)[0, 1])


@pytest.mark.parametrize("dtype", TYPES)
def test_uniform(dtype):
    (y,) = draw(f"y = RandomUniformLike<dtype={dtype}, low=-3.0, high=5.0, seed=1.0>(x)")
    assert y.dtype == TYPES[dtype]
    assert -3 <= y.min() < y.max() < 5
    assert_uniform((y.astype(np.float64) + 3) / 8)
    assert all(correlation(y[lag:], y[:-lag]) < CHANCE for lag in (1, 2, 16, 1024))


@pytest.mark.parametrize("dtype", TYPES)
def test_normal(dtype):
    node = (
        f"RandomNormal<dtype={dtype}, shape=[{COUNT // 100}, 100], mean=2.0, scale=3.0, seed=2.0>"
    )
    (y,) = draw(f"y = {node}()")
    assert (y.dtype, y.shape) == (TYPES[dtype], (COUNT // 100, 100))
    z = (y.astype(np.float64).ravel() - 2) / 3
    assert_uniform((1 + np.vectorize(math.erf)(z / math.sqrt(2))) / 2)
    assert abs(np.mean(z**4) - 3) < 10 * CHANCE
    assert correlation(z[1:] ** 2, z[:-1] ** 2) < CHANCE


@pytest.mark.parametrize(("low", "high"), [(-1, 0), (-2, -1), (1000, 1001)])
def test_rounding_never_reaches_the_upper_end(low, high):
    (y,) = draw(f"y = RandomUniform<dtype=10, shape=[{COUNT}], low={low}.0, high={high}.0>()")
    assert low <= y.min() < y.max() < high


def test_bernoulli():
    model = parse("(float[n, 4] p) => (y) { y = Bernoulli<dtype=9, seed=3.0>(p) }")
    chances = np.float32([0, 0.1, 0.7, 1])
    (y,) = on_strobe(model).run(None, {"p": np.tile(chances, (COUNT // 4, 1))})
    assert (y.dtype, y[:, 0].any(), y[:, 3].all()) == (bool, False, True)
    np.testing.assert_allclose(y.mean(0), chances, atol=CHANCE)


def test_multinomial():
    model = parse(
        f"(float[n, c] x) => (y) {{ y = Multinomial<sample_size={COUNT // 4}, seed=4.0>(x) }}"
    )
    chances = np.float32([[0, 0.2, 0.5, 0.3, 0], [0.9, 0, 0, 0.05, 0.05]])
    session = on_strobe(model)
    with np.errstate(divide="ignore"):
        (y,) = session.run(None, {"x": np.log(chances) + 200})
    shares = np.array([np.bincount(row, minlength=5) / row.size for row in y])
    assert y.dtype == np.int32
    np.testing.assert_allclose(shares, chances, atol=CHANCE)
    assert not shares[chances == 0].any()
    assert not session.run(None, {"x": normal(3, 1)})[0].any()
    with pytest.raises(Exception, match="0 classes"):
        session.run(None, {"x": normal(3, 0)})


def test_a_seed_gives_the_same_series_in_every_session_and_each_run_is_fresh():
    nodes = "y = RandomNormalLike<seed=5.0>(x)"
    first, again = draw(nodes, 3), draw(nodes, 3, options=session_options(threads=1))
    np.testing.assert_array_equal(first, again)
    (other,) = draw("y = RandomNormalLike<seed=6.0>(x)")
    assert all(correlation(first[0], each) < CHANCE for each in [*first[1:], other])


def test_both_devices_draw_the_same_bits():
    (y,) = draw("y = RandomUniformLike<seed=7.0>(x)", count=4)
    assert (y * 2**24).tolist() == [587800, 15048158, 9768276, 12160983]


def test_nodes_without_a_seed_are_neither_merged_nor_repeated_by_another_session():
    nodes = "a = RandomUniformLike(x) b = RandomUniformLike(x) y = Sub(a, b)"
    (first,), (second,) = draw(nodes), draw(nodes)
    assert abs(first.var() - 1 / 6) < 0.02
    assert correlation(first, second) < 0.1


def test_every_reader_of_a_draw_sees_the_same_numbers():
    nodes = """r = RandomNormalLike(x) s = ReduceMax(r) t = Sub(r, s) u = Neg(r)
        v = Add(t, u) y = Add(v, s)"""
    assert np.abs(draw(nodes)[0]).max() < 1e-5


STATIC = parse(
    """(float[8, 8] x) => (y) {
        r = RandomNormal<shape=[8, 8], seed=8.0>() like = RandomUniformLike<seed=9.0>(w)
        a = MatMul(r, w) b = MatMul(a, like) c = MatMul(b, w) y = Add(c, x) }""",
    w=normal(8, 8),
)


def series(session, runs=4):
    return [session.run(None, {"x": normal(8, 8)})[0] for _ in range(runs)]


def test_noise_is_not_folded_and_warming_and_compiling_draw_none(tmp_path):
    warmed = on_strobe(STATIC)
    assert strobe.inspect(warmed)["partitions"][0]["plans_built"] == 1
    first = series(warmed)
    assert len({each.tobytes() for each in first}) == 4
    assert {"r", "like"} <= {node for step in step_nodes(warmed) for node in step}
    unwarmed = type(STATIC).FromString(STATIC.SerializeToString())
    unwarmed.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    np.testing.assert_allclose(series(on_strobe(unwarmed)), first, atol=1e-4)
    np.testing.assert_array_equal(series(on_strobe(compiled(STATIC, tmp_path))), first)


@needs_simulator
def test_a_replayed_graph_draws_anew():
    session, drawn = on_strobe(STATIC), []
    drawn += series(session)
    found = counts(lambda: drawn.extend(series(session, 1)), "cuGraphLaunch", "cuLaunchKernel")
    assert found == {"cuGraphLaunch": 1, "cuLaunchKernel": 0}
    np.testing.assert_array_equal(drawn, series(on_strobe(STATIC, enable_cuda_graph=False), 5))


@needs_simulator
def test_a_run_refuses_to_be_part_of_the_callers_graph():
    with own_stream() as stream:
        session, graph = on_strobe(STATIC, user_compute_stream=stream.value), ctypes.c_void_p()
        binding, _ = bound(session, {"x": normal(8, 8)})
        options = ort.RunOptions()
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        assert driver().cuStreamBeginCapture_v2(stream, 0) == 0
        with pytest.raises(Exception, match="would repeat the model's random numbers"):
            session.run_with_iobinding(binding, options)
        driver().cuStreamEndCapture(stream, ctypes.byref(graph))
        driver().cuGraphDestroy(graph)
        session.run_with_iobinding(binding)


LOOP = """(int64 trips) => (y) {
    y = Loop(trips, "") <body = b (int64 i, bool on) => (bool still, float[3] r) {
        still = Identity(on) r = RandomUniform<shape=[3]>() }> }"""


def test_each_trip_of_a_loop_draws_anew():
    (y,) = on_strobe(parse(LOOP)).run(None, {"trips": np.array(5)})
    assert len({row.tobytes() for row in y}) == 5


@pytest.mark.parametrize(
    ("graph", "opset"),
    [
        ("(double[5, 3] x) => (y) { r = RandomNormalLike<mean=4.0>(x) y = Add(r, x) }", 11),
        ("(float[5, 3] x) => (y, z) { y = Multinomial<sample_size=9>(x) z = Bernoulli(x) }", 21),
        (
            "(float[0, 3] x) => (y, z) { y = RandomUniformLike(x) z = RandomNormal<shape=[2]>() }",
            21,
        ),
        (LOOP, 21),
    ],
)
def test_check_gives_both_sides_the_same_noise(graph, opset):
    feeds = {"trips": np.array(2)} if graph is LOOP else {}
    result = strobe.check(parse(graph, opset).SerializeToString(), feeds, device=DEVICE)
    assert result.passed
    assert any("the same stored noise" in warning for warning in result.warnings)


def test_check_says_what_to_do_with_a_model_too_old_for_stored_noise():
    model = parse("(float[9] x) => (y) { y = RandomNormalLike(x) }", 10)
    result = strobe.check(model.SerializeToString(), device=DEVICE)
    assert not result.passed
    assert any("convert the model to opset 11" in warning for warning in result.warnings)


def test_stored_noise_has_the_nodes_distribution():
    model = parse(
        """(float[2, 2] x) => (y, z) { y = RandomUniform<shape=[9000], low=2.0, high=4.0>()
        z = Multinomial<sample_size=9000>(x) }"""
    )
    assert fix_noise(model) == 2
    y, z = on_ort(model).run(None, {"x": np.log(np.float32([[1, 3], [9, 1]]))})
    assert_uniform(y / 2 - 1)
    np.testing.assert_allclose(z.mean(1), [0.75, 0.1], atol=0.02)
