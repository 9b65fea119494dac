#pragma once

#include "cpu/simd/functions.h"

// Scalar functions over blocks.
namespace strobe::cpu {
namespace {

template <typename T>
struct Cursor {
  explicit Cursor(Lanes lanes)
      : at(reinterpret_cast<const T*>(lanes.data)), step(lanes.uniform ? 0 : kBlock) {}
  const T* at;
  int64_t step;
};

template <ScalarOp Op, typename T>
void map_vectors(const Lanes* operands, std::byte* out, int64_t blocks) {
  Cursor<T> a(operands[0]);
  Cursor<T> b(operands[Op >= ScalarOp::Add ? 1 : 0]);
  for (auto* to = reinterpret_cast<T*>(out); blocks > 0; --blocks) {
    for (size_t i = 0; i < kBlock; i += Vector<T>::size) {
      on_vectors<Op>(Vector<T>::load_unaligned(a.at + i), Vector<T>::load_unaligned(b.at + i))
          .store_unaligned(to + i);
    }
    to += kBlock, a.at += a.step, b.at += b.step;
  }
}

template <auto Function, typename... In, size_t... Position>
void map_each(const Lanes* operands, std::byte* out, int64_t blocks,
              std::index_sequence<Position...>) {
  [&](Cursor<In>... in) {
    using Out = decltype(Function(*in.at...));
    for (auto* to = reinterpret_cast<Out*>(out); blocks > 0; --blocks) {
#pragma omp simd
      for (int64_t i = 0; i < kBlock; ++i) to[i] = Function(in.at[i]...);
      to += kBlock;
      ((in.at += in.step), ...);
    }
  }(Cursor<In>(operands[Position])...);
}

template <auto Function, typename... In>
void map_elements(const Lanes* operands, std::byte* out, int64_t blocks) {
  map_each<Function, In...>(operands, out, blocks, std::index_sequence_for<In...>());
}

template <ScalarOp Op, typename T>
auto on_element(T a) {
  return on_elements<Op>(a, a);
}

template <typename Bits>
Bits unchanged(Bits bits) {
  return bits;
}

template <typename T>
T choose(uint8_t condition, T then, T otherwise) {
  return condition != 0 ? then : otherwise;
}

// No processor divides vectors of integers, but doubles give the quotients of small ones exactly.
template <ScalarOp Op>
void divide_indices(const Lanes* operands, std::byte* out, int64_t blocks) {
  Cursor<int64_t> a(operands[0]);
  Cursor<int64_t> b(operands[1]);
  for (auto* to = reinterpret_cast<int64_t*>(out); blocks > 0; --blocks) {
    uint64_t bits = 0;
#pragma omp simd reduction(| : bits)
    for (int64_t i = 0; i < kBlock; ++i) {
      const auto divisor = static_cast<uint64_t>(b.at[i]);
      bits |= static_cast<uint64_t>(a.at[i]) | divisor | (divisor - 1);
    }
    if (bits >> 31 == 0) {
#pragma omp simd
      for (int64_t i = 0; i < kBlock; ++i) {
        const auto x = static_cast<int32_t>(a.at[i]);
        const auto y = static_cast<int32_t>(b.at[i]);
        const auto quotient = static_cast<int32_t>(static_cast<double>(x) / y);
        to[i] = Op == ScalarOp::Div ? quotient : x - quotient * y;
      }
    } else {
      for (int64_t i = 0; i < kBlock; ++i) to[i] = on_elements<Op>(a.at[i], b.at[i]);
    }
    to += kBlock, a.at += a.step, b.at += b.step;
  }
}

template <ScalarOp Op, typename T>
MapMicrokernel map_microkernel() {
  if constexpr (Op == ScalarOp::Cast ||
                (std::is_integral_v<T> ? needs_floats(Op) : needs_integers(Op))) {
    return nullptr;
  } else if constexpr (Op == ScalarOp::Reinterpret) {
    using Bits = std::conditional_t<sizeof(T) == sizeof(uint64_t), uint64_t, uint32_t>;
    return map_elements<unchanged<Bits>, Bits>;
  } else if constexpr (Op == ScalarOp::Select) {
    return map_elements<choose<T>, uint8_t, T, T>;
  } else if constexpr (std::is_floating_point_v<T> && has_vector_form(Op)) {
    return map_vectors<Op, T>;
  } else if constexpr (std::is_same_v<T, int64_t> && (Op == ScalarOp::Div || Op == ScalarOp::Rem)) {
    return divide_indices<Op>;
  } else if constexpr (Op < ScalarOp::Add) {
    return map_elements<on_element<Op, T>, T>;
  } else {
    return map_elements<on_elements<Op, T>, T, T>;
  }
}

template <typename Narrow, typename Wide>
MapMicrokernel storage_cast(bool widens) {
  return widens ? map_elements<convert<Wide, Narrow>, Narrow>
                : map_elements<convert<Narrow, Wide>, Wide>;
}

// Between two arithmetic types, or between a type and its arithmetic type. Pipelines cast halves.
inline MapMicrokernel find_cast(DType from, DType to) {
  const bool widens = arithmetic_type(from) != from;
  switch (widens ? from : to) {
    case DType::I8: return storage_cast<int8_t, int32_t>(widens);
    case DType::U8: return storage_cast<uint8_t, int32_t>(widens);
    case DType::I16: return storage_cast<int16_t, int32_t>(widens);
    case DType::U16: return storage_cast<uint16_t, int32_t>(widens);
    case DType::U32: return storage_cast<uint32_t, int64_t>(widens);
    case DType::F8E4M3: return storage_cast<Float8E4M3, float>(widens);
    case DType::F8E5M2: return storage_cast<Float8E5M2, float>(widens);
    default: break;
  }
  return with_arithmetic_type(from, [&]<typename From>(From*) {
    return with_arithmetic_type(to, []<typename To>(To*) -> MapMicrokernel {
      return map_elements<convert<To, Stored<From>>, Stored<From>>;
    });
  });
}

inline MapMicrokernel find_map(ScalarOp op, DType operand, DType result) {
  if (op == ScalarOp::Cast) return find_cast(operand, result);
  return with_arithmetic_type(operand, [&]<typename T>(T*) -> MapMicrokernel {
#define STROBE_CASE(name, operands, costly) \
  if (op == ScalarOp::name) return map_microkernel<ScalarOp::name, Stored<T>>();
    STROBE_SCALAR_OPS(STROBE_CASE)
#undef STROBE_CASE
    return nullptr;
  });
}

}  // namespace
}  // namespace strobe::cpu
