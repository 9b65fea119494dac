#include "ort/profiling/recording_counts.h"

#include <algorithm>

#include "base/transformed.h"

namespace strobe::ort {
namespace {

Json with_latencies(Json workload, const trace::Latencies& latencies) {
  workload["runs"] = latencies.runs;
  workload["total_ns"] = latencies.total_ns;
  return workload;
}

}  // namespace

RecordingCounts::RecordingCounts(const std::vector<std::weak_ptr<RunScopes>>& sessions) {
  for (const std::weak_ptr<RunScopes>& known : sessions) {
    const std::shared_ptr<RunScopes> runs = known.lock();
    require(runs && !runs->subject().is_observed,
            "only live sessions that use Strobe can be counted; start a recording of those");
    const std::shared_ptr<const Outline>& outline = runs->subject().outline;
    const std::vector<trace::NamedShape> inputs = outline->workload_inputs();
    sessions_.push_back(
        {runs->number(), runs, outline, inputs, std::make_unique<trace::Tally>(inputs)});
  }
}

void RecordingCounts::add(const trace::Batch& batch) {
  const auto found = std::ranges::find(sessions_, batch.key().first, &Counted::number);
  if (found != sessions_.end()) found->tally->add(batch);
}

Json RecordingCounts::describe_sessions() const {
  return transformed(sessions_, [](const Counted& session) {
    Json whole = session.outline->describe(true);
    whole["session"] = session.number;
    return whole;
  });
}

Json RecordingCounts::describe(const trace::Losses& losses) const {
  return {{"bounds_ns", trace::kLatencyBoundsNs},
          {"lost_records", losses.steps + losses.records + losses.untimed},
          {"sessions", transformed(sessions_, &Counted::describe)}};
}

Json RecordingCounts::Counted::describe() const {
  const trace::Counts counts = tally->counts();
  Json workloads = Json::array();
  for (const auto& [shapes, latencies] : counts.workloads) {
    Json named = Json::object();
    for (const auto& [place, shape] : shapes) named[inputs[place].name] = shape;
    workloads.push_back(with_latencies({{"inputs", named}}, latencies));
  }
  for (const auto& [power, latencies] : counts.ranges) {
    workloads.push_back(with_latencies({{"log2_size", power}}, latencies));
  }
  Json nodes = Json::array();  // An ordered object would search all its members for each new one.
  for (const auto& [node, ns] : counts.node_ns)
    nodes.push_back(Json::array({node, static_cast<int64_t>(ns)}));
  Json result{{"session", number},
              {"workloads", std::move(workloads)},
              {"node_ns", std::move(nodes)},
              {"plannings", counts.plannings},
              {"planning_ns", counts.planning_ns}};
  const std::shared_ptr<RunScopes> live = runs.lock();
  const trace::Memory memory =
      live ? live->subject().memory().value_or(trace::Memory{}) : trace::Memory{};
  result["memory"] = {{"weights", memory.weights}, {"used", memory.used}, {"held", memory.held}};
  return result;
}

}  // namespace strobe::ort
