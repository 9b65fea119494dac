#include <gmock/gmock.h>

#include <array>

#include "run_stage.h"

namespace strobe::test {
namespace {

// Device addresses have this bit flipped, so the host faults if it follows one.
std::byte* flip(const void* address) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(address) ^ (uintptr_t{1} << 54);
  return reinterpret_cast<std::byte*>(bits);  // NOLINT(performance-no-int-to-ptr)
}

constexpr int64_t kAlignment = 16;

struct Counts {
  int allocations = 0;
  int binds = 0;
  int downloads = 0;
};

// The CPU device behind memory that only it may touch, as a GPU's is.
class OpaqueBackend final : public runtime::Backend {
 public:
  explicit OpaqueBackend(Counts& counts) : counts_(counts) {}

  std::string description() const override { return "opaque"; }
  int64_t alignment() const override { return kAlignment; }
  plan::Passes passes(const plan::Settings& settings) const override {
    return cpu_->passes(settings);
  }
  Block allocate(int64_t bytes, const runtime::Queue& queue) override {
    ++counts_.allocations;
    Block block = cpu_->allocate(bytes, queue);
    std::byte* address = flip(block.get());
    return {std::move(block), address};
  }
  Block upload(Block host, int64_t, const runtime::Queue&) override { return host; }
  void copy(std::byte* to, const std::byte* from, int64_t bytes,
            const runtime::Queue& queue) override {
    cpu_->copy(flip(to), flip(from), bytes, queue);
  }
  void download(std::byte* host, const std::byte* from, int64_t bytes,
                const runtime::Queue& queue) override {
    ++counts_.downloads;
    cpu_->download(host, flip(from), bytes, queue);
  }
  std::unique_ptr<runtime::Program> prepare(const plan::Plan& plan, runtime::WeightStore& weights,
                                            const runtime::Queue& queue) override {
    return std::make_unique<Program>(cpu_->prepare(plan, weights, queue), counts_);
  }

 private:
  struct Launcher final : runtime::Launcher {
    explicit Launcher(std::unique_ptr<runtime::Launcher> inner) : cpu(std::move(inner)) {}
    void resize(ir::TapeValues values, const runtime::Queue& queue) override {
      cpu->resize(values, queue);
    }
    void launch(std::span<std::byte* const> buffers, const runtime::Queue& queue,
                trace::Watch& watch) override {
      std::vector<std::byte*> flipped(buffers.size());
      std::ranges::transform(buffers, flipped.begin(), flip);
      cpu->launch(flipped, queue, watch);
    }
    std::unique_ptr<runtime::Launcher> cpu;
  };

  struct Program final : runtime::Program {
    Program(std::unique_ptr<runtime::Program> inner, Counts& all)
        : cpu(std::move(inner)), counts(all) {}
    std::unique_ptr<runtime::Launcher> bind(ir::TapeValues values,
                                            const runtime::Queue& queue) const override {
      ++counts.binds;
      return std::make_unique<Launcher>(cpu->bind(values, queue));
    }
    std::unique_ptr<runtime::Program> cpu;
    Counts& counts;
  };

