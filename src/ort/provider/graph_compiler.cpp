#include "ort/provider/graph_compiler.h"

#include "base/path.h"
#include "base/transformed.h"
#include "onnx/graph/inlining.h"
#include "ort/provider/compute.h"
#include "ort/provider/savable.h"

namespace strobe::ort {

GraphCompiler::GraphCompiler(const char* provider, Config config,
                             std::shared_ptr<SessionState> state)
    : provider_(provider),
      config_(std::move(config)),
      state_(std::move(state)),
      fallback_is_disabled_(config_["session.disable_cpu_ep_fallback"] == "1"),
      saves_(wants_compiled_model(config_)),
      cache_entries_(std::make_shared<CacheEntries>(saves_)) {
  if (saves_) state_->session()->backend().use_entries(cache_entries_);
}

std::vector<onnx::Declined> GraphCompiler::claim(Ort::ConstGraph graph,
                                                 OrtEpGraphSupportInfo& support) {
  // ORT asks again after inlining a function, but saves only the nodes of the last Compile.
  if (is_saved_) return {};
  // It copies a SequenceMap's body into a Loop, which fails if that has been fused.
  const Ort::ConstNode parent = graph.GetParentNode();
  if (parent != nullptr && parent.GetOperatorType() == "SequenceMap") return {};
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  const runtime::Options& options = state_->session()->options();
  graph_ = import_for_claiming(graph, provider_);
  const bool is_main = graph_.parent.empty();
  // A body's inputs are already on the device, so leaving it nodes to the host saves no copy.
  const bool weighs_copies = (state_->gpu() != nullptr || options.plan_for_arch != 0) &&
                             options.decline_islands && !fallback_is_disabled_ && is_main;
  state_->outline().name_nodes(graph_);
  std::vector<std::vector<int>> alone;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    onnx::Node& node = graph_.model.nodes[index];
    is_second_ = is_second_ || node.owner.starts_with("Strobe");
    if (node.op != "EPContext" || !node.owner.empty() || !is_own_context_node(nodes[index]))
      continue;
    node.owner = provider_;
    alone.push_back({index});
  }
  has_contexts_ = !alone.empty();
  std::map<int, onnx::Branches> ifs;
  if (saves_) ifs = branches_.take(graph, graph_, *state_->session(), state_->outline());
  if (saves_ && is_main) leave_what_bodies_need(graph_.model, ifs, provider_);
  onnx::Partitioning partitioning = onnx::partition(graph_.model, weighs_copies);
  state_->outline().keep(graph_, &partitioning);
  if (saves_ && is_main) drop_unsavable(graph_.model, partitioning.groups);
  ifs_.clear();
  for (auto& [index, branches] : ifs) {
    ifs_[nodes[index].GetId()] = std::move(branches);
    std::erase(partitioning.driven, index);
    alone.push_back({index});
    graph_.model.nodes[index].captures.clear();
  }
  show_to_rehearsal(nodes, partitioning.driven);

  for (const int index : partitioning.driven) {
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddSingleNode(&support, nodes[index]));
  }
  OrtNodeFusionOptions fusion{};
  fusion.ort_version_supported = ORT_API_VERSION;
  // A body is saved as it is, so it must keep its constants.
  fusion.drop_constant_initializers = !options.keep_initializers && (is_main || !saves_);
  for (const auto* groups : {&alone, &partitioning.groups}) {
    for (const std::vector<int>& group : *groups) {
      auto members = transformed(group, [&](int index) -> const OrtNode* { return nodes[index]; });
      Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(&support, members.data(),
                                                                          members.size(), &fusion));
    }
  }
  // No Compile will follow.
  if (is_main && alone.empty() && partitioning.groups.empty()) state_->warm_start().check(options);
  return declined_ = std::move(partitioning.declined);
}

void GraphCompiler::show_to_rehearsal(const std::vector<Ort::ConstNode>& nodes,
                                      const std::vector<int>& driven) {
  const onnx::Model& model = graph_.model;
  runtime::Rehearsal& rehearsal = state_->warm_start().rehearsal();
  runtime::Rehearsal::Graph& shown = rehearsal.graph(graph_.path);
  shown.inputs = transformed(model.inputs, [&](int id) { return model.values[id]; });
  shown.outputs = transformed(model.outputs, [&](int id) { return model.values[id].name; });
  shown.driven = transformed(
      driven, [&](int index) { return import_driven(nodes[index], model, model.nodes[index]); });
}

