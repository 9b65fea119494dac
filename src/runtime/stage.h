#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "ir/size_evaluator.h"
#include "onnx/graph/model.h"
#include "runtime/fact_history.h"
#include "runtime/frame.h"
#include "runtime/noise.h"
#include "runtime/plan_cache.h"
#include "runtime/session.h"

namespace strobe::runtime {

// One Run's tensors, row-major and on the device.
struct Arguments {
  std::vector<std::span<const int64_t>> input_shapes;
  std::vector<const std::byte*> inputs;
  std::function<std::byte*(size_t output, const std::vector<int64_t>& shape)> allocate_output;
  // For the first inputs, whether each is the stage's default for it.
  std::vector<bool> are_defaults;
};

// A tensor of a Run that has yet to come.
struct Foreseen {
  std::vector<int64_t> shape;
  std::optional<std::vector<int64_t>> elements;  // Of a few integers that follow from shapes.
  bool is_default = false;
};

// Thrown where a shape depends on data that is not foreseen.
class Unforeseen : public std::exception {};

// One partition of the model. It is planned on the first Run with each family of shapes, or
// beforehand. Any number of threads may run it at once.
class Stage {
 public:
  // `defaults` has a weight, or null, for each of the model's first inputs. Runs that bring a
  // default get plans in which it is a constant.
  Stage(std::shared_ptr<Session> session, onnx::Model model,
        std::vector<ir::WeightPtr> defaults = {});

  void run(const Arguments& arguments, const Queue& queue);

  // The outputs of a Run with these inputs. It touches no device, and leaves no trace.
  std::vector<Foreseen> foresee(const std::vector<Foreseen>& inputs) const;
  // Makes the plan for such a Run, and packs its weights.
  void plan_for(const std::vector<Foreseen>& inputs, const Queue& queue);
  // Does all for such a Run but launch it. Only while the session is being made.
  void prepare(const std::vector<Foreseen>& inputs, const Queue& queue);

  // Frees the frames that no Run is using.
  void trim();

  const Session& session() const { return *session_; }
  const onnx::Model& model() const { return model_; }
  // Null if the input has none.
  ir::WeightPtr default_of(size_t input) const {
    return input < defaults_.size() ? defaults_[input] : nullptr;
  }
  // The stages that run first, one for each node whose shape depends on its inputs' contents.
  std::vector<const Stage*> measures() const;
  int64_t plans_built() const { return plans_built_; }
  int64_t runs() const { return runs_; }
  // Most recently used first.
  std::vector<ExecutablePtr> plans() const { return cache_.all(); }

 private:
  using FactReader = std::function<int64_t(ir::Fact)>;

  struct Measure {
    std::vector<int> inputs;  // Positions among this stage's.
    std::unique_ptr<Stage> stage;
  };

  struct IdleFrame {
    void* stream;
    std::weak_ptr<const void> thread;  // Expires as the thread that last ran it ends.
    std::unique_ptr<Frame> frame;
  };

  // A model with its defaults as constants, if a Run brings any, and the shapes of its inputs.
  struct Settled {
    std::optional<onnx::Model> with_defaults;
    std::vector<ir::Shape> shapes;
  };

  Settled settle(const FactReader& read, const ir::FactSource& facts, ir::Tape& tape) const;
  ExecutablePtr make_plan(const FactReader& read, std::vector<int64_t>& values, const Queue& queue);
  void require_fit(const Executable& executable, const std::vector<int64_t>& values) const;
  void run_measured(const Arguments& arguments, const Queue& queue);
  ExecutablePtr find_plan(const FactReader& read, std::vector<int64_t>& values);
  ExecutablePtr build_plan(const FactReader& read, const Queue& queue);
  std::unique_ptr<Frame> lease_frame(const Queue& queue);
  void return_frame(void* stream, std::unique_ptr<Frame> frame);

  std::shared_ptr<Session> session_;
  int number_;
  onnx::Model model_;
  // The model with the measures' results as further inputs, which is what gets planned.
  onnx::Model measured_;
  std::vector<ir::WeightPtr> defaults_;
  std::vector<Measure> measures_;
  Noise noise_;
  PlanCache cache_;
  std::atomic<int64_t> plans_built_ = 0;
  std::atomic<int64_t> runs_ = 0;

  std::mutex planning_;
  FactHistory history_;

  std::mutex frames_mutex_;
  // A frame's work may still be queued, so only its own stream may use it again. Oldest first.
  std::vector<IdleFrame> idle_frames_;
  std::unique_ptr<Frame> prepared_frame_;  // It has never run.
};

}  // namespace strobe::runtime
