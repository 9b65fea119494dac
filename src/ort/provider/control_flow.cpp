#include "ort/provider/control_flow.h"

#include <map>
#include <mutex>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "base/try_to.h"
#include "onnx/operator.h"
#include "ort/profiling/timed_kernel.h"
#include "ort/provider/tensor_data.h"
#include "runtime/stage.h"

namespace strobe::ort {
namespace {

// Stacks what the iterations of a Loop gave.
class Stacker : public OrtLoopKernelHelper {
 public:
  Stacker(const ControlFlow& device, std::string node)
      : OrtLoopKernelHelper{}, device_(device), node_(std::move(node)) {
    ort_version_supported = ORT_API_VERSION;
    Release = [](OrtLoopKernelHelper* self) noexcept { delete static_cast<Stacker*>(self); };
    ConcatOutput = [](OrtLoopKernelHelper* self, void* stream, const OrtValue* const* parts,
                      size_t count, void* output, size_t) noexcept {
      return guarded([&] { static_cast<Stacker*>(self)->stack({parts, count}, output, stream); });
    };
  }

 private:
  static std::vector<int64_t> shape_of(const OrtValue* tensor) {
    return Ort::ConstValue(tensor).GetTensorTypeAndShapeInfo().GetShape();
  }

  // ORT sizes the output by the first iteration, and does not check the others.
  void stack(std::span<const OrtValue* const> parts, void* output, void* stream) const {
    if (parts.empty()) return;
    const std::vector<int64_t> first = shape_of(parts[0]);
    const auto bytes = static_cast<int64_t>(Ort::ConstValue(parts[0]).GetTensorSizeInBytes());
    std::byte* to = bytes == 0 ? nullptr : checked_address(output);
    for (int64_t i = 0; i < std::ssize(parts); ++i) {
      if (const std::vector<int64_t> shape = shape_of(parts[i]); shape != first) {
        fail(
            "node '{}' (Loop): a scan output has the shape [{}] in iteration 0 but [{}] in "
            "iteration {}",
            node_, join(first), join(shape), i);
      }
      if (bytes > 0) device_.copy(to + i * bytes, data_of(parts[i]), bytes, stream);
    }
  }

  const ControlFlow& device_;
  std::string node_;
};

// Moves the scanned axis of a Scan's tensors, by a partition of one Transpose for each type and
// order that it meets.
class Transposer : public OrtScanKernelHelper {
 public:
  Transposer(const ControlFlow& device, std::string node)
      : OrtScanKernelHelper{}, device_(device), node_(std::move(node)) {
    ort_version_supported = ORT_API_VERSION;
    Release = [](OrtScanKernelHelper* self) noexcept { delete static_cast<Transposer*>(self); };
    Transpose = [](OrtScanKernelHelper* self, const size_t* order, size_t rank,
                   const OrtValue* input, OrtSyncStream* stream, OrtValue* output) noexcept {
      return guarded([&] {
        static_cast<Transposer*>(self)->transpose({order, order + rank}, input, output, stream);
      });
    };
  }

 private:
  using Order = std::vector<int64_t>;

  runtime::Stage& stage_for(const Order& order, std::optional<DType> type) {
    const std::scoped_lock lock(mutex_);
    std::unique_ptr<runtime::Stage>& stage = stages_[{order, type}];
    if (stage) return *stage;
    const onnx::Node node{.name = node_,
                          .op = "Transpose",
                          .version = onnx::kNewestOpset,
                          .inputs = {0},
                          .outputs = {1},
                          .attributes = {{"perm", order}}};
    stage = std::make_unique<runtime::Stage>(
        device_.state->session(), onnx::Model{{{"x", type}, {"y", type}}, {node}, {0}, {1}});
    return *stage;
  }

  void transpose(const Order& order, const OrtValue* input, OrtValue* output,
                 OrtSyncStream* stream) {
    const Ort::TensorTypeAndShapeInfo info = Ort::ConstValue(input).GetTensorTypeAndShapeInfo();
    const std::vector<int64_t> shape = info.GetShape();
    const runtime::Arguments arguments{
        {shape}, {data_of(input)}, [&](size_t, const std::vector<int64_t>&) {
          return data_of(output);
        }};
    void* handle = stream != nullptr ? Ort::GetApi().SyncStream_GetHandle(stream) : nullptr;
    stage_for(order, dtype_from_onnx(info.GetElementType())).run(arguments, {handle});
  }

  const ControlFlow& device_;
  std::string node_;
  std::mutex mutex_;
  std::map<std::pair<Order, std::optional<DType>>, std::unique_ptr<runtime::Stage>> stages_;
};

// Without it the node only lacks a row.
void try_to_time(void* device, const OrtKernelInfo* info, OrtKernelImpl& kernel) {
  try_to([&] {
    time_kernel(kernel, Ort::ConstKernelInfo(info), *static_cast<ControlFlow*>(device)->state);
  });
}

// ORT owns the helper once the kernel exists.
template <typename Helper, auto Create>
OrtStatus* make_kernel(void* device, const OrtKernelInfo* info, OrtKernelImpl** kernel) noexcept {
  return guarded([&] {
    auto helper = std::make_unique<Helper>(*static_cast<ControlFlow*>(device),
                                           Ort::ConstKernelInfo(info).GetNodeName());
    Ort::ThrowOnError((Ort::GetEpApi().*Create)(info, helper.get(), kernel));
    std::ignore = helper.release();
    try_to_time(device, info, **kernel);
  });
}

OrtStatus* make_if(void* device, const OrtKernelInfo* info, OrtKernelImpl** kernel) noexcept {
  return guarded([&] {
    Ort::ThrowOnError(Ort::GetEpApi().CreateIfKernel(info, kernel));
    try_to_time(device, info, **kernel);
  });
}

}  // namespace

void add_control_flow_kernels(Ort::KernelRegistry& registry, const char* provider,
                              ControlFlow& device) {
  // ORT reads the condition and the number of iterations on the host.
  const auto add = [&](const char* op, int host_inputs, OrtKernelCreateFunc make) {
    Ort::KernelDefBuilder builder;
    builder.SetOperatorType(op)
        .SetDomain("")
        .SetSinceVersion(1, onnx::kNewestOpset)
        .SetExecutionProvider(provider);
    for (int input = 0; input < host_inputs; ++input)
      builder.SetInputMemType(input, OrtMemTypeCPUInput);
    Ort::ThrowOnError(registry.AddKernel(builder.Build(), make, &device));
  };
  add("If", 1, make_if);
  add("Loop", 2, make_kernel<Stacker, &OrtEpApi::CreateLoopKernel>);
  add("Scan", 0, make_kernel<Transposer, &OrtEpApi::CreateScanKernel>);
}

}  // namespace strobe::ort
