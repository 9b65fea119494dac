#include "cpu/backend.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/error.h"
#include "cpu/instruction_set.h"
#include "cpu/passes/passes.h"
#include "cpu/steps.h"
#include "cpu/threading/tasks.h"
#include "cpu/threading/team.h"
#include "plan/sizes.h"
#include "runtime/weight_store.h"

namespace strobe::cpu {
namespace {

// What the launchers of one program share.
struct Prepared {
  const plan::Plan& plan;
  const Microkernels& microkernels;
  bool allows_winograd;
  runtime::Choices& choices;
  TeamRecord& team_record;
  plan::StepSizes sizes;
  std::vector<Block> plain;  // For each buffer.
  PackedWeights packed;
};

class CpuLauncher final : public runtime::Launcher {
 public:
  explicit CpuLauncher(const Prepared& prepared)
      : prepared_(prepared),
        steps_(prepared.plan.steps.size()),
        addresses_(prepared.plain.size()),
        team_(prepared.team_record) {}

  void resize(ir::TapeValues values, const runtime::Queue&) override {
    const Binding binding{prepared_.plan,
                          values,
                          prepared_.microkernels,
                          prepared_.packed,
                          prepared_.allows_winograd,
                          prepared_.choices};
    for (size_t step = 0; step < steps_.size(); ++step) {
      if (steps_[step] && !prepared_.sizes.differ(step, values_, values)) continue;
      steps_[step] = bind_step(prepared_.plan.steps[step], binding);
    }
    values_.assign(values.begin(), values.end());
    workspaces_.reset();
    wants_team_ = std::ranges::any_of(prepared_.plan.steps, [&](const plan::Step& step) {
      return task_count(step.flops.in(values) / 32 + step.bytes.in(values) / 8) > 1;
    });
  }

  void launch(std::span<std::byte* const> buffers, const runtime::Queue& queue,
              trace::Watch& watch) override {
    for (size_t id = 0; id < buffers.size(); ++id) {
      addresses_[id] = prepared_.plain[id] ? prepared_.plain[id].get() : buffers[id];
    }
    const auto run_steps = [&](runtime::Queue threads) {
      threads.deadline = queue.deadline;
      const Launch launch{addresses_, threads, workspace_};
      // A step says what it needs only by asking for it.
      const bool is_learning = watch.is_on() && !workspaces_;
      std::vector<trace::Workspace> asked;
      workspace_.take_largest_request();
      watch.start_clock();
      for (size_t index = 0; index < steps_.size(); ++index) {
        queue.deadline.check();
        watch.enter(index);
        steps_[index](launch);
        watch.leave(index);
        if (!is_learning) continue;
        if (const int64_t bytes = workspace_.take_largest_request())
          asked.push_back({index, bytes});
      }
      if (is_learning) workspaces_ = std::make_shared<const decltype(asked)>(std::move(asked));
      if (watch.is_on()) watch.set_workspaces(workspaces_);
    };
    if (wants_team_ && queue.parallel_for) return team_.run(queue, run_steps);
    run_steps(team_.on_demand(queue));
  }

