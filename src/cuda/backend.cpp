#include "cuda/backend.h"

#include <type_traits>

#include "base/text.h"
#include "cuda/passes/passes.h"
#include "cuda/runtime/copies.h"
#include "cuda/runtime/launcher.h"
#include "runtime/weight_store.h"

namespace strobe::cuda {
namespace {

template <typename T>
T scaled(T weight, T scale) {
  if constexpr (std::is_class_v<T>) {
    return T::from(weight.to_float() * scale.to_float());
  } else if constexpr (std::is_floating_point_v<T>) {
    return weight * scale;
  } else {
    fail("internal error: a convolution of integers reached the GPU");
  }
}

// Constant filters, channels-last and with the scale multiplied in, on the host.
Block pack_filters(const plan::ConvCall& call, const plan::Plan& plan, int64_t bytes) {
  const ir::WeightPtr& weight = plan.buffers[call.filters.buffer].weight;
  const ir::Affine& address = call.filters.address;
  const Block source = weight->bytes();
  const std::optional<plan::Access> factors = linear_head(call.epilogue).scale;
  const Block scales = factors ? plan.buffers[factors->buffer].weight->bytes() : nullptr;
  const int64_t first_scale = factors ? factors->address.offset.sample() : 0;
  const std::vector<int64_t> taps =
      offsets_of(std::span(call.filter_shape).subspan(2), address, 2, {});
  Block packed = allocate_host(bytes);
  with_type(weight->type(), [&]<typename T>(T) {
    T* to = reinterpret_cast<T*>(packed.get());
    for (int64_t filter = 0; filter < call.filter_shape[0].sample(); ++filter) {
      const T* from = reinterpret_cast<const T*>(source.get()) + address.offset.sample() +
                      filter * address.stride(0).sample();
      const T* scale =
          scales ? reinterpret_cast<const T*>(scales.get()) + first_scale + filter : nullptr;
      for (const int64_t tap : taps) {
        for (int64_t channel = 0; channel < call.filter_shape[1].sample(); ++channel) {
          const T value = from[tap + channel * address.stride(1).sample()];
          *to++ = scale != nullptr ? scaled(value, *scale) : value;
        }
      }
    }
  });
  return packed;
}

class GpuProgram final : public runtime::Program {
 public:
  GpuProgram(Device& device, const plan::Plan& plan, runtime::WeightStore& store,
             const runtime::Queue& queue)
      : device_(device), plan_(plan), weights_(plan_.buffers().size()) {
    for (const auto& [call, filters] : plan_.filters()) {
      if (filters.is_constant) weights_[filters.buffer] = upload_filters(*call, store, queue);
    }
    for (size_t step = 0; step < plan.steps.size(); ++step) {
      for (const int id : plan_.buffers_of(step)) {
        if (const ir::WeightPtr& weight = plan_.buffers()[id].weight)
          weights_[id] = store.plain(weight, queue);
      }
    }
  }

  std::unique_ptr<runtime::Launcher> bind(ir::TapeValues values,
                                          const runtime::Queue& queue) const override {
    return make_launcher(device_, plan_, weights_, values, queue);
  }

 private:
  Block upload_filters(const plan::ConvCall& call, runtime::WeightStore& store,
                       const runtime::Queue& queue) {
    const std::vector<plan::Buffer>& buffers = plan_.buffers();
    const ir::WeightPtr& weight = buffers[call.filters.buffer].weight;
    std::string recipe = fmt::format("channels last {}[{}] at {}", weight->type(),
                                     join(call.filter_shape), call.filters.address);
    if (const auto scale = linear_head(call.epilogue).scale) {
      recipe +=
          fmt::format(" times {} at {}", buffers[scale->buffer].weight->digest({}), scale->address);
    }
    const int64_t bytes = element_count(call.filter_shape).sample() * byte_size(weight->type());
    const auto pack = [&] {
      return device_.upload(pack_filters(call, plan_.plan(), bytes).get(), bytes, queue);
    };
    return store.packed(weight, {recipe, bytes, pack}, queue);
  }

