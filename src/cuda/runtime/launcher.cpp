#include "cuda/runtime/launcher.h"

#include <algorithm>
#include <list>
#include <utility>

#include "cuda/cupti/call_marker.h"
#include "cuda/runtime/bound_plan.h"
#include "cuda/runtime/copies.h"
#include "cuda/runtime/replay.h"
#include "cuda/runtime/step_timer.h"

namespace strobe::cuda {
namespace {

// Fewer launches than this are no slower than a graph's.
constexpr int64_t kMinReplayed = 3;
// The shapes that are kept have at most so many launches in all, and count for at least so many.
constexpr int64_t kMaxKeptLaunches = 32768;
constexpr int64_t kMinCountedLaunches = 64;
// A GPU runs all that is queued. So under a deadline the host waits after this much work, which is
// a few milliseconds' on a large card.
constexpr double kFlopsBetweenWaits = 1e11;
constexpr double kBytesBetweenWaits = 2e9;

class GpuLauncher final : public runtime::Launcher {
 public:
  GpuLauncher(Device& device, const GpuPlan& plan, const std::vector<Block>& weights)
      : device_(device),
        plan_(plan),
        steps_(plan.plan().steps.size()),
        weights_(weights),
        blocks_(weights),
        block_bytes_(weights.size()),
        addresses_(weights.size()),
        timer_(device.gpu()),
        unchanged_{.graphs = Replay(device)} {
    for (size_t step = 0; step < steps_; ++step) {
      touches_given_.push_back(std::ranges::any_of(plan.buffers_of(step), [&](int id) {
        const plan::Buffer::Kind kind = plan.buffers()[id].kind;
        return kind == plan::Buffer::Kind::Input || kind == plan::Buffer::Kind::Output;
      }));
    }
  }

  void resize(ir::TapeValues values, const runtime::Queue& queue) override {
    const CurrentContext context(device_.gpu());
    const BoundPlan* earlier = shapes_.empty() ? nullptr : &shapes_.front().bound;
    const auto known = std::ranges::find_if(shapes_, [&](const Shape& shape) {
      return std::ranges::equal(shape.bound.values(), values);
    });
    is_new_ = known == shapes_.end();
    if (is_new_) {
      add_shape(BoundPlan(device_, plan_, weights_, values, earlier, queue));
      allocate(*Stream::of(device_.gpu(), queue.stream));
    } else {
      shapes_.splice(shapes_.begin(), shapes_, known);
    }
    if (earlier != nullptr) find_unchanged(earlier->values());
    while (kept_launches_ > kMaxKeptLaunches && shapes_.size() > 1) {
      kept_launches_ -= shapes_.back().counted_launches();
      shapes_.pop_back();
    }
  }

  void launch(std::span<std::byte* const> buffers, const runtime::Queue& queue,
              trace::Watch& watch) override {
    for (size_t id = 0; id < addresses_.size(); ++id) {
      addresses_[id] = blocks_[id] || id >= buffers.size() ? blocks_[id].get() : buffers[id];
    }
    const std::shared_ptr<Stream> stream = Stream::of(device_.gpu(), queue.stream);
    queue.deadline.check();
    stream->submit([&](CUstream handle) { enqueue_all(handle, queue.deadline, watch); });
    is_new_ = is_resized_ = false;
    if (watch.is_on()) watch.set_workspaces(workspaces());
    bound().faults().watch(*stream);
    if (!stream->is_managed()) stream->finish();
  }

 private:
  // Steps that may be replayed together.
  struct Stretch {
    Span span;
    Replay graphs;
    std::vector<int> buffers;  // Those that they use, once that has been asked.
  };

  // What is kept for one set of sizes.
  struct Shape {
    BoundPlan bound;
    // Everything, and the longest stretch that touches no input or output, whose addresses may
    // differ in each Run.
    Stretch all, inner;
    trace::Workspaces workspaces;  // Made when it is first watched.

    int64_t counted_launches() const { return std::max(all.span.launches, kMinCountedLaunches); }
  };

  const BoundPlan& bound() const { return shapes_.front().bound; }

  void add_shape(BoundPlan made) {
    const Span all = made.longest_span(std::vector<bool>(steps_));
    const Span inner = made.longest_span(touches_given_);
    shapes_.push_front({std::move(made), {all, Replay(device_)}, {inner, Replay(device_)}});
    kept_launches_ += shapes_.front().counted_launches();
  }

  void find_unchanged(ir::TapeValues before) {
    is_resized_ = true;
    std::vector<bool> changed(steps_);
    for (size_t step = 0; step < steps_; ++step)
      changed[step] = plan_.sizes().differ(step, before, bound().values());
    const Span span = bound().longest_span(changed);
    if (std::exchange(unchanged_.span, span) == span) return;
    unchanged_.graphs.forget();
    unchanged_.buffers.clear();
  }

