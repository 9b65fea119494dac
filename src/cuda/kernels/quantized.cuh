// A few rows by blocked weights. A warp takes `Rows` rows by `Columns` columns, and its lanes
// take neighbouring words of each column's codes. `zeros` and `bias` may be null.

// Each kind of codes gives the weight that field `j` of a word stands for.
template <int Bits>
struct IntegerCodes {
  DEVICE f32 operator()(u32 fields, int j, f32 zero) const {
    // A code in the low bits of 2^23: converting an integer is several times slower.
    const u32 code = (fields >> (j * Bits)) & ((1 << Bits) - 1);
    return (__uint_as_float(0x4B000000 | code) - 8388608.0f) - zero;
  }
};

template <typename Float>
struct Float8Codes {
  DEVICE f32 operator()(u32 fields, int j, f32) const {
    return convert<f32>(Float{u8(fields >> (8 * j))});
  }
};

// Each warp keeps the bits of the 16 levels in shared memory. A whole warp must make this.
template <int Warps, int FirstField, u32... Levels>
struct Float4Codes {
  const u32* levels;

  DEVICE Float4Codes() {
    __shared__ u32 of_warps[Warps][16];
    const int lane = threadIdx.x % 32;
    u32 own = 0;
    int code = 0;
    ((own = lane == code++ ? Levels : own), ...);
    if (lane < 16) of_warps[threadIdx.x / 32][lane] = own;
    __syncwarp();
    levels = of_warps[threadIdx.x / 32];
  }
  DEVICE f32 operator()(u32 fields, int j, f32) const {
    return __uint_as_float(levels[(fields >> (4 * (j ^ FirstField))) & 15]);
  }
};

template <int Bits, int Block, int Rows, int Columns, typename Codes, typename T>
DEVICE void multiply_quantized(const T* x, const void* codes, const T* scales, const T* zeros,
                               const T* bias, T* out, i64 rows, i64 columns, int depth) {
  constexpr int kFields = 32 / Bits;
  const i64 warp = (blockIdx.x * static_cast<i64>(blockDim.x) + threadIdx.x) / 32;
  const int lane = threadIdx.x % 32;
  // Neighbouring warps share their columns, and so find the codes in the cache.
  const i64 row_groups = (rows + Rows - 1) / Rows;
  const i64 first_row = warp % row_groups * Rows;
  const i64 first_column = warp / row_groups * Columns;
  if (first_column >= columns) return;
  const Codes decode{};
  const int words = depth / kFields;

  f32 totals[Columns][Rows] = {};
#pragma unroll 2
  for (int word = lane; word < words; word += 32) {
    f32 left[Rows][kFields];
    UNROLLED(r, Rows) {
      load_floats(left[r], x + Min(first_row + r, rows - 1) * depth + word * kFields);
    }
    UNROLLED(c, Columns) {
      const i64 column = Min(first_column + c, columns - 1);
      const u32 fields = reinterpret_cast<const u32*>(codes)[column * words + word];
      const i64 block = column * (depth / Block) + word / (Block / kFields);
      const f32 zero = zeros != nullptr ? convert<f32>(zeros[block]) : f32(1 << (Bits - 1));
      f32 sums[Rows] = {};
      UNROLLED(j, kFields) {
        const f32 weight = decode(fields, j, zero);
        UNROLLED(r, Rows) sums[r] = fmaf(weight, left[r][j], sums[r]);
      }
      const f32 scale = convert<f32>(scales[block]);
      UNROLLED(r, Rows) totals[c][r] = fmaf(sums[r], scale, totals[c][r]);
    }
  }
  UNROLLED(c, Columns) UNROLLED(r, Rows) {
    f32 total = sum_of_lanes<32>(totals[c][r]);
    if (lane != 0 || first_column + c >= columns || first_row + r >= rows) continue;
    if (bias != nullptr) total += convert<f32>(bias[first_column + c]);
    out[(first_row + r) * columns + first_column + c] = convert<T>(total);
  }
}