  Device& device_;
  GpuPlan plan_;
  std::vector<Block> weights_;
};

class GpuBackend final : public runtime::Backend {
 public:
  explicit GpuBackend(std::shared_ptr<Device> device)
      : device_(std::move(device)), gpu_(device_->gpu()) {}

  std::string description() const override {
    return fmt::format("cuda:{} ({})", gpu_.ordinal, gpu_.name);
  }
  plan::Passes passes(const plan::Settings& settings) const override {
    return gpu_passes(settings, device_->card(), device_->options());
  }
  bool is_host() const override { return false; }
  bool has_tf32() const override { return device_->options().use_tf32 && gpu_.architecture >= 80; }
  bool has_half(DType type) const override { return device_->card().has_half(type); }
  int64_t alignment() const override { return kBufferAlignment; }

  std::optional<runtime::MemoryUse> memory_use() const override { return device_->pool()->use(); }
  int64_t compilations() const override { return device_->compilations(); }
  double tuning_seconds() const override { return device_->tuner().seconds_spent(); }
  std::map<std::string_view, int64_t> choices() const override {
    return device_->choices().counts();
  }
  void trim() override {
    device_->pool()->trim();
    pinned_pool(gpu_).trim();
  }
  void use_entries(const std::shared_ptr<CacheEntries>& entries) override {
    device_->compiler().use_entries(entries);
  }
  std::string signature() const override { return signature_of(gpu_); }
  void wait(const runtime::Queue& queue) override { Stream::of(gpu_, queue.stream)->wait(); }
  bool is_foreign(const runtime::Queue& queue) const override {
    return !Stream::of(gpu_, queue.stream)->is_managed();
  }

  Block allocate(int64_t bytes, const runtime::Queue& queue) override {
    return device_->pool()->allocate(bytes, Stream::of(gpu_, queue.stream).get());
  }
  Block upload(Block host, int64_t bytes, const runtime::Queue& queue) override {
    return device_->upload(host.get(), bytes, queue);
  }
  Block borrow(Block block, int64_t bytes) override {
    return device_->pool()->borrow(std::move(block), bytes);
  }
  void write(std::byte* to, std::span<const std::byte> host, const runtime::Queue& queue) override {
    const std::shared_ptr<Stream> stream = Stream::of(gpu_, queue.stream);
    stream->submit([&](CUstream handle) {
      require(!device_->is_captured(handle),
              "a graph of your own would repeat the model's random numbers; run it outside the "
              "capture, where Strobe replays its own graph, or make the noise an input");
    });
    copy_to_device(*stream, to, host.data(), std::ssize(host));
  }
  void copy(std::byte* to, const std::byte* from, int64_t bytes,
            const runtime::Queue& queue) override {
    copy_on_device(*Stream::of(gpu_, queue.stream), to, from, bytes);
  }
  void download(std::byte* host, const std::byte* from, int64_t bytes,
                const runtime::Queue& queue) override {
    const std::shared_ptr<Stream> stream = Stream::of(gpu_, queue.stream);
    copy_to_host(*stream, host, from, bytes);
    stream->finish();
  }

  std::unique_ptr<runtime::Program> prepare(const plan::Plan& plan, runtime::WeightStore& weights,
                                            const runtime::Queue& queue) override {
    return std::make_unique<GpuProgram>(*device_, plan, weights, queue);
  }

 private:
  std::shared_ptr<Device> device_;
  const Gpu& gpu_;
};

}  // namespace

std::string signature_of(const Gpu& gpu) {
  return fmt::format("{} with driver {} and NVRTC {}", gpu.name, driver().version, nvrtc_version());
}

std::unique_ptr<runtime::Backend> make_backend(std::shared_ptr<Device> device) {
  return std::make_unique<GpuBackend>(std::move(device));
}

}  // namespace strobe::cuda
