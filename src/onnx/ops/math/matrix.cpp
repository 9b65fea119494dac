// Matrix products and determinants.

#include "onnx/call.h"

namespace strobe::onnx {
namespace {

Tensor transpose_if(bool wanted, Tensor x) {
  return wanted && x.rank() >= 2 ? move_axis(x, x.rank() - 1, x.rank() - 2) : x;
}

Tensor times(Tensor x, float factor) {
  if (factor == 1) return x;
  return is_float(x.type()) ? x * factor : cast(as_real(x) * factor, x.type());
}

Tensor gemm(Call& x) {
  const Node& node = x.node();
  require(x[1].rank() == 2, "B has the shape {} and must be a matrix", describe(x[1].shape()));
  // Before opset 29 allowed a vector, ORT took it for one row.
  const Tensor a =
      x[0].rank() == 1 && node.version < 29 ? reshape(x[0], {1, x[0].extent(0)}) : x[0];
  const Tensor result = times(
      numpy_matmul(transpose_if(node.flag("transA"), a), transpose_if(node.flag("transB"), x[1])),
      node.real("alpha", 1));
  const float beta = node.real("beta", 1);
  if (!x.has(2) || beta == 0) return result;
  return result + broadcast(times(x[2], beta), result.shape());
}

// Gaussian elimination with partial pivoting. Each step leaves the matrices one row and one column
// smaller.
Tensor determinant(Call& call) {
  require_rank(call[0], "X", 2, kAnyCount);
  Tensor x = widen(call[0]);
  const int down = x.rank() - 2;
  const int across = x.rank() - 1;
  require(x.extent(down) == x.extent(across), "the matrices of {} are not square",
          describe(x.shape()));
  Shape shape = x.shape();
  shape[down] = shape[across] = 1;
  Tensor result = call.builder().number(x.type(), 1, shape);
  for (int64_t size = x.extent(down).pin(); size > 0; --size) {
    const Tensor row = indices_along(call.builder(), size, down, x.rank());
    const Tensor magnitude = abs(slice(x, across, 0, 1));
    const Tensor is_smaller = less(magnitude, reduce(ScalarOp::Max, magnitude, {down}));
    const Tensor chosen =
        reduce(ScalarOp::Min, select(is_smaller, static_cast<double>(size - 1), row), {down});
    IndexMap source = identity_map(x.shape());
    source[down] = {};
    shape[across] = size;
    const Tensor pivot_row = gather(x, source, shape, {down}, {chosen});
    const Tensor pivot = slice(pivot_row, across, 0, 1);
    result = result * select(equal(chosen, 0), pivot, -pivot);
    const Tensor others =
        slice(select(equal(row, chosen), slice(x, down, 0, 1), x), down, 1, size - 1);
    const Tensor factors = slice(others, across, 0, 1) / select(equal(pivot, 0), 1, pivot);
    x = slice(others, across, 1, size - 1) - factors * slice(pivot_row, across, 1, size - 1);
  }
  return squeeze(result, {down, across});
}

}  // namespace

Operators matrix_operators() {
  return {
      {"MatMul", [](Call& x) { return numpy_matmul(x[0], x[1]); }},
      {"Gemm", gemm, {"alpha", "beta", "transA", "transB"}},
      {"Det", determinant},
  };
}

}  // namespace strobe::onnx
