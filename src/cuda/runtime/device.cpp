#include "cuda/runtime/device.h"

#include <set>

#include "base/transformed.h"
#include "cuda/libraries/attention.h"
#include "cuda/libraries/convolution.h"

namespace strobe::cuda {
namespace {

void launch_kernel(const KernelLaunch& kernel, CUfunction function, CUdeviceptr flags,
                   const Launch& launch) {
  const auto value_of = [&](const Argument& argument, int phase) -> uint64_t {
    switch (argument.kind) {
      case Argument::Kind::Buffer: return to_device(launch.buffers[argument.value]);
      case Argument::Kind::Workspace: return to_device(launch.workspace);
      case Argument::Kind::Faults: return flags;
      case Argument::Kind::Phase: return phase;
      case Argument::Kind::Number: break;
    }
    return argument.value;
  };
  thread_local std::vector<uint64_t> values;
  thread_local std::vector<void*> pointers;
  values.resize(kernel.arguments.size());
  pointers.resize(kernel.arguments.size());
  for (int phase = 0; phase < kernel.phases; ++phase) {
    for (size_t i = 0; i < kernel.arguments.size(); ++i) {
      values[i] = value_of(kernel.arguments[i], phase);
      pointers[i] = &values[i];
    }
    check(driver().LaunchKernel(function, kernel.blocks, 1, 1, kernel.threads, 1, 1, 0,
                                launch.stream, pointers.data(), nullptr),
          "launch a kernel");
  }
}

}  // namespace

void enqueue_actions(const Actions& actions, std::span<const CUfunction> functions,
                     CUdeviceptr flags, const Launch& launch) {
  auto function = functions.begin();
  for (const Action& action : actions) {
    if (const auto* call = std::get_if<LibraryCall>(&action)) {
      call->enqueue(launch);
      continue;
    }
    const auto& kernel = std::get<KernelLaunch>(action);
    launch_kernel(kernel, *function++, flags, launch);
    flags += kernel.checks.size() * sizeof(int64_t);
  }
}

Device::Device(const Gpu& gpu, const runtime::Options& options, Warn warn)
    : gpu_(gpu),
      options_(options),
      warn_(std::move(warn)),
      pool_(std::make_shared<Pool>(gpu, Pool::Kind::Device, options.gpu_mem_limit)),
      compiler_(gpu.architecture, options, warn_),
      gemms_(gpu, options.use_tf32),
      cudnn_plans_(gpu),
      tuner_(*this) {}

// Queued work may still need the kernels and handles.
Device::~Device() {
  if (!Stream::busy(gpu_).empty()) release_in_context(gpu_, [&] { Stream::wait_for_all(gpu_); });
  // Weights that other sessions share keep the pool.
  release_in_context(gpu_, [&] { pool_->trim(); });
}

Block Device::upload(const std::byte* host, int64_t bytes, const runtime::Queue& queue) {
  Block block = pool_->allocate_exactly(bytes);
  if (bytes == 0) return block;
  const std::shared_ptr<Stream> stream = Stream::of(gpu_, queue.stream);
  // Not staged: it is waited for anyway, and pinning every weight's size would keep much memory.
  stream->submit([&](CUstream handle) {
    check(driver().MemcpyHtoDAsync(to_device(block.get()), host, bytes, handle), "copy a weight");
  });
  stream->wait();
  return block;
}

std::vector<CUfunction> Device::load(const std::vector<const KernelLaunch*>& kernels,
                                     const runtime::Queue& queue) {
  const std::scoped_lock lock(loading_);
  std::vector<std::string> sources;
  std::vector<std::string> names;
  std::set<std::string_view> listed;
  for (const KernelLaunch* kernel : kernels) {
    if (kernels_.contains(kernel->source) || !listed.insert(kernel->source).second) continue;
    sources.push_back(kernel->source);
    names.push_back(kernel->name);
  }
  const std::vector<Compiled> images = compiler_.compile(sources, queue);
  for (size_t i = 0; i < images.size(); ++i) {
    CUmodule module = nullptr;
    const CUresult result = driver().ModuleLoadData(&module, images[i].image.data());
    require(result != CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
            "the driver is older than NVRTC {}; upgrade the driver", nvrtc_version());
    check(result, "load a kernel");
    Loaded loaded{own(gpu_, module, driver().ModuleUnload)};
    check(driver().ModuleGetFunction(&loaded.function, module, names[i].c_str()), "find a kernel");
    kernels_[sources[i]] = std::move(loaded);
  }
  return transformed(kernels, [&](auto* kernel) { return kernels_.at(kernel->source).function; });
}

std::pair<std::unique_lock<std::mutex>, CUstream> Device::lease_capture_stream() {
  std::unique_lock lock(capturing_);
  if (!capture_stream_) capture_stream_ = make_stream(gpu_);
  return {std::move(lock), capture_stream_.get()};
}

bool Device::is_captured(CUstream stream) const {
  if (options_.user_compute_stream == 0) return false;
  CUstreamCaptureStatus status{};
  check(driver().StreamIsCapturing(stream, &status), "query a stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

Libraries Device::libraries(CUstream stream) {
  const auto find_gemm = [this](const Gemm& gemm) {
    std::optional<LibraryCall> call = gemms_.find(gemm);
    if (!call && !gemm.bias && !gemm.c && !gemm.relu && gemm.algorithm.empty()) {
      warn(fmt::format("cuBLASLt has no algorithm for some {} matmuls, so they use a slower kernel",
                       gemm.a.type));
    }
    return call;
  };
  return {
      find_gemm,
      [=, this](const Convolution& convolution) { return convolution_call(convolution, stream); },
      [=, this](const Attention& attention) { return attention_call(attention, stream); }};
}

std::optional<LibraryCall> Device::convolution_call(const Convolution& convolution,
                                                    CUstream stream) {
  if (!options_.enable_cudnn) return std::nullopt;
  std::string reason =
      fmt::format("cuDNN has no engine for some of type {}", convolution.operand_type);
  try {
    if (auto call = find_convolution(convolution, cudnn_plans_, stream, options_.use_tf32))
      return call;
  } catch (const Error& error) {
    reason = error.what();
  }
  // One with a bias is tried again without.
  if (!convolution.bias && convolution.algorithm.empty())
    warn("convolutions use a slower kernel, because " + reason);
  return std::nullopt;
}

std::optional<LibraryCall> Device::attention_call(const Attention& attention, CUstream stream) {
  if (!options_.enable_cudnn) return std::nullopt;
  try {
    return find_attention(attention, cudnn_plans_, stream, compiler_);
  } catch (const Error&) {
    return std::nullopt;  // Our own kernel is not much slower.
  }
}

}  // namespace strobe::cuda
