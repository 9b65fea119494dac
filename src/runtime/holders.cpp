#include "runtime/holders.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"

namespace strobe::runtime {
namespace {

constexpr size_t kHoldersNamed = 4;
constexpr size_t kNodesNamed = 3;

struct Holder {
  double bytes;  // A size that was refused may not fit an integer.
  std::string what;
};

std::string size_text(double bytes) {
  constexpr std::array kUnits{"bytes", "kB", "MB", "GB", "TB"};
  size_t unit = 0;
  for (; bytes >= 999.5 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return fmt::format("{:.3g} {}", bytes, kUnits[unit]);
}

Holder holder_of(const trace::TensorLabel& tensor, std::span<const int64_t> values,
                 const std::string& owner) {
  const auto extent = [&](trace::Number number) { return number.in(values); };
  auto bytes = static_cast<double>(tensor.element_bytes);
  for (const trace::Number number : tensor.shape) bytes *= static_cast<double>(extent(number));
  return {bytes, fmt::format("{} [{}] {}", tensor.type, join(tensor.shape, ", ", extent), owner)};
}

std::string maker(const trace::StepLabel& step) {
  const std::span named(step.nodes.data(), std::min(step.nodes.size(), kNodesNamed));
  return fmt::format("made by '{}'{}", named.empty() ? step.name : join(named, "', '"),
                     named.size() < step.nodes.size() ? " and others" : "");
}

}  // namespace

void fail_naming_holders(const char* cause, const trace::PlanLabel& plan,
                         std::span<const int64_t> values, int64_t weight_bytes) {
  std::vector<Holder> holders{{static_cast<double>(weight_bytes), "the weights"}};
  std::set<int> made;
  for (const trace::StepLabel& step : plan.steps) {
    for (const int tensor : step.writes) {
      if (made.insert(tensor).second)
        holders.push_back(holder_of(plan.tensors[tensor], values, maker(step)));
    }
  }
  for (const trace::TensorLabel& tensor : plan.tensors) {
    if (tensor.kind == "input")
      holders.push_back(holder_of(tensor, values, fmt::format("given as '{}'", tensor.name)));
  }
  std::erase_if(holders, [](const Holder& holder) { return holder.bytes == 0; });
  std::ranges::stable_sort(holders, std::greater(), &Holder::bytes);
  holders.resize(std::min(holders.size(), kHoldersNamed));
  fail("{}. The largest holders: {}", cause, join(holders, "; ", [](const Holder& holder) {
         return fmt::format("{} for {}", size_text(holder.bytes), holder.what);
       }));
}

}  // namespace strobe::runtime
