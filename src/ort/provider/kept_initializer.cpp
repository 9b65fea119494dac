#include "ort/provider/kept_initializer.h"

#include "base/text.h"
#include "ort/provider/tensor_data.h"

namespace strobe::ort {

KeptInitializer::KeptInitializer(std::string name, Ort::ConstValue declared, Block bytes)
    : name_(std::move(name)),
      shape_(declared.GetTensorTypeAndShapeInfo().GetShape()),
      type_(declared.GetTensorTypeAndShapeInfo().GetElementType()),
      bytes_(std::move(bytes)) {}

void KeptInitializer::fill_once(Ort::ConstValue given, runtime::Backend& backend,
                                const runtime::Queue& queue) {
  if (is_filled_) return;
  const std::scoped_lock lock(mutex_);
  if (is_filled_) return;
  const Ort::TensorTypeAndShapeInfo info = given.GetTensorTypeAndShapeInfo();
  require(info.GetShape() == shape_ && info.GetElementType() == type_,
          "the initializer '{}' was replaced by one of another type or shape; give "
          "add_initializer the model's type and the shape [{}]",
          name_, join(shape_));
  if (const auto count = static_cast<int64_t>(given.GetTensorSizeInBytes()); count > 0) {
    backend.download(bytes_.get(), data_of(given), count, queue);
  }
  bytes_.reset();  // The weight may let them go once it is packed.
  is_filled_ = true;
}

}  // namespace strobe::ort
