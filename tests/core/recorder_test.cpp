#include "trace/recorder.h"

#include <gtest/gtest.h>

#include <thread>

#include "trace/scope.h"

namespace strobe::trace {
namespace {

Batch run_of(uint64_t number, size_t steps) {
  const auto label = std::make_shared<PlanLabel>(PlanLabel{.steps = std::vector<StepLabel>(steps)});
  const auto plan = std::make_shared<SizedPlan>(SizedPlan{label});
  return {.tag = number,
          .run = Interval{},
          .stages = {{.plan = plan, .steps = {std::vector<int64_t>(steps + 1)}}}};
}

std::vector<uint64_t> tags(const Recorder& recorder) {
  std::vector<uint64_t> found;
  for (const BatchPtr& batch : recorder.batches()) found.push_back(batch->tag);
  return found;
}

TEST(Recorder, TakesNothingOnceClosed) {
  Recorder recorder({});
  recorder.add(run_of(1, 3));
  recorder.close();
  recorder.add(run_of(2, 3));
  EXPECT_EQ(tags(recorder), std::vector<uint64_t>{1});
}

TEST(Recorder, CountsWhatDoesNotFit) {
  Recorder recorder({.max_bytes = 20'000});
  for (uint64_t run = 1; run <= 5; ++run) recorder.add(run_of(run, 1000));
  EXPECT_EQ(tags(recorder), (std::vector<uint64_t>{1, 2}));
  EXPECT_EQ(recorder.totals().losses.steps, 3000);
}

TEST(Recorder, KeepsTheRunsThatFinishedLast) {
  Recorder recorder({.last_runs = 2});
  for (uint64_t run = 1; run <= 4; ++run) recorder.begin({0, run});
  for (const uint64_t run : {2, 3, 4, 1}) recorder.add(run_of(run, 1));
  recorder.add({.tag = 2, .device = {DeviceRecord{}}});
  recorder.add({.tag = 4, .device = {DeviceRecord{}}});
  EXPECT_EQ(tags(recorder), (std::vector<uint64_t>{1, 4, 4}));
}

TEST(Recorder, KeepsTheSpansAmongItsLastRuns) {
  Recorder recorder({.last_runs = 2});
  for (uint64_t run = 1; run <= 4; ++run) {
    recorder.begin({0, run});
    recorder.add(run_of(run, 1));
    recorder.add({.tag = 10 + run, .span = std::make_shared<Span>()});
  }
  EXPECT_EQ(tags(recorder), (std::vector<uint64_t>{3, 4, 12, 13, 14}));
}

TEST(Recorder, MakesRunsWaitForItsDrain) {
  Recorder recorder({.max_bytes = 100'000, .is_drained = true});
  std::thread runs([&] {
    for (uint64_t run = 1; run <= 300; ++run) recorder.add(run_of(run, 1000));
  });
  int64_t steps = 0;
  while (steps + recorder.totals().losses.steps < 300'000) {
    recorder.wait_for_records(std::chrono::milliseconds(1));
    recorder.drain([&](const Batch& batch) { steps += batch.steps(); });
  }
  runs.join();
  EXPECT_EQ(steps, 300'000);
  EXPECT_LE(recorder.totals().peak_bytes, 100'000);
}

TEST(StepTimes, LieWithinTheirSpanWhateverTheCounterDid) {
  const StepTimes times{{1000, 1300, 900, 5000}, {50, 150}, 2000};
  const auto ends = [&](size_t step) {
    return std::pair(times[step].start_ns, times[step].end_ns);
  };
  EXPECT_EQ(ends(0), std::pair(int64_t{50}, int64_t{80}));
  EXPECT_EQ(ends(1), std::pair(int64_t{80}, int64_t{80}));
  EXPECT_EQ(ends(2).second, 150);
}

TEST(Scope, OnlyTheInnermostOfARecorderAndSessionListens) {
  const auto first = std::make_shared<Recorder>(Recorder::Policy{});
  const auto second = std::make_shared<Recorder>(Recorder::Policy{});
  const int ours = 0;
  const int theirs = 0;
  const auto listening = [&] {
    std::vector<uint64_t> found;
    Scope::for_each(&ours, [&](const Scope& scope) { found.push_back(scope.tag()); });
    return found;
  };
  const Scope outer({first}, &ours, 1);
  auto middle = std::make_unique<Scope>(Listener{first}, &ours, 2);
  const Scope other({second}, &theirs, 3);
  EXPECT_EQ(listening(), std::vector<uint64_t>{2});
  middle.reset();
  EXPECT_EQ(listening(), std::vector<uint64_t>{1});
}

}  // namespace
}  // namespace strobe::trace
