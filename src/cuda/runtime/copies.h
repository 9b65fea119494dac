#pragma once

#include "cuda/runtime/stream.h"

// Copies in stream order. Zero bytes are allowed.
namespace strobe::cuda {

// The host's bytes may be reused as soon as this returns.
void copy_to_device(Stream& stream, void* device, const void* host, int64_t bytes);
// With no staging copy, so the host's bytes must stay until the stream has been waited for.
void copy_from_pinned(Stream& stream, void* device, const void* host, int64_t bytes);
// The bytes are there only after the stream has been waited for.
void copy_to_host(Stream& stream, void* host, const void* device, int64_t bytes);
void copy_on_device(Stream& stream, void* to, const void* from, int64_t bytes);
void fill_with_zeros(Stream& stream, void* device, int64_t bytes);

}  // namespace strobe::cuda
