#include "ort/provider/default_input.h"

#include <algorithm>
#include <cstring>

#include "ort/provider/tensor_data.h"

namespace strobe::ort {

DefaultInput::DefaultInput(Ort::ConstValue tensor, Block contents)
    : shape_(tensor.GetTensorTypeAndShapeInfo().GetShape()),
      bytes_(tensor.GetTensorSizeInBytes()),
      contents_(std::move(contents)) {}

// Any other address may be the caller's, whose contents may change between Runs.
bool DefaultInput::is(Ort::ConstValue given, std::span<const int64_t> shape) const {
  if (!std::ranges::equal(shape, shape_)) return false;
  const std::byte* data = data_of(given);
  if (data == contents_.get() || bytes_ == 0) return true;
  return bytes_ <= kMaxComparedBytes && std::memcmp(data, contents_.get(), bytes_) == 0;
}

}  // namespace strobe::ort
