"""Small seeded models in the spelling of the exports in exports.py, which need PyTorch."""

import numpy as np

from harness import ints, normal, parse

WIDTH, HEADS, GROUPS = 16, 2, 4
SIZE = WIDTH // HEADS


def _dense(*shape, seed):
    return normal(*shape, seed=seed) / np.float32(np.sqrt(shape[0]))


def _norm(y, x, fused, silu, skip=None):
    """Of channels last if `fused`. `skip` has a value for each image and channel."""
    if fused:
        op, more = ("SkipGroupNorm", f", {skip}") if skip else ("GroupNorm", "")
        return (
            f"{y} = com.microsoft.{op}<groups={GROUPS}, activation={silu}>({x}, gamma, beta{more})"
        )
    shifted = f"{y}_by = Unsqueeze({skip}, planes) {y}_in = Add({x}, {y}_by)"
    gated = f"{y}_gate = Sigmoid({y}_norm) {y} = Mul({y}_norm, {y}_gate)"
    return f"""{shifted if skip else f"{y}_in = Identity({x})"}
        {y}_groups = Reshape({y}_in, by_group)
        {y}_unit = InstanceNormalization({y}_groups, ones, zeros)
        {y}_shape = Shape({y}_in)
        {y}_back = Reshape({y}_unit, {y}_shape)
        {y}_scaled = Mul({y}_back, gamma_planes)
        {y}_norm = Add({y}_scaled, beta_planes)
        {gated if silu else f"{y} = Identity({y}_norm)"}"""


def unet_block(fused, kind=np.float32):
    """A residual block, self-attention, a gated feed-forward and an upsampling, as optimum exports
    them, or as ORT's optimiser then fuses them."""
    conv = "com.microsoft.NhwcConv" if fused else "Conv"
    to_last, to_first = "Transpose<perm=[0, 2, 3, 1]>", "Transpose<perm=[0, 3, 1, 2]>"
    fused_layer = f"""packed = Reshape(qkv, by_head)
        mixed = com.microsoft.MultiHeadAttention<num_heads={HEADS}>(packed)
        both = MatMul(mixed, up)
        gated = com.microsoft.BiasSplitGelu(both, up_bias)
        narrow = MatMul(gated, down)
        layer = com.microsoft.BiasAdd(narrow, bias, tokens)"""
    plain_layer = """packed = Reshape(qkv, by_head)
        heads = Transpose<perm=[3, 0, 2, 1, 4]>(packed)
        q = Gather(heads, zero) k = Gather(heads, one) v = Gather(heads, two)
        keys = Transpose<perm=[0, 1, 3, 2]>(k)
        scores = MatMul(q, keys) scaled = Mul(scores, scale) shares = Softmax(scaled)
        sums = MatMul(shares, v) by_token = Transpose<perm=[0, 2, 1, 3]>(sums)
        mixed = Reshape(by_token, merged)
        product = MatMul(mixed, up) both = Add(product, up_bias)
        values, gates = Split<axis=2, num_outputs=2>(both)
        opened = Gelu(gates) gated = Mul(values, opened)
        narrow = MatMul(gated, down) biased = Add(narrow, bias) layer = Add(biased, tokens)"""
    name = "float16" if kind is np.float16 else "float"
    filters = normal(WIDTH, WIDTH, 3, 3) / 12
    floats = {
        "filters": filters.transpose(0, 2, 3, 1) if fused else filters,
        "bias": normal(WIDTH, seed=3),
        "to_qkv": _dense(WIDTH, 3 * WIDTH, seed=4),
        "up": _dense(WIDTH, 4 * WIDTH, seed=5),
        "up_bias": normal(4 * WIDTH),
        "down": _dense(2 * WIDTH, WIDTH, seed=6),
        "factors": np.array([1, 1, 2, 2]),
        "scale": np.array(SIZE**-0.5),
        "ones": np.ones(GROUPS),
        "zeros": np.zeros(GROUPS),
        "gamma_planes": normal(WIDTH, seed=1)[:, None, None],
        "beta_planes": normal(WIDTH, seed=2)[:, None, None],
    }
    return parse(
        f"""({name}[batch, {WIDTH}, height, width] x, {name}[batch, {WIDTH}] time) => (y) {{
            start = {to_last if fused else "Identity"}(x)
            {_norm("first", "start", fused, 1)}
            hidden = {conv}<pads=[1, 1, 1, 1]>(first, filters, bias)
            {_norm("second", "hidden", fused, 1, "time")}
            change = {conv}<pads=[1, 1, 1, 1]>(second, filters, bias)
            residual = Add(start, change)
            {_norm("third", "residual", fused, 0)}
            pixels = {"Identity" if fused else to_last}(third)
            tokens = Reshape(pixels, by_pixel)
            qkv = MatMul(tokens, to_qkv)
            {fused_layer if fused else plain_layer}
            shape = Shape(pixels)
            unflat = Reshape(layer, shape)
            image = {to_first}(unflat)
            wide = Cast<to=1>(image)
            wide_factors = Cast<to=1>(factors)
            grown = Resize<mode="nearest">(wide, "", wide_factors)
            y = CastLike(grown, x)
        }}""",
        **{key: value.astype(kind) for key, value in floats.items()},
        gamma=normal(WIDTH, seed=1),
        beta=normal(WIDTH, seed=2),
        planes=ints(2, 3),
        by_group=ints(0, GROUPS, -1),
        by_pixel=ints(0, -1, WIDTH),
        by_head=ints(0, 0, HEADS, 3, SIZE),
        merged=ints(0, 0, WIDTH),
        **dict(zip(("zero", "one", "two"), ints(0, 1, 2), strict=True)),
    )


