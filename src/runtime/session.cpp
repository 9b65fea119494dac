#include "runtime/session.h"

#include "base/error.h"
#include "plan/planner.h"
#include "runtime/frame.h"
#include "runtime/holders.h"
#include "runtime/room.h"

namespace strobe::runtime {

Session::Session(Options options, std::unique_ptr<Backend> backend, Preview preview)
    : options_(std::move(options)),
      backend_(std::move(backend)),
      preview_(std::move(preview)),
      weights_(*backend_) {}

void Session::set_precision(const std::string& precision) {
  options_.precision = parse_options({{"precision", precision}}).precision;
}

ir::WeightPtr Session::add_weight(std::string name, DType type, std::vector<int64_t> dims,
                                  ir::Weight::Contents contents) {
  const std::scoped_lock lock(planning_);
  ir::WeightPtr weight = weights_.add(std::move(name), type, std::move(dims), std::move(contents));
  if (weight->is_held()) weight_bytes_ += weight->byte_count();
  return weight;
}

ExecutablePtr Session::compile(const Source& source, int stage, ir::Graph graph,
                               std::unique_ptr<ir::Tape> tape, const Queue& queue) {
  const std::scoped_lock lock(planning_);
  auto executable = std::make_shared<Executable>();
  plan::Settings settings{.fusion = options_.fusion,
                          .half = named_half(options_),
                          .chooses_half = options_.precision == "auto"};
  settings.fold = [&](const ir::Graph& constant) {
    return weights_.folded(
        constant, [&] { return compute_constant(constant, stage, queue); }, queue);
  };
  if (preview_.describe) {
    const plan::Plan other = plan::make_plan(graph, preview_.passes(settings), settings);
    executable->preview = preview_.describe(other, tape->samples(), queue);
  }
  if (options_.keep_plan_text) {
    settings.listing = [&](std::string_view form, const std::string& text) {
      executable->text += fmt::format("== {}\n{}", form, text);
    };
  }
  executable->plan = plan::make_plan(std::move(graph), backend_->passes(settings), settings);
  if (settings.listing) settings.listing("tape", tape->print());
  tape->seal();
  executable->tape = std::move(tape);
  executable->label = label_plan({stage, ++plans_}, executable->plan, source, backend_->has_tf32());
  naming_holders(*executable->label, executable->tape->samples(), weight_bytes_, [&] {
    executable->program = backend_->prepare(executable->plan, weights_, queue);
  });
  const WeightStore::Bytes bytes = weights_.bytes();
  weight_bytes_ = bytes.all;
  shared_weight_bytes_ = bytes.shared;
  return executable;
}

// Constants are computed by the device's own kernels, so folding changes no result.
Block Session::compute_constant(const ir::Graph& graph, int stage, const Queue& queue) {
  auto executable = std::make_shared<Executable>();
  const plan::Settings settings{options_.fusion};
  executable->plan = plan::make_plan(graph, backend_->passes(settings), settings);
  require_bounded_work(*backend_, executable->plan, {});
  // What a constant is made from is seldom needed again, and must not stay on the device.
  WeightStore ingredients(*backend_, true);
  executable->program = backend_->prepare(executable->plan, ingredients, queue);

  executable->label =
      label_plan({stage, 0, true}, executable->plan, {{}, {}}, backend_->has_tf32());

  const ir::Value& result = graph[graph.outputs[0].value];
  const int64_t bytes = element_count(result.shape).sample() * byte_size(result.type);
  const Block output = backend_->allocate(bytes, queue);
  Frame frame(*backend_);
  trace::Watch watch(this, stage, false);
  frame.run(executable, {}, {}, std::vector{output.get()}, queue, watch);
  Block host = allocate_host(bytes);
  backend_->download(host.get(), output.get(), bytes, queue);
  return host;
}

}  // namespace strobe::runtime
