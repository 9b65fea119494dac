#include "runtime/stage.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <numeric>

#include "base/text.h"
#include "base/transformed.h"
#include "base/try_to.h"
#include "onnx/graph/measures.h"
#include "onnx/lower.h"
#include "runtime/holders.h"
#include "runtime/room.h"

namespace strobe::runtime {
namespace {

// More than the concurrent Runs of any server; it only bounds the frames of abandoned streams.
constexpr size_t kMaxIdleFrames = 128;

// The rank that an input is said to have if it is its default, so that one guard settles both.
constexpr int64_t kRankOfDefault = -1;

// The facts of one Run. An input whose elements decide a shape is brought to the host once.
// A tape guards each input's rank and extents before it asks for what they bound.
class RunFacts {
 public:
  RunFacts(const onnx::Model& model, const Arguments& arguments, Backend& backend,
           const Queue& queue)
      : model_(model), arguments_(arguments), backend_(backend), queue_(queue) {}

  int64_t operator()(ir::Fact fact) {
    const std::span<const int64_t> shape = arguments_.input_shapes[fact.input];
    if (fact.kind == ir::Fact::Kind::Rank) {
      const std::vector<bool>& are_defaults = arguments_.are_defaults;
      const bool is_default = fact.input < std::ssize(are_defaults) && are_defaults[fact.input];
      return is_default ? kRankOfDefault : std::ssize(shape);
    }
    if (fact.kind == ir::Fact::Kind::Extent) return shape[fact.position];
    const DType type = model_.values[model_.inputs[fact.input]].type.value_or(DType::I64);
    std::vector<std::byte>& bytes = contents_[fact.input];
    if (bytes.empty()) {
      bytes.resize(std::accumulate(shape.begin(), shape.end(), byte_size(type), std::multiplies()));
      backend_.download(bytes.data(), arguments_.inputs[fact.input], std::ssize(bytes), queue_);
    }
    const Scalar element = read_scalar(type, bytes.data(), fact.position);
    return is_float(type) ? std::bit_cast<int64_t>(element.real) : element.integer;
  }

