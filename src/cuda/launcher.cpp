#include "cuda/launcher.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "cuda/copies.h"
#include "cuda/cupti/call_marker.h"
#include "cuda/fault_flags.h"
#include "cuda/replay.h"
#include "cuda/step_timer.h"
#include "plan/loop.h"

namespace strobe::cuda {
namespace {

// Fewer launches than this are no slower than a graph's.
constexpr int64_t kLeastReplayed = 3;

struct BoundAction {
  Action action;
  CUfunction function = nullptr;
  size_t first_check = 0;
};

struct BoundStep {
  std::vector<BoundAction> actions;
  std::optional<plan::Cursors> loop;
  int64_t launches = 0;
  std::map<int, int64_t> scratch;

  int64_t workspace_bytes() const {
    int64_t most = 0;
    for (const BoundAction& bound : actions) {
      most = std::max(most, std::visit([](auto& a) { return a.workspace_bytes; }, bound.action));
    }
    return most;
  }
};

struct Span {
  size_t first = 0;
  size_t end = 0;
  int64_t launches = 0;

  bool operator==(const Span&) const = default;
};

class GpuLauncher final : public runtime::Launcher {
 public:
  GpuLauncher(Device& device, const GpuPlan& plan, const std::vector<Block>& weights)
      : device_(device),
        plan_(plan),
        blocks_(weights),
        block_bytes_(weights.size()),
        addresses_(weights.size()),
        timer_(device.gpu()),
        replay_all_(device),
        replay_inner_(device),
        replay_kept_(device) {
    // Such a step's addresses may differ in each Run.
    for (size_t step = 0; step < plan.plan().steps.size(); ++step) {
      touches_given_.push_back(std::ranges::any_of(plan.buffers_of(step), [&](int id) {
        const plan::Buffer::Kind kind = plan.buffers()[id].kind;
        return kind == plan::Buffer::Kind::Input || kind == plan::Buffer::Kind::Output;
      }));
    }
  }

  void resize(ir::TapeValues values, const runtime::Queue& queue) override {
    const CurrentContext context(device_.gpu());
    const Libraries libraries = device_.libraries(static_cast<CUstream>(queue.stream));
    is_resized_ = !steps_.empty();
    steps_.resize(touches_given_.size());
    std::vector<bool> changed(steps_.size());
    for (size_t step = 0; step < steps_.size(); ++step) {
      changed[step] = !is_resized_ || plan_.sizes().differ(step, values_, values);
      if (changed[step]) steps_[step] = bind_step(step, values, libraries);
    }
    values_.assign(values.begin(), values.end());
    workspaces_.reset();
    const bool flags_moved = load_kernels(queue);
    const bool workspace_moved = allocate(*Stream::of(device_.gpu(), queue.stream));

    all_ = longest_span(std::vector<bool>(steps_.size()));
    inner_ = longest_span(touches_given_);
    replay_all_.forget();
    replay_inner_.forget();
    const Span kept = longest_span(changed);
    if (std::exchange(kept_, kept) == kept && !flags_moved && !workspace_moved) return;
    replay_kept_.forget();
    kept_buffers_.clear();
    for (size_t step = kept.first; step < kept.end; ++step) {
      for (const int id : plan_.buffers_of(step)) {
        if (plan_.buffers()[id].kind != plan::Buffer::Kind::Cursor) kept_buffers_.push_back(id);
      }
    }
  }

  void launch(std::span<std::byte* const> buffers, const runtime::Queue& queue,
              trace::Watch& watch) override {
    for (size_t id = 0; id < addresses_.size(); ++id) {
      addresses_[id] = blocks_[id] || id >= buffers.size() ? blocks_[id].get() : buffers[id];
    }
    const std::shared_ptr<Stream> stream = Stream::of(device_.gpu(), queue.stream);
    stream->submit([&](CUstream handle) { enqueue_all(handle, watch); });
    is_resized_ = false;
    if (watch.is_on()) watch.set_workspaces(workspaces());
    faults_.watch(*stream);
    if (!stream->is_managed()) stream->finish();
  }

 private:
  BoundStep bind_step(size_t step, ir::TapeValues values, const Libraries& libraries) const {
    StepActions made = plan_.actions(step, values, device_.gpu().multiprocessors, libraries);
    BoundStep bound{.scratch = std::move(made.scratch)};
    for (Action& action : made.actions) {
      bound.launches += launches_of(action);
      bound.actions.push_back({std::move(action)});
    }
    if (const auto* call = plan_.host_loop(step, values)) {
      bound.launches *= bound.loop.emplace(*call, plan_.buffers(), values).trips();
    }
    return bound;
  }

