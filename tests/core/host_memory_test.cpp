#include "base/host_memory.h"

#include <gtest/gtest.h>

#include <fstream>

#include "base/block.h"
#include "base/control_groups.h"
#include "base/error.h"
#include "base/pages.h"
#include "base/process.h"

namespace strobe {
namespace {

class HostMemoryTest : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }

  std::filesystem::path root_ =
      std::filesystem::path(testing::TempDir()) / ("strobe-root-" + std::to_string(process_id()));
};

TEST_F(HostMemoryTest, TheTightestOfTheMachineAndItsGroupsCounts) {
  EXPECT_EQ(available_memory(root_), std::nullopt);
  write("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:   100 kB\nSwapFree: 0 kB\n");
  EXPECT_EQ(available_memory(root_), 102'400);

  write("proc/self/cgroup", "0::/pod/server\n");
  write("sys/fs/cgroup/pod/server/memory.max", "max\n");
  EXPECT_EQ(available_memory(root_), 102'400);
  write("sys/fs/cgroup/pod/memory.max", "9000\n");
  write("sys/fs/cgroup/pod/memory.current", "8000\n");
  write("sys/fs/cgroup/pod/memory.stat",
        "anon 7700\nfile 300\ninactive_file 200\nactive_file 30\n");
  EXPECT_EQ(available_memory(root_), 1230);

  write("proc/meminfo", "MemAvailable: 100 kB\nSwapFree: 1 kB\n");
  EXPECT_EQ(available_memory(root_), 1230 + 1024);
}

TEST_F(HostMemoryTest, TheTightestQuotaOfCoresCounts) {
  write("proc/self/cgroup", "3:cpuset:/other\n0::/pod/server\n");
  write("sys/fs/cgroup/pod/server/cpu.max", "max 100000\n");
  EXPECT_EQ(core_quota(root_), std::nullopt);
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(core_quota(root_), 3);

  write("proc/self/cgroup", "4:cpu,cpuacct:/docker/1\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(core_quota(root_), std::nullopt);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(core_quota(root_), 1);
}

TEST_F(HostMemoryTest, AContainerOfTheFirstVersionSeesItsGroupAtTheTop) {
  write("proc/meminfo", "MemAvailable: 100 kB\n");
  write("proc/self/cgroup", "5:cpu:/docker/1\n4:memory:/docker/1\n0::/\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "4000\n");
  write("sys/fs/cgroup/memory/memory.stat", "inactive_file 7\ntotal_inactive_file 500\n");
  EXPECT_EQ(available_memory(root_), 1500);
}

TEST_F(HostMemoryTest, WhatIsGrantedButCannotBeTouchedIsRefused) {
  const std::optional<int64_t> available = available_memory();
  if (!available) GTEST_SKIP() << "this system refuses by itself";
  const int64_t bytes = available.value_or(0) / 4;
  void* pages = map_pages(bytes);
  if (pages == nullptr) GTEST_SKIP() << "this system grants only what it has";
  // One range many times over stands for many, and would harm nobody if it were populated.
  const std::vector ranges(16, std::span(static_cast<std::byte*>(pages), bytes));
  EXPECT_THROW(secure_host_memory(ranges), Error);
  EXPECT_EQ(resident_bytes(ranges[0]), 0);
  EXPECT_THROW(require_host_memory(16 * bytes), Error);
  unmap_pages(pages, bytes);
}

TEST_F(HostMemoryTest, PopulatingKeepsTheContents) {
  constexpr int64_t kBytes = 1 << 20;
  const Block block = allocate_host(kBytes);
  block.get()[70'000] = std::byte{7};
  populate_pages({block.get() + 1, kBytes - 1});
  EXPECT_EQ(block.get()[70'000], std::byte{7});
  EXPECT_GT(resident_bytes({block.get(), kBytes}), 0);
}

}  // namespace
}  // namespace strobe
