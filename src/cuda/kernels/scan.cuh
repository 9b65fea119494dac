// Running sums or products along the middle axis of a dense [outer, length, inner].

// One thread for each line. Neighbouring threads read neighbouring elements unless `inner` is
// small.
template <bool Exclusive, bool Reverse, typename T, typename Combine>
DEVICE void scan_by_threads(const T* in, T* out, i64 lines, i64 length, i64 inner, T neutral,
                            Combine combine) {
  const i64 line = blockIdx.x * static_cast<i64>(blockDim.x) + threadIdx.x;
  if (line >= lines) return;
  i64 at = line / inner * length * inner + line % inner;
  if (Reverse) at += (length - 1) * inner;
  T sum = neutral;
  for (i64 i = 0; i < length; ++i, at += Reverse ? -inner : inner) {
    const T next = combine(sum, in[at]);
    out[at] = Exclusive ? sum : next;
    sum = next;
  }
}

// One warp for each line, 32 elements at a time.
template <bool Exclusive, bool Reverse, typename T, typename Combine>
DEVICE void scan_by_warps(const T* in, T* out, i64 lines, i64 length, i64 inner, T neutral,
                          Combine combine) {
  const i64 line = (blockIdx.x * static_cast<i64>(blockDim.x) + threadIdx.x) / 32;
  if (line >= lines) return;
  const int lane = threadIdx.x % 32;
  const i64 start = (line / inner * length + (Reverse ? length - 1 : 0)) * inner + line % inner;
  const i64 step = Reverse ? -inner : inner;
  T carried = neutral;
  for (i64 first = 0; first < length; first += 32) {
    const i64 i = first + lane;
    const i64 source = Exclusive ? i - 1 : i;
    T sum = source >= 0 && i < length ? in[start + source * step] : neutral;
    UNROLLED(level, 5) {
      const T below = __shfl_up_sync(0xFFFFFFFF, sum, 1 << level);
      if (lane >= 1 << level) sum = combine(sum, below);
    }
    sum = combine(carried, sum);
    if (i < length) out[start + i * step] = sum;
    carried = __shfl_sync(0xFFFFFFFF, sum, 31);
  }
}
