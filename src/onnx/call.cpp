#include "onnx/call.h"

#include <algorithm>

#include "ir/limits.h"
#include "ir/quantization.h"

namespace strobe::onnx {

Tensor Call::operator[](int input) const {
  const std::optional<Tensor> tensor = has(input) ? tensors_[node_.input(input)] : std::nullopt;
  if (!tensor) fail("input {} is missing", input);
  const Value& value = model_.values[node_.input(input)];
  if (!value.type || !value.dims || !value.is_packed()) return *tensor;
  const Shape shape(value.dims->begin(), value.dims->end());
  const auto* byte = tensor->value().as<ir::Literal>();
  if (byte == nullptr || !element_count(shape).is(1)) return unpack(*tensor, *value.type, shape);
  const int64_t code = byte->value.integer & 0xF;
  if (is_float4(*value.type))
    return builder_.number(*value.type, levels_of(*value.type)[code], shape);
  return builder_.literal(*value.type, {.integer = value.type == DType::I4 ? (code ^ 8) - 8 : code},
                          shape);
}

std::vector<Tensor> Call::inputs() const {
  std::vector<Tensor> all;
  all.reserve(node_.inputs.size());
  for (int input = 0; input < std::ssize(node_.inputs); ++input) all.push_back((*this)[input]);
  return all;
}

const std::vector<Size>& Call::sizes(int input) const { return sizes_.elements((*this)[input]); }

Size Call::size(int input) const {
  const std::vector<Size>& all = sizes(input);
  require(all.size() == 1, "input {} has {} elements and must have one", input, all.size());
  return all[0];
}

std::vector<Size> Call::sizes(std::string_view attribute, int input) const {
  if (has(input)) return sizes(input);
  const std::vector<int64_t> values = node_.integers(attribute);
  return {values.begin(), values.end()};
}

std::vector<double> Call::reals(int input) const { return sizes_.reals((*this)[input]); }

double Call::real(int input) const {
  const std::vector<double> all = reals(input);
  require(all.size() == 1, "input {} has {} elements and must have one", input, all.size());
  return all[0];
}

const std::vector<Tensor>& Call::sequence(int input) const {
  require(sequences_ != nullptr && sequences_->contains(node_.input(input)),
          "input {} is not a sequence", input);
  return sequences_->at(node_.input(input));
}

Tensor Call::set_sequence(std::vector<Tensor> tensors) {
  const Tensor length = builder_.literal(DType::I64, {.integer = std::ssize(tensors)});
  (*sequences_)[node_.output(0)] = std::move(tensors);
  return length;
}

Tensor Call::key() const {
  if (!key_) fail("internal error: {} has no key", node_.op);
  return *key_;
}

DType Call::output_type(int output) const {
  const Value& value = model_.values.at(node_.output(output));
  const std::optional<DType> type = value.type ? value.type : value.inner_type;
  if (!type) fail("output {} has no type", output);
  return *type;
}

void Call::set(int output, Tensor tensor) {
  if (node_.output(output) == kAbsent) return;
  const bool is_inner = model_.values[node_.output(output)].inner_type.has_value();
  tensors_[node_.output(output)] = is_inner ? tensor : narrow(tensor, output_type(output));
}

int normal_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> normal_axes(const std::vector<Size>& axes, int rank) {
  std::vector<int> result = distinct_axes(axes, rank);
  require(result.size() == axes.size(), "an axis is listed twice in {}", describe(axes));
  return result;
}

std::vector<int> distinct_axes(const std::vector<Size>& axes, int rank) {
  require(std::ssize(axes) <= ir::kMaxAxes, "{} axes are listed, and the limit is {}", axes.size(),
          ir::kMaxAxes);
  std::vector<int> result;
  for (const Size given : axes) {
    const int axis = normal_axis(given.pin(), rank);
    if (std::ranges::count(result, axis) == 0) result.push_back(axis);
  }
  return result;
}

void require_rank(Tensor x, std::string_view what, int least, int most) {
  if (x.rank() >= least && x.rank() <= most) return;
  fail("{} has the shape {} and must have rank {}{}", what, describe(x.shape()), least,
       most == least       ? ""
       : most == kAnyCount ? " or more"
                           : fmt::format(" to {}", most));
}

Tensor as_real(Tensor x) { return is_float(x.type()) ? widen(x) : cast(x, DType::F64); }

}  // namespace strobe::onnx
