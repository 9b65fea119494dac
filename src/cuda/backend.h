#pragma once

#include <memory>

#include "cuda/runtime/device.h"

namespace strobe::cuda {

// As Backend::signature.
std::string signature_of(const Gpu& gpu);

std::unique_ptr<runtime::Backend> make_backend(std::shared_ptr<Device> device);

}  // namespace strobe::cuda
