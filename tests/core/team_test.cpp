#include "cpu/threading/team.h"

#include <gmock/gmock.h>

#include <thread>

#include "base/error.h"

namespace strobe::test {
namespace {

using namespace std::chrono_literals;

// As ORT's pool: some threads, and perhaps the caller, take the tasks in turn.
runtime::Queue pool_of(int threads, bool caller_helps) {
  return {nullptr, [=](int64_t count, const std::function<void(int64_t)>& task) {
            std::atomic<int64_t> next = caller_helps ? 1 : 0;
            const auto take = [&] {
              for (int64_t index = 0; (index = next++) < count;) task(index);
            };
            std::vector<std::thread> others;
            others.reserve(threads);
            for (int i = 0; i < threads; ++i) others.emplace_back(take);
            std::exception_ptr error;
            try {
              if (caller_helps) task(0), take();
            } catch (...) {
              error = std::current_exception();
            }
            for (std::thread& other : others) other.join();
            if (error) std::rethrow_exception(error);
          }};
}

// A team that is resting, as one may be at any time on a busy machine, has no queue.
void deal(const runtime::Queue& queue, int64_t count, const std::function<void(int64_t)>& task) {
  if (queue.parallel_for) return queue.parallel_for(count, task);
  for (int64_t index = 0; index < count; ++index) task(index);
}

TEST(Team, RunsEachTaskOnceBeforeTheNextStep) {
  constexpr int kSteps = 200;
  cpu::TeamRecord record;
  cpu::Team team(record);
  for (const auto& [threads, caller_helps] :
       {std::pair{0, true}, {1, true}, {5, true}, {2, false}}) {
    const std::thread::id caller = std::this_thread::get_id();
    std::vector<int> counts(37);
    team.run(pool_of(threads, caller_helps), [&](const runtime::Queue& queue) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      for (int step = 0; step < kSteps; ++step) {
        // Long enough for the helpers to fall asleep.
        if (step == kSteps / 2) std::this_thread::sleep_for(std::chrono::milliseconds(5));
        deal(queue, std::ssize(counts), [&](int64_t index) { ++counts[index]; });
        ASSERT_THAT(counts, testing::Each(step + 1));
      }
    });
    EXPECT_THAT(counts, testing::Each(kSteps));
  }
}

TEST(Team, ThrowsTheLowestTasksErrorAndGoesOn) {
  cpu::TeamRecord record;
  cpu::Team team(record);
  const auto failing = [](const runtime::Queue& queue) {
    deal(queue, 20, [](int64_t index) { require(index < 7, "task {}", index); });
  };
  EXPECT_THAT([&] { team.run(pool_of(1, true), failing); },
              testing::ThrowsMessage<Error>(testing::StrEq("task 7")));
  std::atomic<int> done = 0;
  team.run(pool_of(1, true),
           [&](const runtime::Queue& queue) { deal(queue, 20, [&](int64_t) { ++done; }); });
  EXPECT_EQ(done, 20);
}

TEST(Team, LeavesThePoolAloneWhileItRests) {
  cpu::TeamRecord record;
  record.add(0s, 1s, cpu::TeamRecord::Clock::now() + 1h);
  cpu::Team team(record);
  const runtime::Queue pool{nullptr, [](int64_t, const auto&) { FAIL(); }};
  int done = 0;
  team.run(pool, [&](const runtime::Queue& queue) { deal(queue, 20, [&](int64_t) { ++done; }); });
  team.on_demand(pool).parallel_for(20, [&](int64_t) { ++done; });
  EXPECT_EQ(done, 40);
}

TEST(TeamRecord, BearsAStallThatTheThreadsHavePaidFor) {
  cpu::TeamRecord record;
  for (cpu::TeamRecord::Clock::time_point now; now.time_since_epoch() < 10s; now += 100ms) {
    record.add(40ms, 0s, now);
    record.add(0s, 8ms, now);
    EXPECT_FALSE(record.is_resting(now));
  }
}

TEST(TeamRecord, RestsLongerWhileTheLossesGoOnAndThenForgetsThem) {
  cpu::TeamRecord record;
  cpu::TeamRecord::Clock::time_point now;
  const auto rest_after_loss = [&] {
    record.add(0s, 30ms, now);
    int milliseconds = 0;
    for (; record.is_resting(now); now += 1ms) ++milliseconds;
    return milliseconds;
  };
  for (const int expected : {100, 800, 4000, 4000}) EXPECT_EQ(rest_after_loss(), expected);
  record.add(1s, 0s, now);
  EXPECT_EQ(rest_after_loss(), 100);
}

}  // namespace
}  // namespace strobe::test
