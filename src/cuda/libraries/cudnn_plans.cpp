#include "cuda/libraries/cudnn_plans.h"

#include <algorithm>

#include "cuda/api/cudnn.h"

namespace strobe::cuda {
namespace {

// Engines without tensor cores come late in the list, so it must be long.
constexpr int64_t kMaxEngines = 64;
constexpr int64_t kMaxWorkspaceBytes = 256 << 20;
constexpr size_t kMaxPlans = 4096;
// Beyond this, those that no frame or plan uses are destroyed: their streams may be gone.
constexpr size_t kMaxHandles = 32;

int64_t index_of(const Descriptor& engine) {
  return engine.values<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1).at(0);
}

bool is_acceptable(const Descriptor& engine, const EngineLeave& leave) {
  if (std::ranges::count(leave.denied, index_of(engine)) != 0) return false;
  for (const auto note : engine.values<cudnnBackendNumericalNote_t>(
           CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
           CUDNN_NUMERICAL_NOTE_TYPE_COUNT)) {
    const bool transforms = note == CUDNN_NUMERICAL_NOTE_FFT ||
                            note == CUDNN_NUMERICAL_NOTE_WINOGRAD ||
                            note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4 ||
                            note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6 ||
                            note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13;
    if ((transforms && !leave.transforms) || note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
        note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
        note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
        (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !leave.tensor_cores)) {
      return false;
    }
  }
  if (leave.compiles) return true;
  // Such an engine takes up to seconds to plan, for each shape.
  const auto behaviour = engine.values<cudnnBackendBehaviorNote_t>(
      CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  return std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

}  // namespace

std::shared_ptr<CudnnHandle> CudnnPlans::handle_for(CUstream stream) {
  if (const auto found = handles_.find(stream); found != handles_.end()) return found->second;
  if (handles_.size() >= kMaxHandles) {
    std::erase_if(handles_, [](const auto& entry) {
      return entry.second.use_count() == 1 && entry.second->raw.use_count() == 1;
    });
  }
  auto handle = std::make_shared<CudnnHandle>();
  cudnnHandle_t raw = nullptr;
  check(cudnn().Create(&raw), "start");
  handle->raw = own(gpu_, raw, cudnn().Destroy);
  return handles_[stream] = handle;
}

std::optional<CudnnCall> CudnnPlans::find(const std::string& key, const Make& make,
                                          CUstream stream) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<CudnnHandle> handle = handle_for(stream);
  if (!plans_.contains(key)) {
    if (plans_.size() >= kMaxPlans) plans_.clear();
    const std::scoped_lock planning(handle->mutex);
    // The last stream may be gone, or capturing.
    check(cudnn().SetStream(handle->raw.get(), nullptr), "take a stream");
    const std::optional<CudnnPlan> plan = make(handle->raw.get());
    // A plan refers to the handle that it was made with, though any may run it.
    const auto destroy = [maker = handle->raw](const CudnnPlan* made) { delete made; };
    plans_[key] = plan ? own(gpu_, new CudnnPlan(*plan), destroy) : nullptr;
  }
  return plans_[key] ? std::optional(CudnnCall{plans_[key], handle}) : std::nullopt;
}

void CudnnCall::execute(std::span<const void* const> pointers, const Launch& launch) const {
  std::vector<int64_t> uids;
  std::vector<const void*> given;
  for (int64_t place = 0; place < std::ssize(pointers); ++place) {
    if (pointers[place] == nullptr) continue;
    uids.push_back(place + 1);
    given.push_back(pointers[place]);
  }
  const Descriptor pack =
      Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, uids)
          .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(given),
               static_cast<const void*>(given.data()))
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, launch.workspace)
          .finalize();
  const std::scoped_lock lock(handle->mutex);
  check(cudnn().SetStream(handle->raw.get(), launch.stream), "take a stream");
  check(cudnn().BackendExecute(handle->raw.get(), plan->descriptor.get(), pack.get()),
        "run an operation");
}

std::optional<CudnnPlan> plan_operations(const std::vector<Descriptor>& operations,
                                         cudnnHandle_t handle, const EngineLeave& leave) {
  const Descriptor graph = Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                               .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
                               .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
                               .finalize();
  std::optional<Descriptor> found;
  std::vector<std::string> names;
  std::map<int64_t, int> settings;  // An engine may be offered with several.
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristic.try_finalize()) continue;
    for (const Descriptor& configuration : heuristic.descriptors(
             CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMaxEngines)) {
      if (found && std::ssize(names) >= kMaxAlgorithms) break;
      const Descriptor engine =
          configuration.descriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
              .at(0);
      if (!is_acceptable(engine, leave)) continue;
      const int64_t index = index_of(engine);
      names.push_back(fmt::format("engine {} setting {}", index, settings[index]++));
      if (found || (!leave.only.empty() && names.back() != leave.only)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
          .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle);
      if (plan.try_finalize() && workspace_bytes(plan) <= kMaxWorkspaceBytes) {
        found = plan;
      } else {
        names.pop_back();
      }
    }
    if (found) return CudnnPlan{*found, names};
  }
  return std::nullopt;
}

int64_t workspace_bytes(const Descriptor& plan) {
  return plan.values<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1).at(0);
}

}  // namespace strobe::cuda
