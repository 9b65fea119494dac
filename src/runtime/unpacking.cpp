#include "runtime/unpacking.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace strobe::runtime {
namespace {

// In doubles, which cannot overflow, and are exact at any size that fits in memory.
bool stays_within(const Unpacking::Copy& copy, const Unpacking::Side& side, int64_t elements) {
  auto first = static_cast<double>(side.offset);
  double last = first;
  for (size_t axis = 0; axis < copy.extents.size(); ++axis) {
    const double reach =
        (static_cast<double>(copy.extents[axis]) - 1) * static_cast<double>(side.strides[axis]);
    (reach < 0 ? first : last) += reach;
  }
  return first >= 0 && last < static_cast<double>(elements);
}

template <int64_t kBytes>
void copy_elements(const Unpacking::Copy& copy, const std::byte* packed, std::byte* plain) {
  // The inner loop writes along the plain form.
  const bool swaps = std::abs(copy.plain.strides[1]) < std::abs(copy.plain.strides[2]);
  const size_t middle = swaps ? 2 : 1;
  const size_t inner = swaps ? 1 : 2;
  const int64_t count = copy.extents[inner];
  const int64_t from_step = copy.packed.strides[inner] * kBytes;
  const int64_t to_step = copy.plain.strides[inner] * kBytes;
  for (int64_t i = 0; i < copy.extents[0]; ++i) {
    for (int64_t j = 0; j < copy.extents[middle]; ++j) {
      const auto start = [&](const Unpacking::Side& side) {
        return (side.offset + i * side.strides[0] + j * side.strides[middle]) * kBytes;
      };
      const std::byte* from = packed + start(copy.packed);
      std::byte* to = plain + start(copy.plain);
      for (int64_t k = 0; k < count; ++k)
        std::memcpy(to + k * to_step, from + k * from_step, kBytes);
    }
  }
}

}  // namespace

bool Unpacking::fits(int64_t packed_bytes, int64_t plain_bytes) const {
  if (element_bytes > 8 || !std::has_single_bit(static_cast<uint64_t>(element_bytes)) ||
      element_bytes < 0)
    return false;
  const int64_t longest = std::max(packed_bytes, plain_bytes);
  const auto is_short = [&](int64_t stride) { return stride >= -longest && stride <= longest; };
  double written = 0;
  for (const Copy& copy : copies) {
    if (std::ranges::min(copy.extents) < 1 || !std::ranges::all_of(copy.packed.strides, is_short) ||
        !std::ranges::all_of(copy.plain.strides, is_short) ||
        !stays_within(copy, copy.packed, packed_bytes / element_bytes) ||
        !stays_within(copy, copy.plain, plain_bytes / element_bytes))
      return false;
    auto bytes = static_cast<double>(element_bytes);
    for (const int64_t extent : copy.extents) bytes *= static_cast<double>(extent);
    written += bytes;
  }
  return written <= static_cast<double>(plain_bytes);
}

void Unpacking::apply(const std::byte* packed, std::span<std::byte> plain) const {
  constexpr std::array kCopies{copy_elements<1>, copy_elements<2>, copy_elements<4>,
                               copy_elements<8>};
  for (const Copy& copy : copies)
    kCopies[std::countr_zero(static_cast<uint64_t>(element_bytes))](copy, packed, plain.data());
  if (inverts_top_bits) invert_top_bits(plain);
}

void invert_top_bits(std::span<std::byte> bytes) {
  for (std::byte& each : bytes) each ^= std::byte{0x80};
}

}  // namespace strobe::runtime
