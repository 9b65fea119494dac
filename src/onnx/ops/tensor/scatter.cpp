// Operators that put elements at computed indices.

#include "ir/routines.h"
#include "onnx/compose.h"

namespace strobe::onnx {
namespace {

ir::Scatter reduction_of(const Call& x) {
  const std::string name = x.node().text("reduction", "none");
  const bool is_logical = x[0].type() == DType::Bool;
  if (name == "add") return {is_logical ? ScalarOp::Max : ScalarOp::Add};
  if (name == "mul") return {ScalarOp::Mul};
  if (name == "none") return {};
  return {name == "min" ? ScalarOp::Min : ScalarOp::Max};
}

Tensor scatter_elements(Call& x) {
  const Tensor data = x[0];
  const int axis = normal_axis(x.node().integer("axis"), data.rank());
  bool fits = x[1].rank() == data.rank();
  for (int i = 0; fits && i < data.rank(); ++i) {
    fits = i == axis || x[1].extent(i) <= data.extent(i);
  }
  require(fits, "indices of shape {} do not fit data of shape {}", describe(x[1].shape()),
          describe(data.shape()));
  require_shape(x[2], x[1].shape(), "updates");
  Affine others = row_major_address(data.shape());
  const Size stride = others.stride(axis);
  others.set_stride(axis, 0);
  const Tensor index = checked_index(x[1], data.extent(axis));
  const Tensor along = index * x.builder().iota({stride});
  const Tensor positions = along + x.builder().iota(others, index.shape());
  return scatter(data, data.rank(), positions, x[2], reduction_of(x));
}

Tensor scatter_nd(Call& x) {
  const Tensor data = x[0];
  const int last = x[1].rank() - 1;
  require(last >= 0 && x[1].extent(last) <= data.rank(),
          "indices of shape {} do not fit data of shape {}", describe(x[1].shape()),
          describe(data.shape()));
  const int axes = static_cast<int>(x[1].extent(last).pin());
  Shape shape(x[1].shape().begin(), x[1].shape().end() - 1);
  Tensor positions = x.builder().number(DType::I64, 0, shape);
  for (int axis = 0; axis < axes; ++axis) {
    const Tensor index =
        checked_index(squeeze(slice(x[1], last, axis, 1), {last}), data.extent(axis));
    positions = axis == 0 ? index : positions * x.builder().iota({data.extent(axis)}) + index;
  }
  shape.insert(shape.end(), data.shape().begin() + axes, data.shape().end());
  require_shape(x[2], shape, "updates");
  return scatter(data, axes, positions, x[2], reduction_of(x));
}

Tensor tensor_scatter(Call& x) {
  const Tensor cache = x[0];
  const int axis = normal_axis(x.node().integer("axis", -2), cache.rank());
  require(axis > 0, "the axis must not be the batch's");
  require_rank(x[1], cache.rank(), "update");
  const Size capacity = cache.extent(axis);
  const Size count = x[1].extent(axis);
  Shape shape = cache.shape();
  shape[axis] = count;
  require_shape(x[1], shape, "update");
  require(count <= capacity, "an update of shape {} is longer than the cache of shape {}",
          describe(shape), describe(cache.shape()));

  ir::Builder& builder = x.builder();
  Tensor places = indices_along(builder, count, axis, axis + 1);
  if (x.has(2)) {
    require_shape(x[2], {cache.extent(0)}, "write_indices");
    const bool wraps = x.node().text("mode", "linear") == "circular";
    const Size latest = wraps ? int64_t{1} << 62 : capacity - count;
    places = along_axis(check_range(x[2], 0, latest, "write index"), 0, axis + 1) + places;
    if (wraps) places = binary(ScalarOp::Rem, places, builder.iota({capacity}));
  }
  shape.resize(axis + 1);
  Affine lines = row_major_address(Shape(cache.shape().begin(), cache.shape().begin() + axis + 1));
  lines.set_stride(axis, 0);
  return scatter(cache, axis + 1, builder.iota(lines, shape) + places, x[1], {.distinct = true});
}

Tensor max_unpool(Call& x) {
  const std::vector<int64_t> taps = x.node().integers("kernel_shape");
  const size_t axes = taps.size();
  const auto strides = x.node().integers("strides", std::vector<int64_t>(axes, 1));
  const auto pads = x.node().integers("pads", std::vector<int64_t>(2 * axes));
  require_rank(x[0], static_cast<int>(axes) + 2, "X");
  require_shape(x[1], x[0].shape(), "I");
  require(strides.size() == axes && pads.size() == 2 * axes,
          "strides and pads must fit kernel_shape");
  Shape shape = x[0].shape();
  for (size_t i = 0; i < axes; ++i) {
    shape[2 + i] = (shape[2 + i] - 1) * strides[i] + (taps[i] - pads[i] - pads[axes + i]);
  }
  const Tensor zeros = x.builder().number(x[0].type(), 0, shape);
  return scatter(zeros, zeros.rank(), check_range(x[1], 0, element_count(shape) - 1, "index"),
                 x[0]);
}

// ORT counts the indices over output_shape. ONNX's reference counts them as if it were not given,
// and then pads. Leaving the node to ORT keeps whichever its user has been getting.
std::string refuse_output_shape(const Model&, const Node& node) {
  return node.input(2) == kAbsent ? ""
                                  : "ONNX and ORT disagree on the meaning of output_shape; leave "
                                    "it out, and Pad the result";
}

Operator reducing(std::string_view name, Tensor (*lower)(Call&)) {
  return {.name = name,
          .lower = lower,
          .attributes = {"axis", "reduction"},
          .refuse =
              [](const Model&, const Node& node) {
                return unless_one_of(node, "reduction", {"none", "add", "mul", "min", "max"});
              },
          .declines = "an unknown reduction"};
}

}  // namespace

Operators scatter_operators() {
  return {
      {"Scatter", scatter_elements, {"axis"}},
      reducing("ScatterElements", scatter_elements),
      reducing("ScatterND", scatter_nd),
      {.name = "TensorScatter",
       .lower = tensor_scatter,
       .attributes = {"axis", "mode"},
       .refuse =
           [](const Model&, const Node& node) {
             return unless_one_of(node, "mode", {"linear", "circular"});
           },
       .declines = "an unknown mode"},
      {.name = "MaxUnpool",
       .lower = max_unpool,
       .attributes = {"kernel_shape", "pads", "strides"},
       .refuse = refuse_output_shape,
       .declines = "output_shape, on whose meaning ONNX and ORT disagree"},
  };
}

}  // namespace strobe::onnx
