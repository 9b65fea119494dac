// ir::Experts. A slot is a row of the result. There is a warp for each slot and group of columns,
// but of neighbours in the order that have one expert, the first does the work of all.

template <typename T, int Bits, int Block>
struct Experts {
  const T* x;
  const i64* choices;
  const i64* order;  // May be null, as may the zeros.
  const void* weights;
  const T* scales;
  const f32* zeros;
  f32* out;
  i64 count, repeats, columns;
  i32 depth;

  // What one warp does: some places of the order, by some columns of an expert.
  struct Work {
    i64 first, expert, column;
    int rows;
  };

  DEVICE i64 slot(i64 place) const { return order != nullptr ? order[place] : place; }
  DEVICE const T* row(i64 place) const { return x + slot(place) / repeats * depth; }

  // All threads of a warp must call this.
  template <int Rows, int Columns>
  DEVICE Work work() const {
    const i64 warp = (blockIdx.x * static_cast<i64>(blockDim.x) + threadIdx.x) / 32;
    // A block's warps have one slot, so that it is either busy or gone at once.
    const i64 groups = (columns + Columns - 1) / Columns;
    Work own{warp / groups, 0, warp % groups * Columns, 0};
    if (own.first >= count) return own;
    own.expert = choices[slot(own.first)];
    if (own.first % Rows != 0 && choices[slot(own.first - 1)] == own.expert) return own;
    const i64 place = own.first + threadIdx.x % 32;
    const bool joins =
        place < Min(count, (own.first / Rows + 1) * Rows) && choices[slot(place)] == own.expert;
    own.rows = Rows == 1 ? 1 : int(sum_of_lanes<32>(joins ? 1.0f : 0.0f));
    return own;
  }

  // Eight weights from `k` on. A column beyond the edge repeats the last one.
  DEVICE void load(f32 (&values)[8], i64 expert, i64 column, int k) const {
    const i64 line = expert * columns + Min(column, columns - 1);
    if constexpr (Bits == 0) {
      load_floats(values, static_cast<const T*>(weights) + line * depth + k);
    } else {
      const i64 at = line * (depth / 8) + k / 8;
      u32 words[2];
      if constexpr (Bits == 8) load_vector(words, static_cast<const u32*>(weights) + 2 * at);
      if constexpr (Bits == 4) words[0] = static_cast<const u32*>(weights)[at];
      if constexpr (Bits == 2) words[0] = static_cast<const u16*>(weights)[at];
      const i64 block = line * (depth / Block) + k / Block;
      const f32 zero = zeros != nullptr ? zeros[block] : f32(1 << (Bits - 1));
      const f32 scale = convert<f32>(scales[block]);
      UNROLLED(j, 8) {
        // A code in the low bits of 2^23: converting an integer is several times slower.
        const u32 code = (words[j * Bits / 32] >> (j * Bits % 32)) & ((1 << Bits) - 1);
        values[j] = (__uint_as_float(0x4B000000 | code) - (8388608.0f + zero)) * scale;
      }
    }
  }
};

// A warp's lanes share the depth.
template <int Rows, int Columns, typename T, int Bits, int Block>
DEVICE void multiply_experts(const Experts<T, Bits, Block>& e) {
  const auto own = e.template work<Rows, Columns>();
  if (own.rows == 0) return;
  const int lane = threadIdx.x % 32;
  const T* rows[Rows];
  UNROLLED(r, Rows) rows[r] = e.row(own.first + Min(r, own.rows - 1));
  f32 sums[Columns][Rows] = {};
#pragma unroll 2
  for (int k = lane * 8; k < e.depth; k += 32 * 8) {
    f32 left[Rows][8];
    UNROLLED(r, Rows) load_floats(left[r], rows[r] + k);
    UNROLLED(c, Columns) {
      f32 right[8];
      e.load(right, own.expert, own.column + c, k);
      UNROLLED(r, Rows) UNROLLED(j, 8) sums[c][r] = fmaf(right[j], left[r][j], sums[c][r]);
    }
  }
  UNROLLED(c, Columns) UNROLLED(r, Rows) {
    const f32 total = sum_of_lanes<32>(sums[c][r]);
    if (lane == 0 && r < own.rows && own.column + c < e.columns)
      e.out[e.slot(own.first + r) * e.columns + own.column + c] = total;
  }
}
