#pragma once

#include "cuda/runtime/stream.h"
#include "ort/api.h"

// Copies of ORT's tensors among the host, pinned memory and a GPU.
namespace strobe::ort {

// ORT releases it.
OrtDataTransferImpl* make_data_transfer();

// Whether ORT knows the tensor as a GPU's pinned memory.
bool is_pinned(const OrtValue* tensor);

// Throws if it has none: outside a Run, ORT does not notice that an allocation has failed.
std::byte* memory_of(const OrtValue* tensor);

// The host's tensor may be freed when it returns. It may also be changed, unless its memory is from
// Strobe's pinned allocator: that must wait for the stream.
void upload(cuda::Stream& stream, void* device, const OrtValue* tensor);

// ORT may write another tensor over a temporary, without freeing it first.
enum class Source : uint8_t { Kept, Temporary };

// When it returns, a target on the host may be read. A source there may be changed if it is a
// temporary, and otherwise as after `upload`.
void copy_tensor(const OrtValue* from, OrtValue* to, void* stream, Source life);

}  // namespace strobe::ort
