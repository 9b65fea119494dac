#include "cuda/passes/chains.h"

#include <algorithm>
#include <set>

#include "plan/cost.h"
#include "plan/sizes.h"

namespace strobe::plan {
namespace {

// Not tuned on hardware. One block waits for memory in each trip of its threads, so a step must be
// a few trips to take less than the microsecond or two that a launch costs inside a graph.
constexpr int64_t kMaxBlockBytes = 32 << 10;
constexpr int64_t kMaxBlockFlops = 64 << 10;
// These bound a kernel's time to compile, and its parameters, of which it may have 512.
constexpr size_t kMaxChained = 24;
constexpr size_t kMaxChainedAccesses = 192;
// A shorter plan has little to gain, and keeps a time for each of its steps in a profile.
constexpr size_t kMinStepsToChain = 24;

// An update in place must stay after every other use of what it updates.
bool updates_an_input(const Step& step, const Plan& plan) {
  return std::ranges::any_of(buffers_of(step), [&](int id) {
    const Buffer& buffer = plan.buffers[id];
    return buffer.kind == Buffer::Kind::Output && buffer.may_replace != kAbsent &&
           plan.buffers[buffer.may_replace].kind == Buffer::Kind::Input;
  });
}

class Chainer {
 public:
  explicit Chainer(Plan& plan) : plan_(plan), facts_(plan.steps.size()) {
    const StepSizes sizes(plan);
    std::vector<int> last_user(plan.buffers.size(), kAbsent);
    for (int index = 0; index < std::ssize(plan.steps); ++index) {
      const Step& step = plan.steps[index];
      const auto* loop = std::get_if<LoopCall>(&step.work);
      Facts& facts = facts_[index];
      facts.is_small = sizes.is_static(index) && fits_one_block(step, {}) &&
                       (loop == nullptr || loop->trips.is(1)) && !updates_an_input(step, plan);
      for (const int id : buffers_of(step)) {
        const Buffer::Kind kind = plan.buffers[id].kind;
        if (kind == Buffer::Kind::Input || kind == Buffer::Kind::Weight) continue;
        if (last_user[id] != kAbsent && last_user[id] != index) {
          facts_[last_user[id]].followers.push_back(index);
          ++facts.awaited;
        }
        last_user[id] = index;
      }
      if (facts.is_small && facts.awaited == 0) ready_.insert(index);
    }
  }

  std::vector<Step> run() {
    std::vector<Step> steps;
    for (int index = 0; index < std::ssize(facts_); ++index) {
      if (facts_[index].is_taken) continue;
      std::vector<Step> members;
      members.push_back(take(index));
      if (facts_[index].is_small) extend(members);
      steps.push_back(members.size() == 1 ? std::move(members[0]) : chain_of(members));
    }
    return steps;
  }

 private:
  struct Facts {
    bool is_small = false;
    bool is_taken = false;
    int awaited = 0;
    std::vector<int> followers;
  };

  Step take(int index) {
    facts_[index].is_taken = true;
    ready_.erase(index);
    for (const int next : facts_[index].followers) {
      if (--facts_[next].awaited == 0 && facts_[next].is_small) ready_.insert(next);
    }
    return std::move(plan_.steps[index]);
  }

  void extend(std::vector<Step>& members) {
    size_t accesses = buffers_of(members[0]).size();
    while (!ready_.empty() && members.size() < kMaxChained) {
      accesses += buffers_of(plan_.steps[*ready_.begin()]).size();
      if (accesses > kMaxChainedAccesses) break;
      members.push_back(take(*ready_.begin()));
    }
  }

  static Step chain_of(const std::vector<Step>& members) {
    LoopCall call{.trips = 1, .reverse = false};
    const std::string& first = members[0].name;
    Step chain{.name = "chain" + first.substr(std::min(first.find(' '), first.size()))};
    for (const Step& member : members) {
      for (const Step& leaf : leaves_of(member)) call.body.push_back(leaf);
      if (const auto* loop = std::get_if<LoopCall>(&member.work)) {
        call.cursors.insert(call.cursors.end(), loop->cursors.begin(), loop->cursors.end());
      }
      ir::unite(chain.origins, member.origins);
    }
    chain.work = std::move(call);
    return chain;
  }

  Plan& plan_;
  std::vector<Facts> facts_;
  std::set<int> ready_;  // Small steps that wait for nothing.
};

}  // namespace

bool fits_one_block(const Step& step, ir::TapeValues values) {
  return buffers_of(step).size() <= kMaxChainedAccesses &&
         std::ranges::all_of(leaves_of(step), [&](const Step& leaf) {
           const auto* routine = std::get_if<RoutineCall>(&leaf.work);
           return !std::holds_alternative<AttentionCall>(leaf.work) &&
                  (routine == nullptr || std::holds_alternative<ir::Scatter>(routine->routine)) &&
                  leaf.bytes.in(values) <= kMaxBlockBytes &&
                  leaf.flops.in(values) <= kMaxBlockFlops;
         });
}

void chain_small_steps(Plan& plan) {
  if (plan.steps.size() < kMinStepsToChain) return;
  plan.steps = Chainer(plan).run();
  for (Step& step : plan.steps) {
    if (std::holds_alternative<LoopCall>(step.work)) count_cost(step, plan.buffers);
  }
}

}  // namespace strobe::plan
