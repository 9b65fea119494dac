#include "ort/provider/tensor_data.h"

#include <cstdint>
#include <mutex>

#include "base/error.h"

namespace strobe::ort {
namespace {

// No memory has these top bits, and ORT may add any tensor's offset without changing them.
constexpr uintptr_t kMarkShift = 56;
constexpr uintptr_t kMark = 0x7E;

struct LastFailure {
  std::mutex mutex;
  OrtStatus* status = nullptr;
} last_failure;

}  // namespace

void* failed_allocation(OrtStatus* status, bool is_in_run) noexcept {
  const std::scoped_lock lock(last_failure.mutex);
  if (last_failure.status != nullptr) Ort::GetApi().ReleaseStatus(last_failure.status);
  last_failure.status = status;
  if (!is_in_run) return nullptr;
  return reinterpret_cast<void*>(kMark << kMarkShift);  // NOLINT(performance-no-int-to-ptr)
}

std::byte* checked_address(const void* data) {
  if (reinterpret_cast<uintptr_t>(data) >> kMarkShift == kMark) {
    const std::scoped_lock lock(last_failure.mutex);
    if (last_failure.status != nullptr)
      throw OutOfMemory(Ort::GetApi().GetErrorMessage(last_failure.status));
  }
  return static_cast<std::byte*>(const_cast<void*>(data));
}

std::byte* data_of(const OrtValue* tensor) {
  return checked_address(Ort::ConstValue(tensor).GetTensorRawData());
}

}  // namespace strobe::ort
