#include "ort/provider/compute.h"

#include <bit>

#include "base/sanitizers.h"
#include "base/text.h"
#include "ort/gpu/pinned_io.h"
#include "ort/provider/tensor_data.h"

namespace strobe::ort {
namespace {

// On the session's intra-op pool. No exception may reach the pool's threads.
void parallel_for(const OrtKernelContext* context, int64_t count,
                  const std::function<void(int64_t)>& task) {
  struct Job {
    GuardedTasks tasks;
    char ended = 0;  // Only its address is used.
  } job{GuardedTasks(task)};
  const auto run = [](void* data, size_t index) noexcept {
    Job& shared = *static_cast<Job*>(data);
    happens_after(&shared);
    shared.tasks.run(static_cast<int64_t>(index));
    happens_before(&shared.ended);
  };
  happens_before(&job);
  Ort::ThrowOnError(Ort::GetApi().KernelContext_ParallelFor(context, run, count, 0, &job));
  happens_after(&job.ended);
  job.tasks.rethrow();
}

// ORT allocates some outputs by the shapes that the model declares, and fails if they do not hold.
OrtValue* allocate_output(const Ort::KernelContext& kernel, size_t index,
                          const std::vector<int64_t>& shape) {
  try {
    return kernel.GetOutput(index, shape);
  } catch (const Ort::Exception& error) {
    const std::string reason = lower_case(error.what());
    require<OutOfMemory>(reason.find("failed to allocate") == std::string::npos,
                         "out of memory for an output; use smaller inputs. ORT says: {}",
                         error.what());
    if (reason.find("shape") == std::string::npos) throw;
    fail(
        "an output has the shape [{}], but is bound or declared with another; if the model "
        "declares a stale one, ORT's optimiser may remove it: give strobe.session sess_options "
        "with the level ORT_ENABLE_BASIC, or a command --optimise. ORT says: {}",
        join(shape), error.what());
  }
}

// There is none in a session that leaves its streams to other providers and has no such provider.
void* stream_of(const Ort::KernelContext& kernel, const runtime::Options& options) {
  void* given = kernel.GetGPUComputeStream();
  return given != nullptr ? given : std::bit_cast<void*>(options.user_compute_stream);
}

}  // namespace

NodeCompute::NodeCompute(std::shared_ptr<runtime::Stage> stage, FusedInputs inputs,
                         std::shared_ptr<SessionState> state)
    : OrtNodeComputeInfo{},
      stage_(std::move(stage)),
      inputs_(std::move(inputs)),
      state_(std::move(state)) {
  ort_version_supported = ORT_API_VERSION;
  // ORT calls it once it has compiled all graphs and dropped its weights, and nothing later.
  CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) noexcept {
    *state = nullptr;
    return guarded([&] { static_cast<const NodeCompute*>(self)->state_->warm_up(); });
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) noexcept {
    happens_after(self);  // With parallel execution, this may be a thread of ORT's pool.
    return guarded([&] { static_cast<const NodeCompute*>(self)->compute(context); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) noexcept {};
  happens_before(static_cast<OrtNodeComputeInfo*>(this));
}

void NodeCompute::compute(OrtKernelContext* context) const {
  require(
      !inputs_.is_incomplete,
      "with this ONNX Runtime, the session that compiles a model with an If cannot also run it; "
      "load the compiled model, or upgrade ONNX Runtime");
  const Ort::KernelContext kernel(context);
  const runtime::Queue queue{stream_of(kernel, stage_->session().options()),
                             [context](int64_t tasks, const std::function<void(int64_t)>& task) {
                               parallel_for(context, tasks, task);
                             },
                             state_->deadline()};
  queue.deadline.check();
  PinnedIo pinned(state_->gpu(), stage_->session().backend(), queue);
  const size_t count = inputs_.of_model.size();
  runtime::Arguments arguments;
  arguments.input_shapes.reserve(count);
  arguments.inputs.reserve(count);
  for (const size_t position : inputs_.of_model) {
    const Ort::ConstValue input = kernel.GetInput(position);
    ONNXTensorElementDataType type{};
    const int64_t* dims = nullptr;
    size_t rank = 0;
    Ort::ThrowOnError(
        Ort::GetApi().GetTensorElementTypeAndShapeDataReference(input, &type, &dims, &rank));
    if (const auto& initializer = inputs_.defaults[arguments.inputs.size()]) {
      arguments.are_defaults.resize(count);
      arguments.are_defaults[arguments.inputs.size()] = initializer->is(input, {dims, rank});
    }
    arguments.input_shapes.emplace_back(dims, rank);
    arguments.inputs.push_back(pinned.input(input));
  }
  arguments.allocate_output = [&](size_t index, const std::vector<int64_t>& shape) {
    return pinned.output(allocate_output(kernel, index, shape));
  };
  const RunScopes::Stray stray(*state_->runs());
  for (const auto& [position, initializer] : inputs_.kept) {
    initializer->fill_once(kernel.GetInput(position), stage_->session().backend(), queue);
  }
  stage_->run(arguments, queue);
  pinned.download_outputs();
}

}  // namespace strobe::ort
