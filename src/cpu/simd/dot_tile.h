#pragma once

#include "cpu/simd/dot.h"
#include "cpu/simd/storage.h"

// The register tile for bytes and bfloat16. It is that of floats, with a word for each float.
namespace strobe::cpu {
namespace {

#ifdef STROBE_HAS_BFLOAT16_DOT
template <int Rows, int Vectors>
[[gnu::always_inline]] inline void prefetch_results(const Finish& job, int64_t first) {
  const auto fetch = [&](const void* matrix, DType type, int64_t stride) {
    const int64_t bytes = type == DType::F32 ? 4 : 2;
    const std::byte* row = static_cast<const std::byte*>(matrix) + first * stride * bytes;
    for (int r = 0; r < Rows; ++r, row += stride * bytes) {
      for (int64_t at = 0; at < Vectors * kLanes * bytes; at += 64)
        __builtin_prefetch(row + at, 0, 2);
    }
  };
  if (job.out != reinterpret_cast<const std::byte*>(job.sums))
    fetch(job.out, job.type, job.out_stride);
  if (job.head.addend) fetch(job.head.addend, job.addend_type, job.addend_stride);
}

template <int Rows, int Vectors>
[[gnu::always_inline]] inline void finish_in_registers(const Finish& job, int64_t first,
                                                       Words (&sums)[Rows][Vectors]) {
  const int64_t last_lanes = job.columns - (Vectors - 1) * kLanes;
  const auto update = [&](auto function) {
    STROBE_UNROLLED_FOR(v, Vectors) STROBE_UNROLLED_FOR(r, Rows) {
      sums[r][v] = as_words(function(as_floats(sums[r][v]), first + r, v * kLanes,
                                     v + 1 < Vectors ? kLanes : last_lanes));
    }
  };
  const Head head = job.head;
  if (head.scale)
    update([&](Floats x, int64_t, int at, int64_t count) {
      return x * load_part(head.scale + at, count);
    });
  if (head.bias)
    update([&](Floats x, int64_t, int at, int64_t count) {
      return x + load_part(head.bias + at, count);
    });
  if (head.addend && job.addend_type == DType::F32) {
    update([&](Floats x, int64_t row, int at, int64_t count) {
      return x + load_part(head.addend + row * job.addend_stride + at, count);
    });
  } else if (const auto* addend = reinterpret_cast<const std::byte*>(head.addend)) {
    update([&](Floats x, int64_t row, int at, int64_t count) {
      return x + load_as_floats<DType::BF16>(addend + (row * job.addend_stride + at) * 2, count);
    });
  }
  if (head.low != -kInfinity) update([&](Floats x, auto...) { return at_least(x, head.low); });
  if (head.high != kInfinity) update([&](Floats x, auto...) { return at_most(x, head.high); });
  std::byte* const out = job.out;
  const int64_t stride = job.out_stride;
  if (job.type == DType::F32) {
    update([=](Floats x, int64_t row, int at, int64_t count) {
      return store_floats_as<DType::F32>(out + (row * stride + at) * 4, x, count), x;
    });
  } else {
    update([=](Floats x, int64_t row, int at, int64_t count) {
      return store_bfloat16(out + (row * stride + at) * 2, x, count), x;
    });
  }
}
#endif

// As many times `Rows` rows as there are from `first` on, and then the rest.
template <typename Dot, bool Flips, int Rows, int Vectors>
[[gnu::flatten, gnu::noinline]] void run_dot_rows(const Tile& tile, int64_t first,
                                                  const std::byte* prefetch) {
  const int64_t prefetch_step = tile.prefetch_step;
  const int64_t out_stride = tile.out_stride;
  for (; first + Rows <= tile.rows; first += Rows) {
    // One or two rows alone wait for their own sums, so the last seven or eight are two even tiles.
    if (const int64_t left = tile.rows - first - Rows; Rows > 4 && (left == 1 || left == 2)) break;
    float* const out = tile.out + first * out_stride;
    Words sums[Rows][Vectors];
    STROBE_UNROLLED_FOR(r, Rows) STROBE_UNROLLED_FOR(v, Vectors) {
      sums[r][v] = tile.resumes ? load_words(out + r * out_stride + v * kLanes) : Words(0);
    }
#ifdef STROBE_HAS_BFLOAT16_DOT
    const Finish* const finish = std::is_same_v<Dot, BFloat16Dot> ? tile.finish : nullptr;
    if (finish != nullptr && tile.fetches_results) prefetch_results<Rows, Vectors>(*finish, first);
#endif
    const float* b = tile.b;
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      const std::byte* a[Rows];
      STROBE_UNROLLED_FOR(r, Rows) {
        a[r] = static_cast<const std::byte*>(tile.a[tap * tile.a_tap_stride + first + r]);
      }
      int64_t at = tile.a_offset * kWordBytes;
      const int64_t end = at + tile.depth * kWordBytes;
      do {
        __builtin_prefetch(prefetch, 0, 2);
        prefetch += prefetch_step;
        typename Dot::Operand weights[Vectors];
        STROBE_UNROLLED_FOR(v, Vectors) weights[v] = Dot::right(load_words(b + v * kLanes));
        b += Vectors * kLanes;
        STROBE_UNROLLED_FOR(r, Rows) {
          int32_t word = 0;
          std::memcpy(&word, a[r] + at, kWordBytes);
          const auto x =
              Dot::left(Flips ? Words(word) ^ static_cast<int32_t>(0x8080'8080) : Words(word));
          STROBE_UNROLLED_FOR(v, Vectors) sums[r][v] = Dot::add(sums[r][v], x, weights[v]);
        }
      } while ((at += kWordBytes) < end);
    }
#ifdef STROBE_HAS_BFLOAT16_DOT
    if (finish != nullptr) {
      finish_in_registers(*finish, first, sums);
      continue;
    }
#endif
    STROBE_UNROLLED_FOR(r, Rows) STROBE_UNROLLED_FOR(v, Vectors) {
      as_floats(sums[r][v]).store_aligned(out + r * out_stride + v * kLanes);
    }
  }
  if constexpr (Rows > 1) {
    if (first < tile.rows) run_dot_rows<Dot, Flips, Rows - 1, Vectors>(tile, first, prefetch);
  }
}

template <typename Dot, bool Flips, int Vectors = kTileVectors>
void run_dot_tile(const Tile& tile) {
  if constexpr (Vectors > 1) {
    if (tile.columns <= (Vectors - 1) * kLanes) return run_dot_tile<Dot, Flips, Vectors - 1>(tile);
  }
  run_dot_rows<Dot, Flips, Dot::kRows, Vectors>(tile, 0, tile.prefetch);
}

inline void run_byte_tile(const Tile& tile) {
  tile.flips ? run_dot_tile<ByteDot, true>(tile) : run_dot_tile<ByteDot, false>(tile);
}

}  // namespace
}  // namespace strobe::cpu
