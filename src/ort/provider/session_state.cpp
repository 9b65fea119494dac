#include "ort/provider/session_state.h"

#include "base/transformed.h"

namespace strobe::ort {
namespace {

// A custom operator may run another session within a Run.
thread_local std::map<const SessionState*, runtime::Deadline> deadlines;

Json describe_plan(const runtime::Executable& executable) {
  Json steps = Json::array();
  for (const trace::StepLabel& label : executable.label->steps) {
    steps.push_back({{"name", label.name},
                     {"op_name", label.op_name},
                     {"type", label.type},
                     {"nodes", label.nodes}});
  }
  Json nodes = Json::array();
  for (const trace::NodeFate& node : executable.label->nodes) {
    nodes.push_back({{"node", node.name}, {"op", node.op}, {"fate", node.fate}});
  }
  return {{"steps", steps},
          {"fates", nodes},
          {"text", executable.text},
          {"read_inputs", executable.tape->inputs_read()},
          {"gpu_plan", executable.preview.empty() ? Json() : Json::parse(executable.preview)}};
}

Json describe_stage(const runtime::Stage& stage) {
  const auto plan = [](const runtime::ExecutablePtr& each) { return describe_plan(*each); };
  return {{"nodes", transformed(stage.model().nodes, &onnx::Node::name)},
          {"runs", stage.runs()},
          {"plans_built", stage.plans_built()},
          {"plans", transformed(stage.plans(), plan)}};
}

}  // namespace

void SessionState::set_session(const std::shared_ptr<runtime::Session>& session,
                               const cuda::Gpu* gpu) {
  const Json device = gpu != nullptr
                          ? ort::describe(*gpu)
                          : Json{{"kind", "cpu"}, {"name", session->backend().description()}};
  const auto memory = [&known = *session]() -> std::optional<trace::Memory> {
    const auto use = known.backend().memory_use();
    if (!use) return std::nullopt;
    return trace::Memory{use->used, use->held, known.weight_bytes()};
  };
  session_ = session;
  runs_ = std::make_shared<RunScopes>(Subject{
      .identity = session,
      .gpu = gpu,
      .nvtx = session->options().nvtx,
      .outline = outline_,
      .settings = {{"device", device}, {"options", runtime::option_values(session->options())}},
      .memory = memory});
}

void SessionState::add_stage(std::shared_ptr<runtime::Stage> stage) {
  const std::scoped_lock lock(mutex_);
  stages_.push_back(std::move(stage));
}

void SessionState::warn_once(const std::string& text) {
  if (const std::scoped_lock lock(mutex_); !warnings_.insert(text).second) return;
  warn(*logger_, "Strobe: " + text);
}

runtime::Deadline SessionState::deadline() const {
  const auto found = deadlines.find(this);
  return found != deadlines.end() ? found->second : runtime::Deadline();
}

void SessionState::set_deadline(const runtime::Deadline& deadline) const {
  if (deadline.is_set()) {
    deadlines[this] = deadline;
  } else {
    deadlines.erase(this);
  }
}

void SessionState::trim() {
  const std::scoped_lock lock(mutex_);
  for (const auto& stage : stages_) stage->trim();
  session_->backend().trim();
}

std::string SessionState::describe() const {
  Json result{{"device", session_->backend().description()},
              {"compilations", session_->backend().compilations()},
              {"tuning_seconds", session_->backend().tuning_seconds()},
              {"choices", session_->backend().choices()},
              {"memory", nullptr},
              {"declined", ort::describe(outline_->declined())},
              {"partitions", Json::array()}};
  const std::scoped_lock lock(mutex_);
  if (const auto memory = session_->backend().memory_use()) {
    result["memory"] = {{"used", memory->used},
                        {"held", memory->held},
                        {"peak", memory->peak},
                        {"graphs", memory->graphs},
                        {"weights", session_->weight_bytes()},
                        {"shared_weights", session_->shared_weight_bytes()}};
  }
  result["warnings"] = warnings_;
  for (const auto& stage : stages_) {
    for (const runtime::Stage* measure : stage->measures())
      result["partitions"].push_back(describe_stage(*measure));
    result["partitions"].push_back(describe_stage(*stage));
  }
  return dump(result);
}

}  // namespace strobe::ort
