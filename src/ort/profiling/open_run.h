#pragma once

#include <list>
#include <memory>
#include <optional>

#include "base/thread_stack.h"
#include "ort/profiling/capture.h"
#include "trace/nvtx.h"

namespace strobe::ort {

// What a provider keeps on a Run's thread from OnRunStart to OnRunEnd. An exception within ORT
// skips the end. What is left then goes when its owner next asks on that thread, when any provider
// asks there after the owner has gone, or with the thread.
class OpenRun : public ThreadStacked<OpenRun> {
 public:
  explicit OpenRun(const std::shared_ptr<const void>& owner);

  // The owner's Run on this thread, or null. The owner releases a new one to leave it open.
  static std::unique_ptr<OpenRun> take(const void* owner) noexcept;

  std::optional<trace::NvtxRange> range;
  std::list<CapturedScope> scopes;
  int64_t start_ns = 0;

 private:
  const void* owner_;
  std::weak_ptr<const void> life_;
};

}  // namespace strobe::ort
