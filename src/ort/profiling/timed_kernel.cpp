#include "ort/profiling/timed_kernel.h"

#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "base/try_to.h"

namespace strobe::ort {
namespace {

// ORT takes such a kernel for a class of its own, so it cannot be wrapped. Its entry points are
// replaced instead, and what they need is looked up by its address.
struct Timed {
  OrtKernelImpl original;
  const SessionState* state;
  std::string name, op;
  std::vector<std::string> inputs;
};

struct Table {
  std::shared_mutex mutex;
  std::unordered_map<const OrtKernelImpl*, Timed> kernels;
};

Table& table() {
  static Table& all = *new Table;  // Never destroyed: sessions may outlive static objects.
  return all;
}

const Timed& find(const OrtKernelImpl* kernel) {
  const std::shared_lock lock(table().mutex);
  return table().kernels.find(kernel)->second;
}

std::vector<trace::NamedShape> shapes_of(const Timed& timed, OrtKernelContext* context) {
  std::vector<trace::NamedShape> shapes;
  for (size_t index = 0; index < timed.inputs.size(); ++index) {
    const Ort::ConstValue input = Ort::KernelContext(context).GetInput(index);
    if (input != nullptr && input.HasValue() && input.IsTensor())
      shapes.push_back({timed.inputs[index], input.GetTensorTypeAndShapeInfo().GetShape()});
  }
  return shapes;
}

OrtStatus* compute(OrtKernelImpl* kernel, OrtKernelContext* context) noexcept {
  const Timed& timed = find(kernel);
  RunScopes& runs = *timed.state->runs();
  if (!runs.is_watched()) return timed.original.Compute(kernel, context);
  const int64_t start = trace::now_ns();
  OrtStatus* status = timed.original.Compute(kernel, context);
  const trace::Interval time{start, trace::now_ns()};
  try_to([&] {
    runs.add(
        {.name = timed.name, .op = timed.op, .time = time, .inputs = shapes_of(timed, context)});
  });
  return status;
}

void release(OrtKernelImpl* kernel) noexcept {
  const auto original = find(kernel).original.Release;
  {
    const std::scoped_lock lock(table().mutex);
    table().kernels.erase(kernel);
  }
  original(kernel);
}

}  // namespace

void time_kernel(OrtKernelImpl& kernel, Ort::ConstKernelInfo info, const SessionState& state) {
  Timed timed{kernel, &state, "", info.GetOperatorType()};
  for (size_t index = 0; timed.op != "If" && index < info.GetInputCount(); ++index) {
    timed.inputs.push_back(info.GetInputName(index));
  }
  timed.name = state.outline().name_of_driven(info.GetNodeName(), info.GetOutputName(0));
  const std::scoped_lock lock(table().mutex);
  table().kernels[&kernel] = std::move(timed);
  kernel.Compute = compute;
  kernel.Release = release;
}

}  // namespace strobe::ort