 private:
  const Prepared& prepared_;
  std::vector<int64_t> values_;
  std::vector<BoundStep> steps_;
  std::vector<std::byte*> addresses_;
  Scratch workspace_;
  trace::Workspaces workspaces_;
  bool wants_team_ = false;
  Team team_;
};

class CpuProgram final : public runtime::Program {
 public:
  CpuProgram(const plan::Plan& plan, const Microkernels& microkernels, bool allows_winograd,
             runtime::Choices& choices, TeamRecord& team_record, runtime::WeightStore& store,
             const runtime::Queue& queue)
      : prepared_{plan,
                  microkernels,
                  allows_winograd,
                  choices,
                  team_record,
                  plan::StepSizes(plan),
                  std::vector<Block>(plan.buffers.size())} {
    const Binding binding{plan, {}, microkernels, prepared_.packed, allows_winograd, choices};
    std::vector<RightSides> to_pack;
    int64_t bytes = 0;
    for (const plan::Step& step : plan.steps) {
      std::vector<int> buffers = buffers_of(step);
      for (const plan::Step& leaf : leaves_of(step)) {
        for (RightSides& sides : constant_right_sides(leaf, binding)) {
          buffers.erase(std::ranges::find(buffers, sides.buffer));
          bytes += round_up(kept_bytes(sides, microkernels), kHostAlignment);
          to_pack.push_back(std::move(sides));
        }
      }
      for (const int id : buffers) {
        if (plan.buffers[id].weight)
          prepared_.plain[id] = store.plain(plan.buffers[id].weight, queue);
      }
    }
    WeightPages pages(bytes);
    for (const RightSides& sides : to_pack) {
      prepared_.packed[sides] =
          pack_weight(sides, microkernels, plan.buffers[sides.buffer].weight, store, pages, queue);
    }
  }

  std::unique_ptr<runtime::Launcher> bind(ir::TapeValues values,
                                          const runtime::Queue& queue) const override {
    auto launcher = std::make_unique<CpuLauncher>(prepared_);
    launcher->resize(values, queue);
    return launcher;
  }

 private:
  Prepared prepared_;
};

class CpuBackend final : public runtime::Backend {
 public:
  explicit CpuBackend(const runtime::Options& options)
      : microkernels_(choose_microkernels(options.cpu_isa)),
        allows_winograd_(options.cpu_winograd) {}

  std::string description() const override { return fmt::format("cpu ({})", microkernels_.name); }
  plan::Passes passes(const plan::Settings& settings) const override {
    return cpu_passes(settings, microkernels_);
  }
  bool has_half(DType type) const override {
    return type == DType::BF16 && microkernels_.dots->bfloat16.run != nullptr;
  }
  std::map<std::string_view, int64_t> choices() const override { return choices_.counts(); }

  std::optional<runtime::MemoryUse> memory_use() const override {
    const int64_t live = use_->live;
    return runtime::MemoryUse{live, live, use_->peak};
  }

  Block allocate(int64_t bytes, const runtime::Queue&) override {
    return counted(allocate_host(bytes), bytes);
  }
  Block upload(Block host, int64_t, const runtime::Queue&) override { return host; }
  void copy(std::byte* to, const std::byte* from, int64_t bytes, const runtime::Queue&) override {
    std::memcpy(to, from, bytes);
  }
  void download(std::byte* host, const std::byte* from, int64_t bytes,
                const runtime::Queue& queue) override {
    copy(host, from, bytes, queue);
  }

  std::unique_ptr<runtime::Program> prepare(const plan::Plan& plan, runtime::WeightStore& weights,
                                            const runtime::Queue& queue) override {
    return std::make_unique<CpuProgram>(plan, microkernels_, allows_winograd_, choices_,
                                        team_record_, weights, queue);
  }

 private:
  struct Use {
    std::atomic<int64_t> live = 0;
    std::atomic<int64_t> peak = 0;
  };

  Block counted(Block block, int64_t bytes) const {
    const int64_t live = use_->live += bytes;
    for (int64_t peak = use_->peak; peak < live && !use_->peak.compare_exchange_weak(peak, live);) {
    }
    std::byte* address = block.get();
    return {address, [block = std::move(block), use = use_, bytes](std::byte*) mutable {
              block.reset();
              use->live -= bytes;
            }};
  }

  const Microkernels& microkernels_;
  bool allows_winograd_;
  runtime::Choices choices_;
  TeamRecord team_record_;
  std::shared_ptr<Use> use_ = std::make_shared<Use>();
};

}  // namespace

std::unique_ptr<runtime::Backend> make_backend(const runtime::Options& options) {
  return std::make_unique<CpuBackend>(options);
}

}  // namespace strobe::cpu