void GraphCompiler::compile(std::span<const OrtGraph*> graphs, const OrtNode** fused_nodes,
                            OrtNodeComputeInfo** computes, OrtNode** context_nodes) {
  const std::shared_ptr<runtime::Session> session = state_->session();
  require(!saves_ || !session->options().keep_initializers,
          "a compiled model holds its weights, which keep_initializers takes only at the first "
          "Run; leave that option out");
  HeldWeights held;
  std::vector<ImportedPartition> partitions;
  for (const OrtGraph* graph : graphs) {
    partitions.push_back(import_partition(
        Ort::ConstGraph(graph), Ort::ConstNode(fused_nodes[partitions.size()]), *session, held));
    onnx::Model& model = partitions.back().model;
    state_->outline().rename(model);
    if (!saves_ || model.nodes[0].op != "If") continue;
    auto branches = ifs_.extract(Ort::ConstGraph(graph).GetNodes()[0].GetId());
    model = onnx::with_branches(std::move(model), {{0, std::move(branches.mapped())}});
  }
  if (has_contexts_) unfold_contexts(graphs, partitions);

  WarmStart& warm_start = state_->warm_start();
  std::vector<std::shared_ptr<runtime::Stage>> stages;
  std::vector<std::unique_ptr<NodeCompute>> made;
  for (auto& [model, inputs, defaults] : partitions) {
    stages.push_back(
        std::make_shared<runtime::Stage>(session, std::move(model), std::move(defaults)));
    state_->add_stage(stages.back());
    warm_start.rehearsal().graph(graph_.path).stages.push_back(stages.back());
    made.push_back(std::make_unique<NodeCompute>(stages.back(), std::move(inputs), state_));
  }
  const bool is_main = graph_.parent.empty();
  if (is_main) warm_start.check(session->options());
  if (saves_) {
    // ORT wants a node for each partition, but saves only those of the main graph.
    const ContextLink link = is_main ? save(stages) : ContextLink{};
    for (size_t index = 0; index < stages.size(); ++index) {
      const onnx::Model& model = stages[index]->model();
      context_nodes[index] = make_context_node(
          Ort::ConstNode(fused_nodes[index]).GetName(), provider_, link, index, model,
          is_main ? further_inputs(graph_.model, model, index == 0) : std::vector<std::string>());
    }
  }
  graph_.model = {};
  for (size_t index = 0; index < made.size(); ++index) computes[index] = made[index].release();
}

// Each EPContext node becomes the nodes that it stands for, in its partition and in the outline.
void GraphCompiler::unfold_contexts(std::span<const OrtGraph*> graphs,
                                    std::vector<ImportedPartition>& partitions) {
  require(!saves_, "the model is compiled already; compile the model that it was made from");
  std::vector<Ort::ConstNode> nodes;
  std::vector<onnx::Model*> models;
  for (size_t index = 0; index < graphs.size(); ++index) {
    const Ort::ConstNode first = Ort::ConstGraph(graphs[index]).GetNodes().at(0);
    if (!is_own_context_node(first)) continue;
    nodes.push_back(first);
    models.push_back(&partitions[index].model);
  }
  LoadedContexts contexts(nodes, config_, Ort::ConstGraph(graphs[0]).GetModelPath(),
                          *state_->session());
  std::map<std::string, const onnx::Model*> by_name;
  for (size_t index = 0; index < nodes.size(); ++index) {
    const onnx::Model* saved = &contexts.take_partition(nodes[index]);
    by_name[models[index]->nodes[0].name] = saved;
    try {
      *models[index] = onnx::with_inlined(std::move(*models[index]), {{0, saved}});
    } catch (const Error& error) {
      fail("the compiled model is damaged or edited: {}; compile it again", error.what());
    }
  }
  std::map<int, const onnx::Model*> by_index;
  for (int index = 0; index < std::ssize(graph_.model.nodes); ++index) {
    const auto found = by_name.find(graph_.model.nodes[index].name);
    if (found != by_name.end()) by_index[index] = found->second;
  }
  graph_.model = onnx::with_inlined(std::move(graph_.model), by_index);
  onnx::Partitioning partitioning = onnx::partition(graph_.model);
  partitioning.declined = declined_;
  state_->outline().keep(graph_, &partitioning);
  for (const auto& [checksum, context] : contexts.by_checksum()) inherit(context);
}

void GraphCompiler::inherit(const artifact::Context& context) {
  const artifact::Legacy& legacy = context.legacy;
  state_->outline().introduce(dump({{"model_hash", legacy.model_hash}}));
  state_->warm_start().inherit(legacy.warm_up_shapes);
  const std::string here = artifact::compatibility_text(state_->session()->backend().signature());
  if (!legacy.made_for.empty() && legacy.made_for != here) {
    state_->warn_once(fmt::format(
        "the model was compiled for \"{}\" and runs on \"{}\", so it may start slowly and share "
        "less; compile it again here",
        legacy.made_for, here));
  }
  cache_entries_->add(context.cache_entries);
  state_->session()->backend().use_entries(cache_entries_);
  if (config_.contains(option_prefix(provider_) + "precision")) return;
  state_->session()->set_precision(legacy.precision);
  state_->set_session(state_->session(), state_->gpu());
}

ContextLink GraphCompiler::save(const std::vector<std::shared_ptr<runtime::Stage>>& stages) {
  runtime::Session& session = *state_->session();
  const runtime::Options& options = session.options();
  artifact::Context context{{options.precision, options.warm_up_shapes,
                             state_->outline().describe(false).at("model_hash")},
                            transformed(stages, [](const auto& stage) { return stage->model(); })};
  const std::filesystem::path path = context_path(config_, path_from_text(graph_.file), context);
  state_->warm_up();
  if (!path.empty() && session.backend().is_host() && session.weights().forms().empty())
    state_->warm_start().pack_weights();
  is_saved_ = true;
  context.cache_entries = cache_entries_->all();
  if (!context.cache_entries.empty() || (!path.empty() && session.backend().is_host()))
    context.legacy.made_for = artifact::compatibility_text(session.backend().signature());
  return save_context(context, session, path);
}

}  // namespace strobe::ort
