#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/half.h"

namespace strobe {

// Integers of under 8 bits have a byte each, except in an ir::Unpack. Floats of 4 bits exist only
// there. FP4 and NF4 are those of bitsandbytes.
// clang-format off
enum class DType : uint8_t {
  Bool, U2, I4, U4, I8, U8, I16, U16, I32, U32, I64, U64,
  F4E2M1, FP4, NF4, F8E4M3, F8E5M2, F16, BF16, F32, F64
};
// clang-format on

// The type's short name; fmt prints it through this function.
std::string_view format_as(DType type);
int64_t byte_size(DType type);
int bit_width(DType type);
bool is_float(DType type);
inline bool is_float8(DType type) { return type == DType::F8E4M3 || type == DType::F8E5M2; }
inline bool is_float4(DType type) { return type >= DType::F4E2M1 && type <= DType::NF4; }
// What each of the 16 codes of such a type stands for.
std::span<const float> levels_of(DType float4);
// Whether the first of a byte's two codes is in its high bits.
inline bool starts_high(DType type) { return type == DType::FP4 || type == DType::NF4; }

// The type that kernels compute in: one of Bool, I32, I64, U64, F32 and F64.
DType arithmetic_type(DType type);

// From ONNX's TensorProto.DataType; empty for the types that Strobe lacks.
std::optional<DType> dtype_from_onnx(int64_t code);
int64_t onnx_code(DType type);

// Calls `function` with a zero of the C++ type that stores `type`.
template <typename Function>
decltype(auto) with_type(DType type, Function function) {
  switch (type) {
    case DType::Bool: return function(bool{});
    case DType::I4:
    case DType::I8: return function(int8_t{});
    case DType::U2:
    case DType::U4:
    case DType::F4E2M1:
    case DType::FP4:
    case DType::NF4:
    case DType::U8: return function(uint8_t{});
    case DType::I16: return function(int16_t{});
    case DType::U16: return function(uint16_t{});
    case DType::I32: return function(int32_t{});
    case DType::U32: return function(uint32_t{});
    case DType::I64: return function(int64_t{});
    case DType::U64: return function(uint64_t{});
    case DType::F8E4M3: return function(Float8E4M3{});
    case DType::F8E5M2: return function(Float8E5M2{});
    case DType::F16: return function(Half{});
    case DType::BF16: return function(BFloat16{});
    case DType::F32: return function(float{});
    case DType::F64: break;
  }
  return function(double{});
}

// One element. Float types use `real` and all others `integer`.
struct Scalar {
  double real = 0;
  int64_t integer = 0;
};

Scalar read_scalar(DType type, const std::byte* data, int64_t index = 0);
void write_scalar(DType type, Scalar value, std::byte* data);

// The ends of the range that the type has in memory; infinities for floats.
Scalar lowest(DType type);
Scalar highest(DType type);

}  // namespace strobe