  // Each block only grows, so it serves all the shapes.
  void allocate(Stream& stream) {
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
      for (const ir::Size extent : call->filter_shape) bytes *= extent.in(bound().values());
      grow(blocks_[filters.buffer], block_bytes_[filters.buffer], bytes);
    }
    const int zeros = plan_.zeros();
    const int64_t zero_bytes = plan_.zero_bytes(bound().values());
    if (grow(blocks_[zeros], block_bytes_[zeros], zero_bytes)) {
      copy_to_device(stream, blocks_[zeros].get(), allocate_host(zero_bytes).get(), zero_bytes);
    }
    int64_t workspace = 0;
    for (size_t step = 0; step < steps_; ++step)
      workspace = std::max(workspace, bound().workspace_bytes(step));
    grow(workspace_, workspace_bytes_, workspace);
  }

  const trace::Workspaces& workspaces() {
    trace::Workspaces& known = shapes_.front().workspaces;
    if (known) return known;
    std::vector<trace::Workspace> needed;
    for (size_t step = 0; step < steps_; ++step) {
      if (const int64_t bytes = bound().workspace_bytes(step); bytes > 0)
        needed.push_back({step, bytes});
    }
    return known = std::make_shared<const decltype(needed)>(std::move(needed));
  }

  // All the pointers that a graph of the stretch would keep.
  const std::vector<std::byte*>& addresses_in(Stretch& stretch) {
    if (stretch.buffers.empty())
      stretch.buffers = plan_.moving_buffers(stretch.span.first, stretch.span.end);
    key_.assign({workspace_.get(), from_device(bound().flags_of(stretch.span.first))});
    for (const int id : stretch.buffers) key_.push_back(addresses_[id]);
    return key_;
  }

  // The steps before which a Run with a deadline waits, in order.
  std::vector<size_t> waits() const {
    std::vector<size_t> found;
    double work = 0;
    for (size_t step = 0; step < steps_; ++step) {
      if (work >= 1) found.push_back(step), work = 0;
      const plan::Step& planned = plan_.plan().steps[step];
      work +=
          std::max(static_cast<double>(planned.flops.in(bound().values())) / kFlopsBetweenWaits,
                   static_cast<double>(planned.bytes.in(bound().values())) / kBytesBetweenWaits);
    }
    return found;
  }

  void enqueue_all(CUstream stream, const runtime::Deadline& deadline, trace::Watch& watch) {
    const bool is_ours = !device_.is_captured(stream);
    const bool is_timed = is_ours && watch.wants_times();
    const std::vector<size_t> pauses =
        is_ours && deadline.is_set() ? waits() : std::vector<size_t>();
    const bool may_replay = is_ours && device_.options().enable_cuda_graph && !is_timed &&
                            !watch.wants_ranges() && pauses.empty();
    CallMarker marker(watch.session(), watch.plan());
    const auto enqueue = [&](size_t step, CUstream into) {
      bound().enqueue(step, addresses_, workspace_.get(), into);
    };
    const auto directly = [&](size_t first, size_t end) {
      for (size_t step = first; step < end; ++step) {
        if (std::ranges::binary_search(pauses, step)) {
          marker.enter(-1);
          check(driver().StreamSynchronize(stream), "wait for the GPU");
          deadline.check();
        }
        if (is_timed) timer_.mark(step, stream);
        watch.enter(step);
        marker.enter(static_cast<int64_t>(step));
        enqueue(step, stream);
        watch.leave(step);
      }
      marker.enter(-1);
    };
    const auto replay = [&](Stretch& stretch) {
      return may_replay && stretch.span.launches >= kMinReplayed &&
             stretch.graphs.try_launch(
                 addresses_in(stretch), stream,
                 {stretch.span.first, stretch.span.end, stretch.span.launches, std::ref(enqueue)},
                 marker.is_on() ? &watch : nullptr);
    };
    Shape& shape = shapes_.front();
    if (replay(shape.all)) return;
    const bool takes_unchanged =
        is_resized_ && unchanged_.span.launches > (is_new_ ? 0 : shape.inner.span.launches);
    Stretch& part = takes_unchanged ? unchanged_ : shape.inner;
    directly(0, part.span.first);
    if (!replay(part)) directly(part.span.first, part.span.end);
    directly(part.span.end, steps_);
    if (!is_timed) return;
    timer_.mark(steps_, stream);
    watch.set_times(timer_.read());
  }

  Device& device_;
  const GpuPlan& plan_;
  size_t steps_;
  const std::vector<Block>& weights_;
  std::vector<bool> touches_given_;
  std::list<Shape> shapes_;  // The present one first, and then by their latest use.
  int64_t kept_launches_ = 0;
  std::vector<Block> blocks_;  // For each buffer that the frame does not bring.
  std::vector<int64_t> block_bytes_;
  Block workspace_;
  int64_t workspace_bytes_ = 0;
  std::vector<std::byte*> addresses_;
  std::vector<std::byte*> key_;
  StepTimer timer_;
  // The longest stretch that the latest resize left as it was, as most of a decoder's token is.
  Stretch unchanged_;
  // Both end with the next launch.
  bool is_resized_ = false;
  bool is_new_ = false;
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
