#include "runtime/frame.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace strobe::runtime {

using plan::Buffer;

constexpr int64_t kMaxSpareBytes = 16 << 20;
// An extent of 1 has a plan of its own, so a batch and a length make four.
constexpr size_t kMaxParked = 3;

void Frame::run(const ExecutablePtr& executable, const std::vector<int64_t>& values,
                std::span<const std::byte* const> inputs, std::span<std::byte* const> outputs,
                const Queue& queue, trace::Watch& watch, std::span<const uint64_t> keys) {
  if (!is_bound_to(executable, values)) bind(executable, values, queue);
  const plan::Plan& plan = executable->plan;
  if (!keys.empty()) {
    const std::span<const std::byte> bytes = std::as_bytes(keys);
    if (!keys_) keys_ = backend_.allocate(std::ssize(bytes), queue);
    backend_.write(keys_.get(), bytes, queue);
  }
  // No step writes to an input, unless the caller has made it an output too.
  for (const int id : inputs_) {
    const int index = plan.buffers[id].index;
    addresses_[id] =
        index < std::ssize(inputs) ? const_cast<std::byte*>(inputs[index]) : keys_.get();
  }
  for (const int id : outputs_) addresses_[id] = outputs[plan.buffers[id].index];
  place_stand_ins(queue);

  has_run_ = true;
  if (watch.is_on()) show_plan(watch);
  launcher_->launch(addresses_, queue, watch);
  for (const StandIn& stand_in : stand_ins_) {
    if (plan.buffers[stand_in.buffer].kind != Buffer::Kind::Output) continue;
    backend_.copy(stand_in.original, stand_in.block.get(), bytes_of(stand_in.buffer), queue);
  }
}

std::unique_ptr<Launcher> Frame::take_launcher(const ExecutablePtr& executable) {
  if (executable == executable_) return std::move(launcher_);
  if (launcher_) parked_.push_back({std::exchange(executable_, nullptr), std::move(launcher_)});
  std::unique_ptr<Launcher> found;
  for (Parked& parked : parked_) {
    if (parked.executable.lock() == executable) found = std::move(parked.launcher);
  }
  std::erase_if(parked_,
                [](const Parked& each) { return !each.launcher || each.executable.expired(); });
  if (parked_.size() > kMaxParked) parked_.erase(parked_.begin());
  return found;
}

void Frame::bind(const ExecutablePtr& executable, const std::vector<int64_t>& values,
                 const Queue& queue) {
  // Set last, so that a failure here leaves the frame unbound.
  std::unique_ptr<Launcher> launcher = take_launcher(executable);
  executable_ = executable;
  values_ = values;
  const plan::Plan& plan = executable->plan;
  if (const int64_t bytes = plan.arena_bytes.in(values); bytes > arena_bytes_) {
    // Room to spare, if it grows by a little, lest a growing sequence allocate for each token.
    const int64_t room = std::max(bytes, arena_bytes_ + std::min(arena_bytes_ / 4, kMaxSpareBytes));
    arena_.reset();
    arena_bytes_ = 0;
    arena_ = backend_.allocate(room, queue);
    arena_bytes_ = room;
  }
  addresses_.assign(plan.buffers.size(), nullptr);
  inputs_.clear();
  outputs_.clear();
  for (int id = 0; id < std::ssize(plan.buffers); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.kind == Buffer::Kind::Input) inputs_.push_back(id);
    if (buffer.kind == Buffer::Kind::Output) outputs_.push_back(id);
    if (buffer.kind == Buffer::Kind::Temporary) {
      addresses_[id] = arena_.get() + buffer.arena_offset.in(values);
    }
  }
  if (launcher) launcher->resize(values, queue);
  launcher_ = launcher ? std::move(launcher) : executable->program->bind(values, queue);
}

void Frame::show_plan(trace::Watch& watch) {
  int64_t made_bytes = 0;
  const bool is_new_plan = !sized_ || sized_->label != executable_->label;
  if (is_new_plan || sized_->values != values_) {
    sized_ =
        std::make_shared<const trace::SizedPlan>(trace::SizedPlan{executable_->label, values_});
    made_bytes = footprint(*sized_) + (is_new_plan ? executable_->label->footprint : 0);
  }
  watch.set_plan(sized_, made_bytes);
}

int64_t Frame::bytes_of(int buffer) const {
  const Buffer& described = executable_->plan.buffers[buffer];
  return described.elements.in(values_)*byte_size(described.type);
}

void Frame::sort_outputs() {
  std::ranges::sort(outputs_, {}, [&](int id) { return addresses_[id]; });
  reaches_.clear();
  for (const int id : outputs_) {
    const std::byte* end = addresses_[id] + bytes_of(id);
    reaches_.push_back(reaches_.empty() ? end : std::ranges::max(end, reaches_.back()));
  }
}

// A caller may bind one buffer as both. A fused step could then overwrite what it has yet to read,
// unless the plan means to update that tensor in place.
bool Frame::is_overwritten(int input) const {
  const std::byte* start = addresses_[input];
  const std::byte* end = start + bytes_of(input);
  for (auto next =
           outputs_.begin() + (std::ranges::upper_bound(reaches_, start) - reaches_.begin());
       next != outputs_.end() && std::less<>()(addresses_[*next], end); ++next) {
    const std::byte* output_end = addresses_[*next] + bytes_of(*next);
    const bool is_in_place = executable_->plan.buffers[*next].may_replace == input &&
                             addresses_[*next] == start && output_end == end;
    if (std::less()(start, output_end) && !is_in_place) return true;
  }
  return false;
}

void Frame::place_stand_ins(const Queue& queue) {
  const auto is_misaligned = [&](int id) {
    return reinterpret_cast<uintptr_t>(addresses_[id]) % backend_.alignment() != 0;
  };
  size_t count = 0;
  const auto replace = [&](int id) {
    if (count == stand_ins_.size()) stand_ins_.emplace_back();
    StandIn& stand_in = stand_ins_[count++];
    if (!stand_in.block || stand_in.bytes != bytes_of(id)) {
      stand_in = {};
      stand_in = {backend_.allocate(bytes_of(id), queue), bytes_of(id)};
    }
    stand_in.buffer = id;
    stand_in.original = std::exchange(addresses_[id], stand_in.block.get());
  };
  for (const int output : outputs_) {
    if (is_misaligned(output)) replace(output);
  }
  sort_outputs();
  for (const int input : inputs_) {
    if (!is_overwritten(input) && !is_misaligned(input)) continue;
    replace(input);
    backend_.copy(addresses_[input], stand_ins_[count - 1].original, bytes_of(input), queue);
  }
  stand_ins_.resize(count);
}

}  // namespace strobe::runtime
