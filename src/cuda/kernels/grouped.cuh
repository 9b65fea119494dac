// ir::Experts of halves as a grouped matmul on tensor cores. The order of a sum's terms is free, so
// a lane gives them eight adjacent elements of a row or column at a time, as they lie in memory.

template <int Rows, int Columns, typename T, int Bits, int Block>
DEVICE void multiply_experts_mma(const Experts<T, Bits, Block>& e) {
  constexpr int kRowTiles = Rows / 8;
  constexpr int kColumnTiles = Columns / 16;
  const auto own = e.template work<Rows, Columns>();
  if (own.rows == 0) return;
  const T* rows[kRowTiles];
  UNROLLED(r, kRowTiles) rows[r] = e.row(own.first + Min(r * 8 + lane_row(), own.rows - 1));
  f32 sums[kColumnTiles][kRowTiles][4] = {};
  for (int first = 0; first < e.depth; first += 32) {
    const int k = first + lane_word() * 8;
    u32 a[2 * kColumnTiles][4] = {};
    UNROLLED(c, 2 * kColumnTiles) {
      if (k >= e.depth) continue;
      f32 weights[8];
      e.load(weights, own.expert, own.column + c * 8 + lane_row(), k);
      UNROLLED(j, 4) a[c][j] = pack<T>(weights[2 * j], weights[2 * j + 1]);
    }
    UNROLLED(r, kRowTiles) {
      if (r * 8 >= own.rows) continue;
      u32 b[4] = {};
      if (k < e.depth) load_vector(b, reinterpret_cast<const u32*>(rows[r] + k));
      UNROLLED(c, kColumnTiles) UNROLLED(j, 2) {
        mma<T>(sums[c][r],
               {a[2 * c][2 * j], a[2 * c + 1][2 * j], a[2 * c][2 * j + 1], a[2 * c + 1][2 * j + 1]},
               b[2 * j], b[2 * j + 1]);
      }
    }
  }
  UNROLLED(c, kColumnTiles) UNROLLED(r, kRowTiles) UNROLLED(i, 4) {
    const int row = r * 8 + 2 * lane_word() + i % 2;
    const i64 column = own.column + c * 16 + i / 2 * 8 + lane_row();
    if (row < own.rows && column < e.columns)
      e.out[e.slot(own.first + row) * e.columns + column] = sums[c][r][i];
  }
}
