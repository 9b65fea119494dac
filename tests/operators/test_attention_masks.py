"""Causal and padding masks as exporters compute them: they take linear memory, and skip keys."""

import numpy as np
import pytest

import group_query
import onnxruntime_ep_strobe as strobe
from harness import (
    ON_GPU,
    assert_close,
    check,
    choices,
    instruction_sets,
    ints,
    latest_plan,
    normal,
    on_ort,
    on_strobe,
    one_node,
    parse,
    step_nodes,
)
from in_place import run_in_place

pytestmark = pytest.mark.both_devices

LONGEST = 300
POSITIONS = """n = Shape<start = 1>(mask) length = Squeeze(n) key = Range(i0, length, i1)
    row = Unsqueeze(key, last) square = Concat<axis = 0>(n, n)"""
FLAGS = "flags = Cast<to = 9>(mask) real = Unsqueeze(flags, middle)"
REALS = "reals = Cast<to = 1>(mask) real = Unsqueeze(reals, middle)"
BY_TRIU = f"""{REALS} full = Expand(lowest, square) upper = Trilu(full, i1) late = Greater(key, row)
    factor = Cast<to = 1>(late) causal = Mul(upper, factor) both = Add(causal, real)
    padded = Equal(both, zero) bias = Where(padded, lowest, causal)"""
BUFFER = "seen = Slice(triangle, origin, square, matrix)"
SOFTMAX = "p = Softmax(m)"
GUARDED = "w = Softmax(m) bad = IsNaN(w) p = Where(bad, zero, w)"


def by_comparison(fill):
    return f"""{FLAGS} early = LessOrEqual(key, row) seen = And(early, real)
        bias = Where(seen, zero, {fill}) m = Add(s, bias)"""


# Each makes the weights `p` of the scores `s`. They are Transformers' spellings.
CAUSAL = {
    "comparison": f"{by_comparison('lowest')} {SOFTMAX}",
    "minus infinity": f"{by_comparison('none')} {SOFTMAX}",
    "guarded softmax": f"{by_comparison('none')} {GUARDED}",
    "a penalty that hides nothing": f"{by_comparison('slight')} {SOFTMAX}",
    "triu": f"{BY_TRIU} m = Add(s, bias) {SOFTMAX}",
    "assigned to a slice": f"""{BY_TRIU} b = Shape<end = 1>(mask) count = Squeeze(b)
        each = Range(i0, count, i1) index = Unsqueeze(each, last)
        whole = Shape(bias) base = Expand(causal, whole) set = ScatterND(base, index, bias)
        m = Add(s, set) {SOFTMAX}""",
    "sum of two": f"""{REALS} off = Sub(one, real) padding = Mul(off, lowest) next = Add(row, i1)
        early = Less(key, next) causal = Where(early, zero, lowest) bias = Add(padding, causal)
        m = Add(s, bias) {SOFTMAX}""",
    "a buffer that fills the scores": f"""{REALS} {BUFFER} off = Sub(one, real)
        padding = Mul(off, lowest) t = Where(seen, s, lowest) m = Add(t, padding) {SOFTMAX}""",
    "a finite fill": f"""{FLAGS} {BUFFER} shown = And(seen, real) m = Where(shown, s, slight)
        {SOFTMAX}""",
    "negated": f"""{FLAGS} late = Greater(key, row) early = Not(late) seen = And(early, real)
        bias = Where(seen, zero, lowest) m = Add(s, bias) {SOFTMAX}""",
    "strictly earlier": f"""early = Less(key, row) bias = Where(early, zero, lowest)
        m = Add(s, bias) {SOFTMAX}""",
    "only later": f"""late = GreaterOrEqual(key, row) bias = Where(late, zero, none)
        m = Add(s, bias) {SOFTMAX}""",
}
PADDING = f"""{FLAGS} always = GreaterOrEqual(row, i0) seen = And(always, real)
    bias = Where(seen, zero, lowest) m = Add(s, bias) {SOFTMAX}"""
NO_PADDING = f"{BUFFER} m = Where(seen, s, lowest) {SOFTMAX}"
WINDOW = f"""{FLAGS} early = LessOrEqual(key, row) reach = Sub(row, i5) near = Greater(key, reach)
    band = And(early, near) seen = And(band, real) bias = Where(seen, zero, lowest)
    m = Add(s, bias) {SOFTMAX}"""


