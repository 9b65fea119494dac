#pragma once

#include <span>
#include <vector>

#include "base/block.h"
#include "ort/api.h"

namespace strobe::ort {

// An initializer that is also an input of the model, on the host. ORT passes it to a partition in
// every Run that does not feed it, and does not say which Runs those are.
class DefaultInput {
 public:
  // ORT passes a copy of a small initializer, which is known by its contents. To compare a larger
  // one in each Run would cost as much as to pack it.
  static constexpr size_t kMaxComparedBytes = 16 << 10;

  // `contents` shares the tensor's memory, so that no other tensor can come to have its address.
  DefaultInput(Ort::ConstValue tensor, Block contents);

  // Whether `given` is the initializer, or is small and equals it.
  bool is(Ort::ConstValue given, std::span<const int64_t> shape) const;

 private:
  std::vector<int64_t> shape_;
  size_t bytes_;
  Block contents_;
};

}  // namespace strobe::ort
