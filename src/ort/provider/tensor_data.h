#pragma once

#include <cstddef>

#include "ort/api.h"

// An allocator can tell ORT of a failure only by returning null, and the user then reads no more
// than "Allocation failed". Within a Run, only our own copies and partitions touch what it returns.
// There it returns a marked address instead, and the first of them raises the real reason.
namespace strobe::ort {

// Takes the status. Returns what the allocator should.
void* failed_allocation(OrtStatus* status, bool is_in_run) noexcept;

// Both throw the reason if the allocation failed.
std::byte* checked_address(const void* data);
std::byte* data_of(const OrtValue* tensor);

}  // namespace strobe::ort