def model_of(weights):
    numbers = {"zero": 0, "one": 1, "slight": -3, "none": -np.inf, "lowest": np.finfo("f4").min}
    return parse(
        f"""(float[b, 2, n, 8] q, float[b, 2, n, 8] k, float[b, 2, n, 8] v, int64[b, n] mask)
        => (y) {{ {POSITIONS} kt = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, kt) {weights}
        y = MatMul(p, v) }}""",
        **{name: np.float32(number) for name, number in numbers.items()},
        **{f"i{number}": np.int64(number) for number in (0, 1, 5)},
        last=ints(-1),
        middle=ints(1, 2),
        origin=ints(0, 0),
        matrix=ints(2, 3),
        triangle=np.tri(LONGEST, dtype=bool)[None, None],
    )


def feeds(mask):
    batch, length = mask.shape
    tensors = {name: normal(batch, 2, length, 8, seed=i) / 2 for i, name in enumerate("qkv")}
    return tensors | {"mask": mask.astype(np.int64)}


def every_kind_of_padding(length, seed=0):
    """None, on the right, on the left, on both sides, holes, and nothing but padding."""
    random, key = np.random.default_rng(seed), np.arange(length)
    start, end = np.sort(random.choice(np.arange(1, length), 2, replace=False))
    holes = random.random(length) < 0.5
    return np.stack([key >= 0, key < end, key >= end, (key >= start) & (key < end), holes, key < 0])


def session_for(weights, **options):
    return on_strobe(model_of(weights), use_tf32=True, keep_plan_text=True, **options)


def attention_in(session):
    """The text of the latest plan's one attention."""
    (partition,) = strobe.inspect(session)["partitions"]
    plan = partition["plans"][0]
    (line,) = [line for line in plan["text"].splitlines() if "value depth" in line]
    return line


def compare(weights, *masks, **options):
    ours, theirs = session_for(weights, **options), on_ort(model_of(weights))
    for mask in masks:
        given = feeds(mask)
        assert_close(ours.run(None, given), theirs.run(None, given), 3e-3 if ON_GPU else 1e-5)
    return ours


@pytest.mark.parametrize("spelling", CAUSAL)
def test_a_causal_mask_is_a_band_and_every_row_keeps_its_result(spelling):
    masks = every_kind_of_padding(7), every_kind_of_padding(150 if ON_GPU else LONGEST, seed=1)
    for isa in instruction_sets():
        assert " to diagonal " in attention_in(compare(CAUSAL[spelling], *masks, cpu_isa=isa))


@pytest.mark.parametrize("seed", range(3 if ON_GPU else 12))
@pytest.mark.parametrize("weights", [CAUSAL["comparison"], PADDING], ids=["causal", "padding"])
def test_random_padding(weights, seed):
    length = int(np.random.default_rng(seed).integers(3, 200 if ON_GPU else 900))
    compare(weights, every_kind_of_padding(length, seed))


@pytest.mark.parametrize("weights", [*CAUSAL.values(), PADDING], ids=[*CAUSAL, "padding"])
def test_memory_is_linear_in_the_length(weights):
    session = session_for(weights)
    session.run(None, feeds(np.ones((1, 128))))
    plan = latest_plan(session)
    assert int(plan["text"].split("\narena ")[1].split()[0]) <= 2 * 128 * 4
    assert len(plan["steps"]) <= 2


BY_EQUAL = f"""{BUFFER} reals = Cast<to = 1>(seen) late = Equal(reals, zero)
    m = Where(late, none, s) {SOFTMAX}"""


@pytest.mark.parametrize("weights", [NO_PADDING, BY_EQUAL], ids=["flags", "reals"])
def test_a_causal_mask_alone_needs_no_bias(weights):
    session = compare(weights, np.ones((2, 40)))
    assert "to diagonal 0 hidden" in attention_in(session)
    assert len(strobe.inspect(session)["partitions"][0]["plans"][0]["steps"]) == 1


