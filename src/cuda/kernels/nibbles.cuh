// A matmul of halves by blocks of 4-bit codes on tensor cores, for a few rows. The codes are read
// as they are stored and widened in registers. A block takes `ColumnTiles` times 16 columns and
// `RowTiles` times 8 rows, and its warps share the depth. `zeros` and `bias` may be null.

// From here on, the type has no fractions.
template <typename T>
constexpr f32 kFirstWhole = 1024;
template <>
constexpr f32 kFirstWhole<bf16> = 128;

template <typename T>
DEVICE u32 twice(T half) {
  return half.bits * 0x10001U;
}

// Eight codes as weights, in the pairs (0, 4), (1, 5), (2, 6) and (3, 7).
template <typename T>
DEVICE void dequantize(u32 (&pairs)[4], u32 codes, u32 scale, const u32* less_zero) {
  // A code in the low bits of this number adds to it: converting an integer is much slower.
  const f32 base = kFirstWhole<T>;
  const f32 offset = less_zero ? -base : -base - 8;
  const u32 bases = pack<T>(base, base);
  const u32 ones = pack<T>(1, 1);
  UNROLLED(j, 4) {
    u32 pair;
    asm("lop3.b32 %0, %1, 0x000F000F, %2, 0xEA;" : "=r"(pair) : "r"(codes >> 4 * j), "r"(bases));
    pair = fma_pairs<T>(pair, ones, pack<T>(offset, offset));
    if (less_zero) pair = fma_pairs<T>(pair, ones, *less_zero);
    pairs[j] = fma_pairs<T>(pair, scale, 0);
  }
}

template <int Depth, int Block, int RowTiles, int ColumnTiles, int Warps, bool HasZeros, typename T>
DEVICE void multiply_nibbles(const T* x, const u8* codes, const T* scales, const T* zeros,
                             const T* bias, T* out, i64 rows, i64 columns) {
  // A piece is 32 codes of a column, in 16 bytes. A warp's trip takes four of each of its columns.
  constexpr int kPieces = Depth / 32;
  constexpr int kTrips = (kPieces + 4 * Warps - 1) / (4 * Warps);
  constexpr int kRows = 8 * RowTiles;
  constexpr int kColumns = 16 * ColumnTiles;
  // Neighbouring blocks share their columns, and so find the codes in the cache.
  const u32 row_groups = (rows + kRows - 1) / kRows;
  const i64 first_row = blockIdx.x % row_groups * i64(kRows);
  const i64 first_column = blockIdx.x / row_groups * i64(kColumns);
  const int warp = threadIdx.x / 32;

  struct Piece {
    Vector<u32, 4> codes;
    T scale, zero;
  };
  const auto piece_of = [&](int trip) { return (trip * Warps + warp) * 4 + lane_word(); };
  const auto fetch = [&](Piece(&to)[2 * ColumnTiles], int trip) {
    const int piece = piece_of(trip);
    UNROLLED(c, 2 * ColumnTiles) {
      const i64 column = Min(first_column + c * 8 + lane_row(), columns - 1);
      const i64 block = column * (Depth / Block) + piece / (Block / 32);
      to[c] = {};
      if (piece >= kPieces) continue;
      to[c].codes.words[0] = reinterpret_cast<const uint4*>(codes)[column * kPieces + piece];
      to[c].scale = scales[block];
      if (HasZeros) to[c].zero = zeros[block];
    }
  };

  constexpr int kAhead = kTrips < 4 ? kTrips : 4;
  Piece pieces[kAhead][2 * ColumnTiles];
  UNROLLED(i, kAhead) fetch(pieces[i], i);
  f32 sums[ColumnTiles][RowTiles][4] = {};
  _Pragma("unroll 1") for (int round = 0; round < kTrips; round += kAhead) UNROLLED(i, kAhead) {
    const int piece = piece_of(round + i);
    if (piece - lane_word() >= kPieces) continue;
    UNROLLED(word, 4) {
      u32 b[RowTiles][4];
      UNROLLED(r, RowTiles) {
        const i64 row = first_row + r * 8 + lane_row();
        uint4 given = {};
        if (row < rows && piece < kPieces) {
          given = reinterpret_cast<const uint4*>(x + row * Depth)[piece * 4 + word];
        }
        UNROLLED(j, 4) {
          b[r][j] = __byte_perm(j < 2 ? given.x : given.y, j < 2 ? given.z : given.w,
                                j % 2 == 0 ? 0x5410 : 0x7632);
        }
      }
      UNROLLED(c, ColumnTiles) {
        u32 a[2][4];
        UNROLLED(half, 2) {
          const Piece& own = pieces[i][2 * c + half];
          const u32 less_zero = twice(own.zero) ^ 0x80008000;
          dequantize<T>(a[half], own.codes.elements[word], twice(own.scale),
                        HasZeros ? &less_zero : nullptr);
        }
        UNROLLED(r, RowTiles) UNROLLED(j, 2) {
          mma<T>(sums[c][r], {a[0][2 * j], a[1][2 * j], a[0][2 * j + 1], a[1][2 * j + 1]},
                 b[r][2 * j], b[r][2 * j + 1]);
        }
      }
    }
    if (kTrips > kAhead) fetch(pieces[i], round + i + kAhead);
  }

  // The padding sends a warp's stores to different banks.
  __shared__ f32 parts[Warps][kRows][kColumns + 4];
  UNROLLED(c, ColumnTiles) UNROLLED(r, RowTiles) UNROLLED(i, 4) {
    parts[warp][r * 8 + 2 * lane_word() + i % 2][c * 16 + i / 2 * 8 + lane_row()] = sums[c][r][i];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kRows * kColumns; i += Warps * 32) {
    const i64 row = first_row + i / kColumns;
    const i64 column = first_column + i % kColumns;
    if (row >= rows || column >= columns) continue;
    f32 total = 0;
    UNROLLED(w, Warps) total += parts[w][i / kColumns][i % kColumns];
    if (bias != nullptr) total += convert<f32>(bias[column]);
    out[row * columns + column] = convert<T>(total);
  }
}
