#pragma once

#include "cpu/simd/functions.h"

// Runs a pipeline's links on a few vectors at a time, which stay in registers from link to link.
namespace strobe::cpu {
namespace {

// Where `Rows` rows of `Width` vectors lie in each patch. A lone vector has only `count` floats.
template <int Rows, int Width>
struct Stretch {
  static constexpr int kVectors = Rows * Width;
  int64_t row, column, count;

  // The stretch in one patch. Vectors are numbered row by row.
  struct Placed {
    float* start;
    int64_t row_stride, count;

    float* row_of(int v) const { return start + v / Width * row_stride; }
    Floats repeat(int v) const { return *row_of(v); }
    Floats load(int v) const {
      return Width == 1 ? load_part(row_of(v), count)
                        : Floats::load_unaligned(row_of(v) + v % Width * kLanes);
    }
    void store(Floats values, int v) const {
      Width == 1 ? store_part(row_of(v), values, count)
                 : values.store_unaligned(row_of(v) + v % Width * kLanes);
    }
  };

  Placed in(const Patch& patch) const {
    return {reinterpret_cast<float*>(patch.data) + row * patch.strides.row +
                column * patch.strides.column,
            patch.strides.row, count};
  }
  static bool is_one_number(const Patch& patch) {
    return patch.strides.column == 0 && (Rows == 1 || patch.strides.row == 0);
  }
};

// GCC keeps the values in registers only if no loop indexes them and no lambda can reach them.
template <int Vectors>
struct Accumulator {
  Floats values[Vectors];

  template <int V = 0, typename Function>
  [[gnu::always_inline]] void update(Function function) {
    values[V] = function(values[V], V);
    if constexpr (V + 1 < Vectors) update<V + 1>(function);
  }

  template <ScalarOp Op>
  [[gnu::always_inline]] void apply() {
    update([](Floats a, int) { return on_vectors<Op>(a, a); });
  }

  template <typename Function>
  [[gnu::always_inline]] void with(auto at, const Patch& patch, Function function) {
    const auto from = at.in(patch);
    if (patch.strides.column != 0) {
      return update([=](Floats a, int v) { return function(a, from.load(v)); });
    }
    update([=](Floats a, int v) { return function(a, from.repeat(v)); });
  }

  [[gnu::always_inline]] void store(auto at, const Patch& patch) {
    update([to = at.in(patch)](Floats a, int v) { return to.store(a, v), a; });
  }

  template <ScalarOp Op>
  [[gnu::always_inline]] void limit(auto at, const Patch& patch) {
    if (!at.is_one_number(patch) || __builtin_isnan(*at.in(patch).start)) {
      return with(at, patch, [](Floats a, Floats b) { return on_vectors<Op>(a, b); });
    }
    update([b = Floats(*at.in(patch).start)](Floats a, int) {
      return Op == ScalarOp::Min ? at_most(a, b) : at_least(a, b);
    });
  }

  [[gnu::always_inline]] void divide_by(auto at, const Patch& patch) {
#ifdef __AVX512F__
    // Wide division is slow. A product with the inverse, corrected once by its exact remainder,
    // rounds the same. The correction would spoil only zeros and infinities.
    if (const float divisor = *at.in(patch).start;
        Vectors >= 4 && at.is_one_number(patch) && divisor > 0x1p-40F && divisor < 0x1p40F) {
      return update([divisor, inverse = Floats(1 / divisor)](Floats a, int) {
        const Floats rough = a * inverse;
        const Floats exact = xsimd::fma(xsimd::fnma(rough, Floats(divisor), a), inverse, rough);
        return xsimd::select(xsimd::abs(exact) > 0.0F, exact, rough);
      });
    }
#endif
    with(at, patch, [](Floats a, Floats b) { return a / b; });
  }

