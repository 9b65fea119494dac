#include "cuda/tuning/checks.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "cuda/runtime/copies.h"
#include "cuda/runtime/device.h"

namespace strobe::cuda {
namespace {

// Of the largest result. bfloat16 rounds each operand by up to 2^-9, and a misplaced element is off
// by about as much as a result is large.
constexpr double kTolerance = 0.03;
// The numbers repeat after so many elements. It is prime, so that no rows come out alike.
constexpr int64_t kPeriod = 65'521;
constexpr std::string_view kAgrees = "agrees";

// Floats from -1 to 1, any bytes, or starts so early that every row of an attention has keys.
Block made_up(DType type, int64_t elements, int seed) {
  std::minstd_rand random(seed + 1);
  const int64_t size = byte_size(type);
  Block block = allocate_host(elements * size);
  for (int64_t i = 0; i < std::min(elements, kPeriod); ++i) {
    const auto number = static_cast<int64_t>(random() >> 8 & 0xFF);
    write_scalar(type, {static_cast<double>(number - 128) / 128, size > 1 ? number % 2 : number},
                 block.get() + i * size);
  }
  for (int64_t i = kPeriod; i < elements; i += kPeriod)
    std::memcpy(block.get() + i * size, block.get(), std::min(kPeriod, elements - i) * size);
  return block;
}

bool are_close(DType type, const std::byte* values, const std::byte* expected, int64_t elements) {
  double largest = 0;
  double furthest = 0;
  for (int64_t i = 0; i < elements; ++i) {
    const double wanted = read_scalar(type, expected, i).real;
    const double distance = std::abs(read_scalar(type, values, i).real - wanted);
    if (!std::isfinite(distance)) return false;
    largest = std::max(largest, std::abs(wanted));
    furthest = std::max(furthest, distance);
  }
  return largest > 0 && furthest <= kTolerance * largest;
}

}  // namespace

bool KernelChecks::passes(const KernelLaunch& kernel,
                          const std::function<KernelLaunch()>& reference, int result,
                          const Target& target, const runtime::Queue& queue) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = verdicts_.find(kernel.source); known != verdicts_.end())
    return known->second;
  const std::string key = fmt::format("verdict on {} with driver {}: {}", device_.gpu().name,
                                      driver().version, with_prelude(kernel.source));
  bool agrees = device_.compiler().find_other(key) == kAgrees;
  if (!agrees) {
    try {
      agrees = agree(kernel, reference(), result, target, queue);
    } catch (const OutOfMemory&) {
      device_.warn(fmt::format(
          "a slower kernel stands in for {}, since there is no memory to check it", kernel.name));
      return false;
    }
    device_.pool()->trim();
    if (agrees) {
      device_.compiler().store_other(key, std::string(kAgrees));
    } else {
      device_.warn(
          fmt::format("a slower kernel stands in for {}, which gives wrong results on this GPU; "
                      "please report this",
                      kernel.name));
    }
  }
  return verdicts_[kernel.source] = agrees;
}

bool KernelChecks::agree(const KernelLaunch& kernel, const KernelLaunch& reference, int result,
                         const Target& target, const runtime::Queue& queue) {
  const std::vector<CUfunction> functions = device_.load({&kernel, &reference}, queue);
  const std::shared_ptr<Stream> stream = Stream::of(device_.gpu(), queue.stream);
  std::map<int, Block> blocks;
  std::vector<std::byte*> addresses(target.buffers.size());
  const auto bytes_of = [&](int id) {
    return target(target.buffers[id].elements) * byte_size(target.buffers[id].type);
  };
  const auto fill = [&](int id) {
    const Block host = made_up(target.buffers[id].type, target(target.buffers[id].elements), id);
    blocks[id].reset();
    addresses[id] = (blocks[id] = device_.upload(host.get(), bytes_of(id), queue)).get();
  };
  for (const auto& [kind, id] : kernel.arguments) {
    if (kind == Argument::Kind::Buffer && id != result) fill(static_cast<int>(id));
  }
  const auto result_of = [&](const KernelLaunch& launch, CUfunction function) {
    fill(result);
    stream->submit(
        [&](CUstream handle) { launch_kernel(launch, function, 0, {addresses, nullptr, handle}); });
    Block host = allocate_host(bytes_of(result));
    copy_to_host(*stream, host.get(), addresses[result], bytes_of(result));
    stream->wait();
    return host;
  };
  const Block expected = result_of(reference, functions[1]);
  return are_close(target.buffers[result].type, result_of(kernel, functions[0]).get(),
                   expected.get(), target(target.buffers[result].elements));
}

}  // namespace strobe::cuda