def unet_feeds(batch, height, width, kind=np.float32):
    return {"x": kind(normal(batch, WIDTH, height, width)), "time": kind(normal(batch, WIDTH))}


def dynamo_decoder():
    """A layer with a growing cache and one shared head. Sizes are scalars, the mask is gathered by
    index, and the shared head is repeated before an Attention."""

    def repeated(name):
        return f"""{name}_new = MatMul(x, to_{name})
            {name}_head = Unsqueeze({name}_new, axis1)
            {name} = Concat<axis=-2>(past_{name}, {name}_head)
            {name}_wide = Unsqueeze({name}, axis2)
            {name}_copies = Expand({name}_wide, by_copy)
            {name}_all = Reshape<allowzero=1>({name}_copies, by_head)"""

    cache = f"float[batch, 1, past, {SIZE}]"
    return parse(
        f"""(float[batch, length, {WIDTH}] x, int64[batch, total] mask,
             {cache} past_k, {cache} past_v) => (y, k, v) {{
            batches = Shape<start=0, end=1>(x) lengths = Shape<start=1, end=2>(x)
            pasts = Shape<start=2, end=3>(past_k)
            batch = Squeeze(batches) length = Squeeze(lengths) past = Squeeze(pasts)
            total = Add(past, length) totals = Reshape(total, flat)
            fresh = Range(zero, length, one) positions = Add(fresh, past)
            sequences = Range(zero, batch, one) keys = Range(zero, total, one)
            b = Unsqueeze(sequences, but0) i = Unsqueeze(positions, but2) j = Unsqueeze(keys, but3)
            earlier = LessOrEqual(j, i) causal = And(yes, earlier)
            widest = Max(b, j) common = Shape(widest)
            bs = Expand(b, common) js = Expand(j, common)
            b1 = Unsqueeze(bs, flat) j1 = Unsqueeze(js, flat)
            pairs = Concat<axis=-1>(b1, j1)
            flags = Cast<to=9>(mask) real = GatherND(flags, pairs)
            both = And(causal, real)
            mask_shape = Concat<axis=0>(batches, axis1, lengths, totals)
            visible = Expand(both, mask_shape)
            by_copy = Concat<axis=0>(batches, axis1, heads, totals, size)
            by_head = Concat<axis=0>(batches, heads, totals, size)
            {repeated("k")} {repeated("v")}
            by_token = Concat<axis=0>(batches, lengths, flat, size)
            q_flat = MatMul(x, to_q) q_split = Reshape<allowzero=1>(q_flat, by_token)
            q = Transpose<perm=[0, 2, 1, 3]>(q_split)
            y = Attention<scale=0.3, is_causal=0>(q, k_all, v_all, visible)
        }}""",
        opset=23,
        to_q=_dense(WIDTH, WIDTH, seed=0),
        to_k=_dense(WIDTH, SIZE, seed=1),
        to_v=_dense(WIDTH, SIZE, seed=2),
        yes=np.True_,
        zero=np.int64(0),
        one=np.int64(1),
        flat=ints(-1),
        axis1=ints(1),
        axis2=ints(2),
        heads=ints(HEADS),
        size=ints(SIZE),
        but0=ints(1, 2, 3),
        but2=ints(0, 1, 3),
        but3=ints(0, 1, 2),
    )


def dynamo_feeds(batch, length, past):
    mask = np.ones((batch, past + length), np.int64)
    mask[1:, :2] = 0
    caches = {f"past_{name}": normal(batch, 1, past, SIZE, seed=ord(name)) for name in "kv"}
    return {"x": normal(batch, length, WIDTH), "mask": mask, **caches}


def merged_decoder():
    """As optimum merges Whisper's two decoders: the branches share the weights, and the one with a
    cache gives an empty constant for the encoder's keys."""

    def attend(y, keys):
        return f"""{y}_q = MatMul(x, to_q) {y}_keys = Transpose<perm=[0, 2, 1]>({keys})
            {y}_scores = MatMul({y}_q, {y}_keys) {y}_shares = Softmax({y}_scores)
            {y}_mixed = MatMul({y}_shares, {keys}) {y} = LayerNormalization({y}_mixed, gamma)"""

    tensor = f"float[?, ?, {WIDTH}]"
    return parse(
        f"""({tensor} x, {tensor} sound, {tensor} past, {tensor} past_sound, bool[1] use_cache)
            => (y, present, present_sound) {{
            y, present, present_sound = If(use_cache) <
                then_branch = with_past () => ({tensor} a, {tensor} grown, {tensor} unused) {{
                    fresh = MatMul(x, to_k) grown = Concat<axis=1>(past, fresh)
                    unused = Constant<value=float[0, 1, {WIDTH}] {{}}>()
                    {attend("own", "grown")} {attend("heard", "past_sound")} a = Add(own, heard)
                }},
                else_branch = no_past () => ({tensor} b, {tensor} first, {tensor} kept) {{
                    first = MatMul(x, to_k) kept = MatMul(sound, to_k)
                    {attend("self", "first")} {attend("cross", "kept")} b = Add(self, cross)
                }}
            >
        }}""",
        to_q=_dense(WIDTH, WIDTH, seed=0),
        to_k=_dense(WIDTH, WIDTH, seed=1),
        gamma=normal(WIDTH),
    )
