// Sequences that stay inside a partition. Each is a list of tensors while planning, and nothing in
// a Run.

#include "onnx/call.h"

namespace strobe::onnx {
namespace {

// Input `input` as an index from 0 to `last` into the sequence of input 0.
int64_t position_in(Call& x, int input, int64_t last) {
  const int64_t length = std::ssize(x.sequence(0));
  if (!x.has(input)) {
    require(last >= 0, "the sequence is empty");
    return last;
  }
  const int64_t given = x.size(input).pin();
  require(given >= -length && given <= last, "position {} is out of range for a sequence of {}",
          given, length);
  return given < 0 ? given + length : given;
}

Tensor sequence_at(Call& x) {
  return x.sequence(0)[position_in(x, 1, std::ssize(x.sequence(0)) - 1)];
}

Tensor sequence_insert(Call& x) {
  std::vector<Tensor> tensors = x.sequence(0);
  tensors.insert(tensors.begin() + position_in(x, 2, std::ssize(tensors)), x[1]);
  return x.set_sequence(std::move(tensors));
}

Tensor sequence_erase(Call& x) {
  std::vector<Tensor> tensors = x.sequence(0);
  tensors.erase(tensors.begin() + position_in(x, 1, std::ssize(tensors) - 1));
  return x.set_sequence(std::move(tensors));
}

Tensor split_to_sequence(Call& x) {
  const int axis = normal_axis(x.node().integer("axis"), x[0].rank());
  const Size extent = x[0].extent(axis);
  std::vector<Tensor> parts;
  if (x.has(1) && x[1].rank() > 0) {
    Size start = 0;
    for (const Size length : x.sizes(1)) {
      if (length < 0 || length > extent - start) break;
      parts.push_back(slice(x[0], axis, start, length));
      start = start + length;
    }
    require(parts.size() == x.sizes(1).size() && start == extent,
            "an axis of {} cannot be split into the lengths {}", extent.sample(),
            describe(x.sizes(1)));
    return x.set_sequence(std::move(parts));
  }
  const Size length = x.has(1) ? x.size(1) : 1;
  require(length > 0, "split is {} and must be positive", length.sample());
  // ONNX says that a split overrides keepdims, but PyTorch has exported unbind with a split of 1.
  const bool keeps = x.node().flag("keepdims", true) || length != 1;
  const int64_t count = ceil_div(extent, length).pin();
  for (int64_t index = 0; index < count; ++index) {
    const Size start = length * index;
    const Tensor part = slice(x[0], axis, start, index + 1 < count ? length : extent - start);
    parts.push_back(keeps ? part : squeeze(part, {axis}));
  }
  return x.set_sequence(std::move(parts));
}

Tensor concat_from_sequence(Call& x) {
  std::vector<Tensor> parts = x.sequence(0);
  require(!parts.empty(), "the sequence is empty");
  const bool stacks = x.node().flag("new_axis");
  const int rank = parts[0].rank();
  const int axis = normal_axis(x.node().integer("axis"), rank + (stacks ? 1 : 0));
  for (Tensor& part : parts) {
    require_rank(part, "a tensor of the sequence", rank, rank);
    if (stacks) part = insert_axis(part, axis);
  }
  return concat(parts, axis);
}

}  // namespace

Operators sequence_operators() {
  Operators all{
      {"SequenceEmpty", [](Call& x) { return x.set_sequence({}); }, {"dtype"}},
      {"SequenceConstruct", [](Call& x) { return x.set_sequence(x.inputs()); }},
      {"SplitToSequence", split_to_sequence, {"axis", "keepdims"}, {1}},
      {"SequenceInsert", sequence_insert, {}, {2}},
      {"SequenceErase", sequence_erase, {}, {1}},
      {"SequenceAt", sequence_at, {}, {1}},
      {"SequenceLength", [](Call& x) { return x[0]; }, {}, {}, Folds::Always},
      {"ConcatFromSequence", concat_from_sequence, {"axis", "new_axis"}},
  };
  for (Operator& entry : all) entry.has_inner_values = true;
  return all;
}

}  // namespace strobe::onnx
