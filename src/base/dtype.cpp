#include "base/dtype.h"

#include <array>
#include <cstring>
#include <limits>
#include <type_traits>

namespace strobe {
namespace {

struct TypeFacts {
  std::string_view name;
  int64_t onnx_code;
  DType arithmetic;
};

// In the order of DType.
constexpr std::array<TypeFacts, 21> kTypes{{
    {"bool", 9, DType::Bool},   {"u2", 0, DType::I32},      {"i4", 22, DType::I32},
    {"u4", 21, DType::I32},     {"i8", 3, DType::I32},      {"u8", 2, DType::I32},
    {"i16", 5, DType::I32},     {"u16", 4, DType::I32},     {"i32", 6, DType::I32},
    {"u32", 12, DType::I64},    {"i64", 7, DType::I64},     {"u64", 13, DType::U64},
    {"f4e2m1", 23, DType::F32}, {"fp4", 0, DType::F32},     {"nf4", 0, DType::F32},
    {"f8e4m3", 17, DType::F32}, {"f8e5m2", 19, DType::F32}, {"f16", 10, DType::F32},
    {"bf16", 16, DType::F32},   {"f32", 1, DType::F32},     {"f64", 11, DType::F64},
}};

Scalar end_of_range(DType type, bool upper) {
  return with_type(type, [&]<typename T>(T) -> Scalar {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      return {.integer = static_cast<int64_t>(upper ? Limits::max() : Limits::min())};
    } else {
      return {.real = (upper ? 1 : -1) * std::numeric_limits<double>::infinity()};
    }
  });
}

}  // namespace

std::string_view format_as(DType type) { return kTypes[static_cast<size_t>(type)].name; }

int64_t onnx_code(DType type) { return kTypes[static_cast<size_t>(type)].onnx_code; }

int64_t byte_size(DType type) {
  return with_type(type, [](auto zero) { return static_cast<int64_t>(sizeof(zero)); });
}

int bit_width(DType type) {
  if (type == DType::I4 || type == DType::U4 || is_float4(type)) return 4;
  return type == DType::U2 ? 2 : 8 * static_cast<int>(byte_size(type));
}

bool is_float(DType type) { return type >= DType::F4E2M1; }

std::span<const float> levels_of(DType float4) {
  // clang-format off
  static constexpr std::array<float, 16> kE2M1{
      0.0F, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
  static constexpr std::array<float, 16> kFp4{
      0.0F, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F,
      -0.0F, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F};
  // Quantiles of a normal distribution.
  static constexpr std::array<float, 16> kNf4{
      -1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
      0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1};
  // clang-format on
  return float4 == DType::F4E2M1 ? kE2M1 : float4 == DType::FP4 ? kFp4 : kNf4;
}

DType arithmetic_type(DType type) { return kTypes[static_cast<size_t>(type)].arithmetic; }

std::optional<DType> dtype_from_onnx(int64_t code) {
  for (size_t i = 0; i < kTypes.size(); ++i) {
    if (code > 0 && kTypes[i].onnx_code == code) return static_cast<DType>(i);
  }
  return std::nullopt;
}

Scalar read_scalar(DType type, const std::byte* data, int64_t index) {
  if (type == DType::Bool) return {.integer = data[index] != std::byte{0} ? 1 : 0};
  return with_type(type, [&]<typename T>(T element) -> Scalar {
    std::memcpy(&element, data + index * sizeof(T), sizeof(T));
    if constexpr (std::is_integral_v<T>) {
      return {.integer = static_cast<int64_t>(element)};
    } else if constexpr (std::is_floating_point_v<T>) {
      return {.real = element};
    } else {
      return {.real = element.to_float()};
    }
  });
}

void write_scalar(DType type, Scalar value, std::byte* data) {
  with_type(type, [&]<typename T>(T element) {
    if constexpr (std::is_integral_v<T>) {
      element = static_cast<T>(value.integer);
    } else if constexpr (std::is_floating_point_v<T>) {
      element = static_cast<T>(value.real);
    } else {
      element = T::from(static_cast<float>(value.real));
    }
    std::memcpy(data, &element, sizeof(T));
  });
}

Scalar lowest(DType type) { return end_of_range(type, false); }
Scalar highest(DType type) { return end_of_range(type, true); }

}  // namespace strobe
