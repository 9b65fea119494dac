#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

// Recognises attention among primitives.
namespace strobe::plan {

// One thing that is done to the scaled scores before their softmax.
struct ScoreTerm {
  // Has the scores' shape, with their batch axes perhaps grouped otherwise.
  ir::ValueId operand;
  ir::Origins origins;
  // If given, it replaces the score where the Bool operand differs from `shown`. Otherwise the
  // operand is added.
  std::optional<float> fill;
  bool shown = true;
};

struct AttentionMatch {
  ir::ValueId gemm = ir::kAbsent;  // Of the queries and the keys.
  double scale = 1;
  std::vector<ScoreTerm> terms;  // The last to be done comes first.
  // As in ir::Attention.
  std::optional<float> hidden;
  ir::Attention::NanRows nan_rows{};
  // Of the scores, where their batch axes are split the finest.
  ir::Shape shape;
  // The values from the first matmul to the second, which nothing else uses.
  std::vector<ir::ValueId> inner;
};

// Whether the value is MatMul(softmax(scale * MatMul(q, k), with terms), v). `uses` are the
// graph's.
std::optional<AttentionMatch> match_attention(const ir::Graph& graph, const std::vector<int>& uses,
                                              ir::ValueId id);

struct Scaling {
  ir::ValueId operand;
  double factor;
};

// Whether the value is another times, or over, a positive literal of moderate size.
std::optional<Scaling> match_scaling(const ir::Graph& graph, const ir::Value& value);

// Whether the value is a cast that an attention of this type may leave out: one that loses nothing,
// that rounds only if stored, or that rounds to the type in which the matmuls are taken.
bool is_idle_cast(const ir::Graph& graph, const ir::Value& value, DType type);

}  // namespace strobe::plan
