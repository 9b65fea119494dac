#pragma once

#include <atomic>
#include <mutex>

#include "ort/api.h"
#include "runtime/backend.h"

namespace strobe::ort {

// A weight that ORT keeps, and passes to a partition as an input. `SessionOptions.add_initializer`
// replaces one only after Compile, so its contents are taken from the first Run to bring it.
// Safe to use from any thread.
class KeptInitializer {
 public:
  // `declared` is the tensor that the model has for it, and `bytes` the weight's, yet to be filled.
  KeptInitializer(std::string name, Ort::ConstValue declared, Block bytes);

  void fill_once(Ort::ConstValue given, runtime::Backend& backend, const runtime::Queue& queue);

 private:
  std::string name_;
  std::vector<int64_t> shape_;
  ONNXTensorElementDataType type_;
  std::mutex mutex_;
  Block bytes_;
  std::atomic<bool> is_filled_ = false;
};

}  // namespace strobe::ort