  // Returns whether any kernel's fault flags have moved.
  bool load_kernels(const runtime::Queue& queue) {
    std::vector<const KernelLaunch*> kernels;
    std::vector<BoundAction*> owners;
    std::vector<IndexCheck> checks;
    for (BoundStep& step : steps_) {
      for (BoundAction& bound : step.actions) {
        const auto* kernel = std::get_if<KernelLaunch>(&bound.action);
        if (kernel == nullptr) continue;
        bound.first_check = checks.size();
        checks.insert(checks.end(), kernel->checks.begin(), kernel->checks.end());
        if (bound.function != nullptr) continue;
        require(kernel->blocks <= std::numeric_limits<int32_t>::max(),
                "a tensor is too large for one launch; use smaller inputs");
        kernels.push_back(kernel);
        owners.push_back(&bound);
      }
    }
    const std::vector<CUfunction> functions = device_.load(kernels, queue);
    for (size_t i = 0; i < owners.size(); ++i) owners[i]->function = functions[i];
    return faults_.describe(device_.gpu(), std::move(checks));
  }

  // Each block only grows. Returns whether one that all steps share has.
  bool allocate(Stream& stream) {
    const auto grow = [&](Block& block, int64_t& held, int64_t bytes) {
      if (bytes <= held) return false;
      block.reset();
      block = device_.pool()->allocate(bytes, &stream);
      held = bytes;
      return true;
    };
    for (const auto& [call, filters] : plan_.filters()) {
      if (filters.is_constant) continue;
      int64_t bytes = byte_size(plan_.buffers()[filters.buffer].type);
      for (const ir::Size extent : call->filter_shape) bytes *= extent.in(values_);
      grow(blocks_[filters.buffer], block_bytes_[filters.buffer], bytes);
    }
    const int zeros = plan_.zeros();
    const int64_t zero_bytes = plan_.zero_bytes(values_);
    const bool has_new_zeros = grow(blocks_[zeros], block_bytes_[zeros], zero_bytes);
    if (has_new_zeros) {
      copy_to_device(stream, blocks_[zeros].get(), allocate_host(zero_bytes).get(), zero_bytes);
    }
    bool has_new_scratch = false;
    for (const BoundStep& step : steps_) {
      for (const auto& [id, bytes] : step.scratch) {
        has_new_scratch = grow(blocks_[id], block_bytes_[id], bytes) || has_new_scratch;
      }
    }
    int64_t workspace = 0;
    for (const BoundStep& step : steps_) workspace = std::max(workspace, step.workspace_bytes());
    return grow(workspace_, workspace_bytes_, workspace) || has_new_zeros || has_new_scratch;
  }

  const trace::Workspaces& workspaces() {
    if (workspaces_) return workspaces_;
    std::vector<trace::Workspace> needed;
    for (size_t step = 0; step < steps_.size(); ++step) {
      int64_t bytes = steps_[step].workspace_bytes();
      for (const auto& [id, scratch] : steps_[step].scratch) bytes += scratch;
      if (bytes > 0) needed.push_back({step, bytes});
    }
    return workspaces_ = std::make_shared<const decltype(needed)>(std::move(needed));
  }

  // By launches.
  Span longest_span(const std::vector<bool>& excluded) const {
    Span run;
    Span longest;
    for (size_t step = 0; step < steps_.size(); ++step) {
      run = excluded[step] ? Span{step + 1, step + 1}
                           : Span{run.first, step + 1, run.launches + steps_[step].launches};
      if (run.launches > longest.launches) longest = run;
    }
    return longest;
  }