 private:
  const onnx::Model& model_;
  const Arguments& arguments_;
  Backend& backend_;
  const Queue& queue_;
  std::map<int, std::vector<std::byte>> contents_;
};

int64_t foreseen_fact(const onnx::Model& model, const std::vector<Foreseen>& inputs,
                      ir::Fact fact) {
  if (fact.input >= std::ssize(inputs)) throw Unforeseen();  // A measure's result.
  const Foreseen& input = inputs[fact.input];
  if (fact.kind == ir::Fact::Kind::Rank)
    return input.is_default ? kRankOfDefault : std::ssize(input.shape);
  if (fact.kind == ir::Fact::Kind::Extent) return input.shape[fact.position];
  if (!input.elements || is_float(model.values[model.inputs[fact.input]].type.value_or(DType::F32)))
    throw Unforeseen();
  return input.elements->at(fact.position);
}

auto reader_of(const onnx::Model& model, const std::vector<Foreseen>& inputs) {
  return std::bind_front(foreseen_fact, std::cref(model), std::cref(inputs));
}

}  // namespace

Stage::Stage(std::shared_ptr<Session> session, onnx::Model model,
             std::vector<ir::WeightPtr> defaults)
    : session_(std::move(session)),
      number_(session_->add_stage()),
      model_(std::move(model)),
      measured_(model_),
      defaults_(std::move(defaults)),
      noise_(model_),
      cache_(session_->options().max_plans) {
  for (onnx::Measure& measure : onnx::split_off_measures(measured_)) {
    measures_.push_back(
        {measure.inputs, std::make_unique<Stage>(session_, std::move(measure.model))});
  }
}

std::vector<const Stage*> Stage::measures() const {
  return transformed(measures_,
                     [](const Measure& each) -> const Stage* { return each.stage.get(); });
}

void Stage::run(const Arguments& arguments, const Queue& queue) {
  if (measures_.empty()) return run_measured(arguments, queue);
  Arguments all = arguments;
  std::deque<std::pair<std::vector<int64_t>, Block>> results;
  const auto add_result = [&](size_t, const std::vector<int64_t>& shape) {
    const int64_t bytes =
        std::accumulate(shape.begin(), shape.end(), byte_size(DType::I64), std::multiplies());
    const auto& [kept_shape, block] = results.emplace_back(
        shape, session_->backend().allocate(std::max<int64_t>(bytes, 1), queue));
    all.input_shapes.emplace_back(kept_shape);
    all.inputs.push_back(block.get());
    return block.get();
  };
  for (const Measure& measure : measures_) {
    Arguments own{.allocate_output = add_result};
    for (const int input : measure.inputs) {
      own.input_shapes.push_back(arguments.input_shapes[input]);
      own.inputs.push_back(arguments.inputs[input]);
    }
    measure.stage->run_measured(own, queue);
  }
  run_measured(all, queue);
}

void Stage::run_measured(const Arguments& arguments, const Queue& queue) {
  trace::Watch watch(session_.get(), number_, session_->options().nvtx);
  RunFacts facts(measured_, arguments, session_->backend(), queue);
  const FactReader read = std::ref(facts);
  std::vector<int64_t> values;
  ExecutablePtr executable = find_plan(read, values);
  if (!executable) {
    const int64_t start = trace::now_ns();
    executable = make_plan(read, values, queue);
    if (watch.is_on()) {
      const auto shape_text = [](std::span<const int64_t> shape) {
        return "(" + join(shape, "x") + ")";
      };
      trace::Watch::note({.name = trace::kPlanNote,
                          .time = {start, trace::now_ns()},
                          .input_shapes = join(arguments.input_shapes, ", ", shape_text)});
    }
  }

  // A Run that throws takes its frame with it.
  std::unique_ptr<Frame> frame = lease_frame(queue);
  const plan::Plan& plan = executable->plan;
  const bool is_resized = !frame->is_bound_to(executable, values);
  const bool needs_room = (is_resized || !frame->has_run()) && session_->backend().is_host();
  naming_holders(*executable->label, values, session_->weight_bytes(), [&] {
    if (is_resized) require_fit(*executable, values);
    std::vector<std::byte*> outputs;
    outputs.reserve(model_.outputs.size());
    for (const ir::Shape& shape : plan.output_shapes) {
      outputs.push_back(arguments.allocate_output(outputs.size(), resolve(shape, values)));
    }
    if (needs_room) secure_outputs_on_host(plan, values, outputs);
    frame->run(executable, values, arguments.inputs, outputs, queue, watch, noise_.next_keys());
  });
  ++runs_;
  return_frame(queue.stream, std::move(frame));
}

std::vector<Foreseen> Stage::foresee(const std::vector<Foreseen>& inputs) const {
  constexpr int64_t kMaxElements = 64;
  const FactReader read = reader_of(measured_, inputs);
  const ir::FactSource facts = [&](ir::Fact fact) { return ir::Size(read(fact)); };
  ir::Tape tape;
  const auto [with_defaults, shapes] = settle(read, facts, tape);
  std::vector<Foreseen> outputs;
  const auto note = [&](ir::Tensor tensor, ir::SizeEvaluator& sizes) {
    Foreseen& output = outputs.emplace_back(Foreseen{resolve(tensor.shape(), {})});
    if (is_float(tensor.type()) || element_count(tensor.shape()).sample() > kMaxElements) return;
    try_to([&] { output.elements = resolve(sizes.elements(tensor), {}); });
  };
  onnx::lower(with_defaults ? *with_defaults : measured_, shapes, facts, note);
  return outputs;
}

void Stage::plan_for(const std::vector<Foreseen>& inputs, const Queue& queue) {
  std::vector<int64_t> values;
  make_plan(reader_of(measured_, inputs), values, queue);
}

void Stage::prepare(const std::vector<Foreseen>& inputs, const Queue& queue) {
  std::vector<int64_t> values;
  const ExecutablePtr executable = make_plan(reader_of(measured_, inputs), values, queue);
  auto frame =
      prepared_frame_ ? std::move(prepared_frame_) : std::make_unique<Frame>(session_->backend());
  naming_holders(*executable->label, values, session_->weight_bytes(), [&] {
    require_fit(*executable, values);
    frame->bind(executable, values, queue);
  });
  session_->backend().wait(queue);
  prepared_frame_ = std::move(frame);
}

void Stage::require_fit(const Executable& executable, const std::vector<int64_t>& values) const {
  if (session_->backend().is_host()) require_room_on_host(executable.plan, values);
  require_bounded_work(session_->backend(), executable.plan, values);
}

ExecutablePtr Stage::make_plan(const FactReader& read, std::vector<int64_t>& values,
                               const Queue& queue) {
  const std::scoped_lock lock(planning_);
  // Another thread may just have made it.
  if (ExecutablePtr known = find_plan(read, values)) return known;
  // With no deadline: were the plan given up, the next Run would miss its deadline too.
  ExecutablePtr made = build_plan(read, {queue.stream, queue.parallel_for});
  require(made->tape->evaluate(read, values),
          "internal error: a plan does not fit the Run that it was made for");
  return made;
}

ExecutablePtr Stage::find_plan(const FactReader& read, std::vector<int64_t>& values) {
  return cache_.find([&](const Executable& known) { return known.tape->evaluate(read, values); });
}

Stage::Settled Stage::settle(const FactReader& read, const ir::FactSource& facts,
                             ir::Tape& tape) const {
  Settled settled{.shapes = std::vector<ir::Shape>(measured_.inputs.size())};
  auto& [with_defaults, shapes] = settled;
  for (int input = 0; input < std::ssize(shapes); ++input) {
    const ir::Fact of_rank{ir::Fact::Kind::Rank, input, 0};
    const int64_t rank = tape.variable(of_rank, read(of_rank)).pin();
    if (rank == kRankOfDefault) {
      if (!with_defaults) with_defaults = measured_;
      onnx::Value& value = with_defaults->values[measured_.inputs[input]];
      value.is_constant = true;
      value.weight = defaults_[input];
      value.dims = value.weight->dims();
      shapes[input].assign(value.dims->begin(), value.dims->end());
    }
    for (int64_t axis = 0; axis < rank; ++axis) {
      shapes[input].push_back(facts({ir::Fact::Kind::Extent, input, axis}));
    }
  }
  return settled;
}

ExecutablePtr Stage::build_plan(const FactReader& read, const Queue& queue) {
  auto tape = std::make_unique<ir::Tape>();
  FactHistory history = history_;  // Inputs that are refused must leave no trace.
  history.begin_plan();
  const ir::FactSource facts = [&](ir::Fact fact) {
    return history.size_for(fact, read(fact), *tape);
  };
  const auto [with_defaults, shapes] = settle(read, facts, *tape);
  const onnx::Model& model = with_defaults ? *with_defaults : measured_;
  ir::Graph graph = onnx::lower(model, shapes, facts);
  ExecutablePtr executable =
      session_->compile({model, shapes}, number_, std::move(graph), std::move(tape), queue);
  history_ = std::move(history);
  cache_.insert(executable);
  ++plans_built_;
  return executable;
}

std::unique_ptr<Frame> Stage::lease_frame(const Queue& queue) {
  const std::scoped_lock lock(frames_mutex_);
  if (prepared_frame_ && session_->inherits_frames(queue.stream)) return std::move(prepared_frame_);
  for (auto idle = idle_frames_.end(); idle != idle_frames_.begin();) {
    if ((--idle)->stream != queue.stream) continue;
    std::unique_ptr<Frame> frame = std::move(idle->frame);
    idle_frames_.erase(idle);
    return frame;
  }
  // Otherwise a server that starts a thread for each request would strand an arena every time.
  if (session_->backend().is_foreign(queue)) {
    std::erase_if(idle_frames_, [](const IdleFrame& idle) { return idle.thread.expired(); });
  }
  return std::make_unique<Frame>(session_->backend());
}

void Stage::return_frame(void* stream, std::unique_ptr<Frame> frame) {
  thread_local const auto this_thread = std::make_shared<char>();
  const std::scoped_lock lock(frames_mutex_);
  idle_frames_.push_back({stream, this_thread, std::move(frame)});
  if (idle_frames_.size() > kMaxIdleFrames) idle_frames_.erase(idle_frames_.begin());
}

void Stage::trim() {
  for (const Measure& measure : measures_) measure.stage->trim();
  const std::scoped_lock lock(frames_mutex_);
  idle_frames_.clear();
  prepared_frame_.reset();
}

}  // namespace strobe::runtime
