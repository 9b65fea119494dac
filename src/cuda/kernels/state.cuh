// ir::LinearAttention. The columns of a state are independent. `Lanes` neighbouring threads keep
// one in their registers through all the tokens, so it is read and written once. `rates` may be
// null.

template <int Size, int Lanes, int DecaySize, int Heads, int QueryHeads, int KeyHeads, typename T>
DEVICE void linear_attention(const T* past, const f32* queries, const f32* keys, const f32* values,
                             const f32* decays, const f32* rates, T* present, f32* out, i64 tokens,
                             i64 columns) {
  constexpr int kRows = (Size + Lanes - 1) / Lanes;
  constexpr int kAnswers = QueryHeads > Heads ? QueryHeads / Heads : 1;
  const u32 across = blockDim.x / Lanes;
  const u32 parts = (columns + across - 1) / across;
  const i64 line = blockIdx.x / parts;
  const int head = line % Heads;
  const int lane = threadIdx.x % Lanes;
  // Threads beyond the edge hold zeros, and still take part in the sums.
  const i64 column = blockIdx.x % parts * across + threadIdx.x / Lanes;
  const bool is_inside = column < columns;
  const auto has = [&](int i) { return Size % Lanes == 0 || i * Lanes + lane < Size; };
  const auto place = [&](int i) { return (line * Size + i * Lanes + lane) * columns + column; };

  f32 state[kRows];
  UNROLLED(i, kRows) state[i] = is_inside && has(i) ? convert<f32>(past[place(i)]) : 0;
  for (i64 token = line / Heads * tokens; token < (line / Heads + 1) * tokens; ++token) {
    const i64 own = token * Heads + head;
    const f32* key = keys + (token * KeyHeads + head / (Heads / KeyHeads)) * Size + lane;
    f32 k[kRows];
    f32 recalled = 0;
    UNROLLED(i, kRows) {
      k[i] = has(i) ? key[i * Lanes] : 0;
      if (has(i)) state[i] *= decays[DecaySize == 1 ? own : own * Size + i * Lanes + lane];
      recalled = fmaf(k[i], state[i], recalled);
    }
    f32 update = is_inside ? values[own * columns + column] : 0;
    if (rates != nullptr) update = rates[own] * (update - sum_of_lanes<Lanes>(recalled));
    UNROLLED(i, kRows) {
      if (has(i)) state[i] = fmaf(k[i], update, state[i]);
    }
    for (int each = 0; each < kAnswers; ++each) {
      const f32* query =
          queries + (token * QueryHeads + head * QueryHeads / Heads + each) * Size + lane;
      f32 answer = 0;
      UNROLLED(i, kRows) {
        if (has(i)) answer = fmaf(query[i * Lanes], state[i], answer);
      }
      answer = sum_of_lanes<Lanes>(answer);
      if (lane == 0 && is_inside) out[(own * kAnswers + each) * columns + column] = answer;
    }
  }
  UNROLLED(i, kRows) {
    if (is_inside && has(i)) present[place(i)] = convert<T>(state[i]);
  }
}