  [[gnu::always_inline]] void select(auto at, const Patch& then, const Patch& otherwise) {
    const auto reader = [at](const Patch& patch) {
      return [from = at.in(patch), varies = patch.strides.column != 0](int v) {
        return varies ? from.load(v) : from.repeat(v);
      };
    };
    update([a = reader(then), b = reader(otherwise)](Floats flag, int v) {
      return xsimd::select(flag > 0.0F, a(v), b(v));
    });
  }
};

inline Floats flags(Floats::batch_bool_type holds) {
  return xsimd::select(holds, Floats(1.0F), Floats(0.0F));
}

// The first link is a load.
template <typename At>
[[gnu::always_inline]] inline void follow(const Link* link, const Patch* patches, At at) {
  using F = Floats;
  Accumulator<At::kVectors> held{};
  held.with(at, patches[link->patch], [](F, F b) { return b; });
  while ((++link)->op != Link::Op::End) {
    const Patch& patch = patches[link->patch];
    switch (link->op) {
      using enum Link::Op;
      case End:
      case Load: held.with(at, patch, [](F, F b) { return b; }); break;
      case Store: held.store(at, patch); break;
      case Add: held.with(at, patch, [](F a, F b) { return a + b; }); break;
      case Mul: held.with(at, patch, [](F a, F b) { return a * b; }); break;
      case Sub: held.with(at, patch, [](F a, F b) { return a - b; }); break;
      case SubFrom: held.with(at, patch, [](F a, F b) { return b - a; }); break;
      case Div: held.divide_by(at, patch); break;
      case DivInto: held.with(at, patch, [](F a, F b) { return b / a; }); break;
      case Min: held.template limit<ScalarOp::Min>(at, patch); break;
      case Max: held.template limit<ScalarOp::Max>(at, patch); break;
      case Equal: held.with(at, patch, [](F a, F b) { return flags(a == b); }); break;
      case Less: held.with(at, patch, [](F a, F b) { return flags(a < b); }); break;
      case Greater: held.with(at, patch, [](F a, F b) { return flags(b < a); }); break;
      case AtMost: held.with(at, patch, [](F a, F b) { return flags(a <= b); }); break;
      case AtLeast: held.with(at, patch, [](F a, F b) { return flags(b <= a); }); break;
      case Select: held.select(at, patch, patches[link->otherwise]); break;
      case Square: held.update([](F a, int) { return a * a; }); break;
      case Neg: held.template apply<ScalarOp::Neg>(); break;
      case Abs: held.template apply<ScalarOp::Abs>(); break;
      case Floor: held.template apply<ScalarOp::Floor>(); break;
      case Round: held.template apply<ScalarOp::Round>(); break;
      case Sqrt: held.template apply<ScalarOp::Sqrt>(); break;
      case Exp: held.template apply<ScalarOp::Exp>(); break;
      case Erf: held.template apply<ScalarOp::Erf>(); break;
      case Tanh: held.template apply<ScalarOp::Tanh>(); break;
    }
  }
}

constexpr int kPipelineVectors = 8;

// The part from this row and column on. Narrow columns take several rows at a time.
template <int Rows, int Width>
[[gnu::flatten, gnu::noinline]] void run_rectangle(const Link* links, const Patch* patches,
                                                   int64_t row, int64_t rows, int64_t first,
                                                   int64_t end) {
  for (; row + Rows <= rows; row += Rows) {
    for (int64_t column = first; column < end; column += Width * kLanes) {
      const int64_t count = end - column < kLanes ? end - column : kLanes;
      follow(links, patches, Stretch<Rows, Width>{row, column, count});
    }
  }
  if constexpr (Rows > 1) {
    if (row < rows) run_rectangle<1, Width>(links, patches, row, rows, first, end);
  }
}

// Over as many whole stretches of columns as there are from `first` on, and then over the rest.
template <int Width = kPipelineVectors>
void run_columns(const Link* links, const Patch* patches, int64_t rows, int64_t first,
                 int64_t columns) {
  constexpr int kRows = kPipelineVectors / Width;
  const int64_t end = Width == 1 ? columns : columns - (columns - first) % (Width * kLanes);
  if (first < end) {
    run_rectangle<kRows, Width>(links, patches, 0, rows, first, end);
  }
  if constexpr (Width > 1) {
    if (end < columns) run_columns<Width / 2>(links, patches, rows, end, columns);
  }
}

inline void run_pipeline(const Link* links, const Patch* patches, int64_t rows, int64_t columns) {
  if (rows == 1 && columns < 2 * kLanes)
    return run_rectangle<1, 1>(links, patches, 0, 1, 0, columns);
  run_columns(links, patches, rows, 0, columns);
}

}  // namespace
}  // namespace strobe::cpu
