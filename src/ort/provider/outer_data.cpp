#include "ort/provider/outer_data.h"

#include "base/error.h"
#include "base/pages.h"
#include "base/path.h"

namespace strobe::ort {
namespace {

// Keeps a mapping until ORT frees the one tensor that lies in it.
class MappingOwner : public OrtAllocator {
 public:
  explicit MappingOwner(Block mapping) : OrtAllocator{}, mapping_(std::move(mapping)) {
    version = ORT_API_VERSION;
    Free = [](OrtAllocator* self, void*) noexcept { delete static_cast<MappingOwner*>(self); };
    Info = [](const OrtAllocator* self) noexcept -> const OrtMemoryInfo* {
      return static_cast<const MappingOwner*>(self)->info_;
    };
  }

 private:
  Block mapping_;
  Ort::MemoryInfo info_ = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
};

}  // namespace

Ort::Value map_external_data(Ort::ConstValueInfo initializer, Ort::ConstGraph graph) {
  Ort::ExternalInitializerInfo external{nullptr};
  Ort::ThrowOnError(initializer.GetExternalInitializerInfo(external));
  if (external == nullptr) return Ort::Value(nullptr);
  // ORT checked at loading that it is within the model's folder.
  const std::filesystem::path file =
      std::filesystem::path(graph.GetModelPath()).parent_path() / external.GetFilePath();
  const int64_t offset = external.GetFileOffset();
  const auto bytes = static_cast<int64_t>(external.GetByteSize());
  require(offset >= 0 && bytes <= static_cast<int64_t>(file_size(file)) - offset,
          "{} is too short for '{}'; export or download it again", text_of(file),
          initializer.GetName());
  const Block mapping = map_file(file, offset + bytes);
  const Ort::ConstTensorTypeAndShapeInfo info = initializer.TypeInfo().GetTensorTypeAndShapeInfo();
  const std::vector<int64_t> shape = info.GetShape();
  auto owner = std::make_unique<MappingOwner>(mapping);
  Ort::Value tensor = Ort::Value::CreateTensor(owner.get(), mapping.get() + offset, bytes,
                                               shape.data(), shape.size(), info.GetElementType());
  std::ignore = owner.release();
  return tensor;
}

}  // namespace strobe::ort