  // Its owner may be capturing a graph of their own.
  bool is_captured(CUstream stream) const {
    if (device_.options().user_compute_stream == 0) return false;
    CUstreamCaptureStatus status{};
    check(driver().StreamIsCapturing(stream, &status), "query a stream");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  void enqueue_all(CUstream stream, trace::Watch& watch) {
    const bool is_ours = !is_captured(stream);
    const bool is_timed = is_ours && watch.wants_times();
    const bool may_replay =
        is_ours && device_.options().enable_cuda_graph && !is_timed && !watch.wants_ranges();
    CallMarker marker(watch.session(), watch.plan());
    const auto directly = [&](size_t first, size_t end) {
      for (size_t step = first; step < end; ++step) {
        if (is_timed) timer_.mark(step, stream);
        watch.enter(step);
        marker.enter(static_cast<int64_t>(step));
        enqueue(step, stream);
        watch.leave(step);
      }
      marker.enter(-1);
    };
    const auto replay = [&](Replay& graphs, const Span& span, const std::vector<std::byte*>& key) {
      return may_replay && span.launches >= kLeastReplayed &&
             graphs.try_launch(
                 key, stream,
                 {span.first, span.end, [&](size_t step, CUstream into) { enqueue(step, into); }},
                 marker.is_on() ? &watch : nullptr);
    };
    if (replay(replay_all_, all_, addresses_)) return;
    std::vector<std::byte*> key;
    if (is_resized_) {
      key.reserve(kept_buffers_.size());
      for (const int id : kept_buffers_) key.push_back(addresses_[id]);
    }
    const Span& span = is_resized_ ? kept_ : inner_;
    directly(0, span.first);
    if (!replay(is_resized_ ? replay_kept_ : replay_inner_, span, key))
      directly(span.first, span.end);
    directly(span.end, steps_.size());
    if (!is_timed) return;
    timer_.mark(steps_.size(), stream);
    watch.set_times(timer_.read());
  }

  void enqueue(size_t index, CUstream stream) {
    const BoundStep& step = steps_[index];
    if (!step.loop) return enqueue_actions(step, stream);
    for (int64_t trip = 0; trip < step.loop->trips(); ++trip) {
      step.loop->move(trip, addresses_);
      enqueue_actions(step, stream);
    }
  }

  void enqueue_actions(const BoundStep& step, CUstream stream) {
    for (const BoundAction& bound : step.actions) {
      if (const auto* call = std::get_if<LibraryCall>(&bound.action)) {
        call->enqueue({addresses_, workspace_.get(), stream});
        continue;
      }
      const auto& kernel = std::get<KernelLaunch>(bound.action);
      for (int phase = 0; phase < kernel.phases; ++phase)
        launch_kernel(bound, kernel, phase, stream);
    }
  }

  void launch_kernel(const BoundAction& bound, const KernelLaunch& kernel, int phase,
                     CUstream stream) {
    const auto value_of = [&](const Argument& argument) -> uint64_t {
      switch (argument.kind) {
        case Argument::Kind::Buffer: return to_device(addresses_[argument.value]);
        case Argument::Kind::Workspace: return to_device(workspace_.get());
        case Argument::Kind::Faults: return faults_.address(bound.first_check);
        case Argument::Kind::Phase: return phase;
        case Argument::Kind::Number: break;
      }
      return argument.value;
    };
    argument_values_.resize(kernel.arguments.size());
    argument_pointers_.resize(kernel.arguments.size());
    for (size_t i = 0; i < kernel.arguments.size(); ++i) {
      argument_values_[i] = value_of(kernel.arguments[i]);
      argument_pointers_[i] = &argument_values_[i];
    }
    check(driver().LaunchKernel(bound.function, kernel.blocks, 1, 1, kernel.threads, 1, 1, 0,
                                stream, argument_pointers_.data(), nullptr),
          "launch a kernel");
  }

  Device& device_;
  const GpuPlan& plan_;
  std::vector<bool> touches_given_;
  std::vector<int64_t> values_;
  std::vector<BoundStep> steps_;
  std::vector<Block> blocks_;  // For each buffer that the frame does not bring.
  std::vector<int64_t> block_bytes_;
  Block workspace_;
  int64_t workspace_bytes_ = 0;
  trace::Workspaces workspaces_;  // Made when it is first watched.
  FaultFlags faults_;
  std::vector<std::byte*> addresses_;
  std::vector<uint64_t> argument_values_;
  std::vector<void*> argument_pointers_;
  StepTimer timer_;
  // What may be replayed: everything; the longest span that touches no input or output; and, for
  // the first Run after a resize, the longest that the new sizes left as it was.
  Span all_, inner_, kept_;
  Replay replay_all_, replay_inner_, replay_kept_;
  std::vector<int> kept_buffers_;
  bool is_resized_ = false;
};

}  // namespace

std::unique_ptr<runtime::Launcher> make_launcher(Device& device, const GpuPlan& plan,
                                                 const std::vector<Block>& weights,
                                                 ir::TapeValues values,
                                                 const runtime::Queue& queue) {
  auto launcher = std::make_unique<GpuLauncher>(device, plan, weights);
  launcher->resize(values, queue);
  return launcher;
}

}  // namespace strobe::cuda