def test_a_mask_that_is_reached_by_very_many_paths():
    levels = " ".join(
        f"""a{i} = Slice(t{i}, at0, from{i}, last) b{i} = Slice(t{i}, at{i + 1}, far, last)
        t{i + 1} = Max(a{i}, b{i})"""
        for i in range(12)
    )
    bounds = {f"at{i + 1}": ints(2**i) for i in range(12)} | {
        f"from{i}": ints(-(2**i)) for i in range(12)
    }
    model = parse(
        f"""(float[5, 8] q, float[8, 5] k, float[5, 8] v, float[4100] t0) => (y) {{ {levels}
        s = MatMul(q, k) m = Add(s, t12) {SOFTMAX} y = MatMul(p, v) }}""",
        **bounds,
        at0=ints(0),
        far=ints(9999),
        last=ints(-1),
    )
    given = {"q": normal(5, 8), "k": normal(8, 5), "v": normal(5, 8), "t0": normal(4100)}
    assert len(step_nodes(check(model, given))) < 30


def test_a_mask_with_two_diagonals_stays_a_dense_bias():
    assert "diagonal" not in attention_in(compare(WINDOW, every_kind_of_padding(40)))


@pytest.mark.parametrize(
    ("weights", "shown", "poisoned", "rows"),
    [
        (NO_PADDING, np.s_[:], np.s_[192:], np.s_[:64]),
        (CAUSAL["comparison"], np.s_[:], np.s_[192:], np.s_[:64]),
        (PADDING, np.s_[:100], np.s_[100:], np.s_[:]),
        (PADDING, np.s_[200:], np.s_[:192], np.s_[:]),
    ],
    ids=["causal", "causal with a mask", "right", "left"],
)
def test_hidden_keys_are_not_read(weights, shown, poisoned, rows):
    """A weight of zero would keep a NaN."""
    mask = np.zeros((1, 256))
    mask[:, shown] = 1
    given = feeds(mask)
    session = session_for(weights)
    (clean,) = session.run(None, given)
    given["v"][:, :, poisoned] = np.nan
    (got,) = session.run(None, given)
    np.testing.assert_array_equal(got[:, :, rows], clean[:, :, rows])


def test_the_guard_zeroes_a_row_whose_score_is_nan():
    given = feeds(np.ones((1, 9)))
    given["q"][0, 0, 4] = np.nan
    (got,) = session_for(CAUSAL["guarded softmax"]).run(None, given)
    assert np.isfinite(got).all()
    assert not got[0, 0, 4].any()


@pytest.mark.parametrize(
    ("lasts", "length", "form"),
    [
        ([149, 149], 150, {"local_window_size": 40}),
        ([289], 90, {"local_window_size": 70, "softcap": 2.0}),
        ([289], 90, {"extra": ["bias"]}),
    ],
    ids=str,
)
def test_a_long_prompt_in_a_cache_that_holds_nan(lasts, length, form):
    model, given = group_query.attention(lasts, length, LONGEST, **form)
    expected = on_ort(model).run(None, given)[:1]
    for name in ("x3", "x4"):
        given[name][:, :, lasts[0] + 1 - length :] = np.nan
    session = on_strobe(model, use_tf32=True)
    got = run_in_place(session, given, {"y1": "x3", "y2": "x4"})[:1]
    assert_close(got, expected, 3e-3 if ON_GPU else 1e-5)
    assert ("flash_attention" if ON_GPU else "tiled_attention") in choices(session)


def test_queries_that_end_at_each_sequences_length():
    lengths, rows, keys = ints(280, 100, 30, 0), 70, 290
    q, k, v = (
        normal(4, heads, n, 8, seed=i)
        for i, (heads, n) in enumerate([(4, rows), (2, keys), (2, keys)])
    )
    model, given = one_node("Attention", [q, k, v, None, None, None, lengths], 24, is_causal=1)
    session = on_strobe(model, use_tf32=True)
    visible = np.arange(keys) <= np.arange(rows)[:, None] + lengths[:, None, None, None] - rows
    powers = np.exp(q @ k.repeat(2, 1).swapaxes(2, 3) / np.float32(8**0.5)) * visible
    expected = powers / np.maximum(powers.sum(-1, keepdims=True), 1e-30) @ v.repeat(2, 1)
    assert_close(session.run(None, given), [expected], 3e-3 if ON_GPU else 1e-5)
    assert ("flash_attention" if ON_GPU else "tiled_attention") in choices(session)
