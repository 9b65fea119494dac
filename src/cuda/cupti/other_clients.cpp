#include "cuda/cupti/other_clients.h"

#include <algorithm>
#include <vector>

namespace strobe::cuda {
namespace {

thread_local std::optional<bool> host_tracing;

}  // namespace

void set_host_tracing(std::optional<bool> is_tracing) { host_tracing = is_tracing; }

std::optional<std::set<CUpti_ActivityKind>> enabled_kinds() {
  const auto ask = cupti().ActivityGetEnabledKinds;
  // Far more than there are. The header does not say whether the size counts kinds or bytes.
  constexpr uint32_t kRoom = 1024;
  std::vector<CUpti_ActivityKind> kinds(kRoom);
  uint32_t room = kRoom;
  uint32_t count = 0;
  if (ask == nullptr || ask(nullptr, kinds.data(), &room, &count) != CUPTI_SUCCESS)
    return std::nullopt;
  return std::set(kinds.begin(), kinds.begin() + std::min(count, kRoom));
}

std::optional<bool> is_other_tracing(const std::set<CUpti_ActivityKind>& own) {
  const std::optional<std::set<CUpti_ActivityKind>> kinds = enabled_kinds();
  if (!kinds || host_tracing.value_or(false)) return host_tracing;
  return !std::ranges::includes(own, *kinds);
}

bool is_tool_injected() { return path_from_environment("CUDA_INJECTION64_PATH").has_value(); }

}  // namespace strobe::cuda
