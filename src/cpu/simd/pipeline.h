#pragma once

#include "cpu/simd/functions.h"
#include "cpu/simd/stretch.h"

// Runs a pipeline's links on a few vectors at a time, which stay in registers from link to link.
namespace strobe::cpu {
namespace {

[[gnu::noinline]] inline float widen_one(const std::byte* from, DType type) {
  switch (type) {
    case DType::U8: return load_as_floats<DType::U8>(from, 1).get(0);
    case DType::I8: return load_as_floats<DType::I8>(from, 1).get(0);
    case DType::BF16: return load_as_floats<DType::BF16>(from, 1).get(0);
    default: return load_as_floats<DType::F16>(from, 1).get(0);
  }
}

template <int Vectors>
struct Accumulator : Held<Vectors> {
  using Held<Vectors>::update;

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

  template <DType Type, typename At>
  [[gnu::always_inline]] void load(At at, const Patch& patch) {
    update([from = at.template in<Type>(patch)](Floats, int v) { return from.load(v); });
  }

  template <int Rows, int Width>
  [[gnu::always_inline]] void widen(Stretch<Rows, Width> at, const Patch& patch, DType type) {
    if (patch.strides.column == 0) {
      const int64_t step = patch.strides.row * bytes_of(type);
      float firsts[Rows];
      for (int r = 0; r < Rows; ++r) firsts[r] = widen_one(patch.data + (at.row + r) * step, type);
      return update([&firsts](Floats, int v) { return Floats(firsts[v / Width]); });
    }
    switch (type) {
      case DType::U8: return load<DType::U8>(at, patch);
      case DType::I8: return load<DType::I8>(at, patch);
      case DType::BF16: return load<DType::BF16>(at, patch);
      default: return load<DType::F16>(at, patch);
    }
  }

  [[gnu::always_inline]] void narrow(auto at, const Patch& patch, DType type) {
    if (type == DType::BF16) return this->template store<DType::BF16>(at, patch);
    if (type == DType::F16) return this->template store<DType::F16>(at, patch);
    this->template store<DType::U8>(at, patch);
  }

  template <ScalarOp Op>
  [[gnu::always_inline]] void limit(auto at, const Patch& patch) {
    if (!at.is_one_number(patch) || __builtin_isnan(at.in(patch).first_of_row(0))) {
      return with(at, patch, [](Floats a, Floats b) { return on_vectors<Op>(a, b); });
    }
    update([b = Floats(at.in(patch).first_of_row(0))](Floats a, int) {
      return Op == ScalarOp::Min ? at_most(a, b) : at_least(a, b);
    });
  }

  [[gnu::always_inline]] void divide_by(Floats divisor, [[maybe_unused]] Floats inverse) {
#ifdef __AVX512F__
    if constexpr (Vectors >= 4) {
      return update([=](Floats a, int) {
        const Floats exact = finite_quotient(a, divisor, inverse);
        return xsimd::select(xsimd::abs(exact) > 0.0F, exact, a * inverse);
      });
    }
#endif
    update([=](Floats a, int) { return a / divisor; });
  }

  [[gnu::always_inline]] void divide_by_patch(auto at, const Patch& patch) {
    const float divisor = at.in(patch).first_of_row(0);
    if (at.is_one_number(patch) && divisor > kMinDivisor && divisor < kMaxDivisor)
      return divide_by(divisor, 1 / divisor);
    with(at, patch, [](Floats a, Floats b) { return a / b; });
  }

  // Rounding keeps order, so the clamp can come first, and leaves nothing infinite.
  [[gnu::always_inline]] void take_steps(const Link& link) {
    update([size = Floats(link.number), inverse = Floats(link.inverse),
            low = Floats(link.low * link.number),
            high = Floats(link.high * link.number)](Floats a, int) {
      return xsimd::nearbyint(finite_quotient(at_most(at_least(a, low), high), size, inverse));
    });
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

template <typename At>
[[gnu::always_inline]] inline void follow(const Link* link, const Patch* patches, At at) {
  using F = Floats;
  Accumulator<At::kVectors> held{};
  for (; link->op != Link::Op::End; ++link) {
    const Patch& patch = patches[link->patch];
    switch (link->op) {
      using enum Link::Op;
      case End:
      case Load: held.with(at, patch, [](F, F b) { return b; }); break;
      case Store: held.store(at, patch); break;
      case Widen: held.widen(at, patch, link->type); break;
      case Narrow: held.narrow(at, patch, link->type); break;
      case Add: held.with(at, patch, [](F a, F b) { return a + b; }); break;
      case Mul: held.with(at, patch, [](F a, F b) { return a * b; }); break;
      case Sub: held.with(at, patch, [](F a, F b) { return a - b; }); break;
      case SubFrom: held.with(at, patch, [](F a, F b) { return b - a; }); break;
      case Div: held.divide_by_patch(at, patch); break;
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
      case AddNumber: held.update([b = F(link->number)](F a, int) { return a + b; }); break;
      case MulNumber: held.update([b = F(link->number)](F a, int) { return a * b; }); break;
      case DivNumber: held.divide_by(link->number, link->inverse); break;
      case Clamp:
        held.update([low = F(link->low), high = F(link->high)](F a, int) {
          return at_most(at_least(a, low), high);
        });
        break;
      case Steps: held.take_steps(*link); break;
#ifdef __AVX512F__
      case RoughErf: held.update([](F a, int) { return rough_error_function(a); }); break;
      case RoughNarrow:
        held.update([to = at.template in<DType::BF16>(patch)](F a, int v) {
          return store_bfloat16(to.at(v), a, to.lanes(v)), a;
        });
        break;
#endif
      default: __builtin_unreachable();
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
      const int64_t left = end - column - (Width - 1) * kLanes;
      const int64_t count = left < kLanes ? left : kLanes;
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
  const int64_t over = (columns - first) % (Width * kLanes);
  const int64_t end =
      Width <= kMaxPartialWidth && over > (Width - 1) * kLanes ? columns : columns - over;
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