  Counts& counts_;
  std::unique_ptr<runtime::Backend> cpu_ = cpu::make_backend({});
};

std::shared_ptr<runtime::Session> opaque_session(Counts& counts) {
  return std::make_shared<runtime::Session>(runtime::Options{},
                                            std::make_unique<OpaqueBackend>(counts));
}

TEST(Runtime, NeverTouchesDeviceMemoryAndASteadyRunAllocatesNothing) {
  ModelBuilder model;
  const int rows =
      model.node("rows", "Reshape", {model.input("x"), model.input("shape", DType::I64)});
  const int folded = model.node("negated", "Neg", {model.weight("w", {2, 1})});
  const int y = model.node("y", "Abs", {model.node("product", "MatMul", {rows, folded})});
  Counts counts;
  runtime::Stage stage(opaque_session(counts), model.finish(y));

  const std::vector<float> x{1, 0, 0, 1};
  const std::vector<int64_t> shape{-1, 2};
  const std::vector<int64_t> x_dims{4};
  const std::vector<int64_t> shape_dims{2};
  std::vector<float> result(2);
  const runtime::Arguments arguments{{x_dims, shape_dims},
                                     {flip(x.data()), flip(shape.data())},
                                     [&](size_t, const auto&) { return flip(result.data()); }};
  stage.run(arguments, {});
  counts = {};
  stage.run(arguments, {});

  EXPECT_THAT(result, testing::Pointwise(testing::FloatEq(), wave(2, 1)));
  EXPECT_EQ(counts.allocations, 0);
  EXPECT_EQ(counts.binds, 0);
  EXPECT_EQ(counts.downloads, 1);
}

// How many launchers it takes to run a vector of ones at each rank, and on each stream, in turn.
int binds_for(const std::vector<std::pair<size_t, int>>& ranks_and_streams) {
  ModelBuilder model;
  const int y = model.node("y", "Neg", {model.input("x")});
  Counts counts;
  runtime::Stage stage(opaque_session(counts), model.finish(y));
  alignas(kAlignment) float x = 1;
  alignas(kAlignment) float result = 0;
  std::array<char, 200> streams{};
  for (const auto& [rank, stream] : ranks_and_streams) {
    const std::vector<int64_t> dims(rank, 1);
    stage.run({{dims}, {flip(&x)}, [&](size_t, const auto&) { return flip(&result); }},
              {&streams.at(stream)});
  }
  return counts.binds;
}

TEST(Runtime, AFrameKeepsTheLaunchersOfFourPlans) {
  EXPECT_EQ(binds_for({{1, 0}, {2, 0}, {3, 0}, {4, 0}, {1, 0}}), 4);
  EXPECT_EQ(binds_for({{1, 0}, {2, 0}, {3, 0}, {4, 0}, {5, 0}, {1, 0}}), 6);
}

TEST(Runtime, TheFramesOfAbandonedStreamsAreDropped) {
  std::vector<std::pair<size_t, int>> runs(200);
  for (int stream = 0; stream < 200; ++stream) runs[stream] = {1, stream};
  runs.insert(runs.end(), {{1, 199}, {1, 0}});
  EXPECT_EQ(binds_for(runs), 201);
}

TEST(Runtime, MisalignedTensorsAreCopied) {
  ModelBuilder model;
  const int y = model.node("y", "Neg", {model.input("x")});
  Counts counts;
  runtime::Stage stage(opaque_session(counts), model.finish(y));
  alignas(kAlignment) std::array<float, 8> memory{0, 1, 2, 0, 0, 0, 0, 0};
  const std::vector<int64_t> dims{2};
  stage.run({{dims}, {flip(&memory[1])}, [&](size_t, const auto&) { return flip(&memory[5]); }},
            {});
  EXPECT_THAT(memory, testing::ElementsAre(0, 1, 2, 0, 0, -1, -2, 0));
  EXPECT_EQ(counts.allocations, 2);
}

TEST(Runtime, APackedWeightIsHeldOnceForAllPlans) {
  ModelBuilder builder;
  const int w = builder.weight("w", {40, 50});
  const onnx::Model model = builder.finish(builder.node("y", "MatMul", {builder.input("x"), w}));
  const ir::WeightPtr weight = model.values[w].weight;
  const std::weak_ptr<std::byte> plain = weight->bytes();
  runtime::Stage stage(cpu_session(), model);

  run(stage, {3, 40});
  EXPECT_TRUE(plain.expired());
  // If a second plan packed again, it would pack these zeros.
  const Block restored = weight->bytes();
  auto* values = reinterpret_cast<float*>(restored.get());
  EXPECT_THAT(std::vector(values, values + 2000), testing::ElementsAreArray(wave(2000, 1)));
  std::fill_n(values, 2000, 0.0F);
  EXPECT_THAT(run(stage, {5, 40}), testing::Each(testing::Ne(0)));
  EXPECT_EQ(stage.plans_built(), 2);
}

TEST(Runtime, AChainOfProductsTakesTwoSlots) {
  ModelBuilder model;
  int x = model.input("x");
  const int w = model.weight("w", {64, 64});
  for (int layer = 0; layer < 10; ++layer) x = model.node(std::to_string(layer), "MatMul", {x, w});
  runtime::Stage stage(cpu_session(), model.finish(x));
  run(stage, {8, 64});
  EXPECT_TRUE(stage.plans()[0]->plan.arena_bytes.is(int64_t{2} * 8 * 64 * 4));
}

}  // namespace
}  // namespace strobe::test
