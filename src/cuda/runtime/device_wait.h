#pragma once

#include <shared_mutex>

#include "cuda/api/gpu.h"

namespace strobe::cuda {

// Waits for all that anyone has queued on the GPU, and leaves other threads' captures intact.
void wait_for_all_work(const Gpu& gpu);

// Held while Strobe captures a graph.
std::shared_lock<std::shared_mutex> hold_off_device_waits();

}  // namespace strobe::cuda
