#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace strobe::ir {

class Builder;

// A handle to a value of a graph that is being built. The builder must outlive it.
class Tensor {
 public:
  Tensor(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}

  Builder& builder() const { return *builder_; }
  ValueId id() const { return id_; }
  const Value& value() const;
  DType type() const { return value().type; }
  const Shape& shape() const { return value().shape; }
  int rank() const { return value().rank(); }
  Size extent(int axis) const { return shape()[axis]; }
  bool is_empty() const { return value().is_empty(); }
  Tensor operand(int position) const { return {*builder_, value().operands[position]}; }

 private:
  Builder* builder_;
  ValueId id_;
};

// Given a live value and its rewritten operands, returns its replacement, or nothing to keep it.
using Rule = std::function<std::optional<Tensor>(Builder&, ValueId, const std::vector<Tensor>&)>;

// Appends values to a graph, stamping each with the current origins.
class Builder {
 public:
  explicit Builder(NodeLabels nodes) { graph_.nodes = std::move(nodes); }
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  const Graph& graph() const { return graph_; }
  Graph finish(std::vector<Output> outputs);

  const Origins& origins() const { return origins_; }
  void set_origins(Origins origins) { origins_ = std::move(origins); }

  // Makes extents of 0 and 1 static, and turns an empty result into a literal.
  Tensor add(Primitive primitive, const std::vector<Tensor>& operands, DType type, Shape shape,
             const Origins& inherited = {});

  Tensor constant(const WeightPtr& weight);
  Tensor literal(DType type, Scalar value, Shape shape = {});
  Tensor number(DType type, double value, Shape shape = {});
  Tensor iota(const Affine& index, Shape shape = {});

  // During a rewrite, what an earlier value of the old graph has become.
  Tensor rewritten(ValueId old) const { return rewritten_[old]; }

 private:
  friend void rewrite(Graph& graph, const Rule& rule);

  Graph graph_;
  Origins origins_;
  std::vector<Tensor> rewritten_;
};

inline const Value& Tensor::value() const { return builder_->graph()[id_]; }

// The shape with guards that settle, for each extent, whether it is 0, 1 or more.
Shape specialise(Shape shape);

// Builds the graph anew by applying `rule` to each value in turn. Nothing dead is left in it.
void rewrite(Graph& graph, const Rule& rule);
// The same for the values that `applies` picks. It costs little if there is none.
void rewrite_where(Graph& graph, const std::function<bool(const Value&)>& applies,
                   const Rule& rule);

}  // namespace strobe::ir
