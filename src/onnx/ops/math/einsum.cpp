// Einsum, as a chain of matrix products.

#include <algorithm>
#include <cctype>

#include "base/transformed.h"
#include "onnx/call.h"

namespace strobe::onnx {
namespace {

// A label is a letter, or for an axis of the ellipsis its negative distance from the end.
using Labels = std::vector<int>;

struct Factor {
  Tensor tensor;
  Labels labels;
};

constexpr std::string_view kEllipsis = "...";

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) != 0; }

int axis_of(const Labels& labels, int label) {
  return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
}

Labels joined(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Labels parse_term(std::string_view term, int ellipsis_axes) {
  Labels labels;
  const size_t ellipsis = term.find(kEllipsis);
  for (size_t at = 0; at < term.size(); ++at) {
    if (at == ellipsis) {
      labels = joined(labels, ir::axis_range(-ellipsis_axes, 0));
      at += kEllipsis.size() - 1;
    } else {
      require(std::isalpha(static_cast<unsigned char>(term[at])) != 0,
              "the term '{}' may hold only letters and one ellipsis", term);
      labels.push_back(term[at]);
    }
  }
  return labels;
}

// A label that the term repeats selects a diagonal.
Factor factor_of(Tensor x, std::string_view term) {
  const auto letters = std::ssize(term) - std::ssize(kEllipsis);
  const Labels written = parse_term(term, static_cast<int>(x.rank() - letters));
  require(std::ssize(written) == x.rank(), "the term '{}' does not fit an input of shape {}", term,
          describe(x.shape()));
  Labels labels;
  Shape shape;
  IndexMap map;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int place = axis_of(labels, written[axis]);
    if (place == std::ssize(labels)) {
      labels.push_back(written[axis]);
      shape.push_back(x.extent(axis));
    }
    require(shape[place] == x.extent(axis),
            "the term '{}' needs a diagonal, which the shape {} lacks", term, describe(x.shape()));
    map.push_back(Affine::of_axis(place));
  }
  return {view(x, map, shape), labels};
}

// The tensor with an axis for each of `labels`, which include all of its own.
Tensor arranged(const Factor& factor, const Labels& labels) {
  Shape shape(labels.size(), 1);
  IndexMap map;
  for (int axis = 0; axis < factor.tensor.rank(); ++axis) {
    const int place = axis_of(labels, factor.labels[axis]);
    shape[place] = factor.tensor.extent(axis);
    map.push_back(Affine::of_axis(place));
  }
  return view(factor.tensor, map, shape);
}

Factor sum_all_but(Factor factor, const Labels& kept) {
  std::vector<int> axes = ir::axis_range(0, factor.tensor.rank());
  std::erase_if(axes, [&](int axis) { return has(kept, factor.labels[axis]); });
  std::erase_if(factor.labels, [&](int label) { return !has(kept, label); });
  return {squeeze(sum(factor.tensor, axes), axes), factor.labels};
}

// The product of two factors, summed over every label but the `kept`.
Factor contract(Factor a, Factor b, const Labels& kept) {
  a = sum_all_but(a, joined(kept, b.labels));
  b = sum_all_but(b, joined(kept, a.labels));
  Labels batch;
  Labels rows;
  Labels depth;
  Labels columns;
  for (const int label : a.labels)
    (!has(b.labels, label) ? rows : has(kept, label) ? batch : depth).push_back(label);
  for (const int label : b.labels) {
    if (!has(a.labels, label)) columns.push_back(label);
  }
  const Labels result = joined(joined(batch, rows), columns);
  const Labels all = joined(result, depth);
  const Tensor left = arranged(a, all);
  const Tensor right = arranged(b, all);
  const Shape extents = broadcast_shape(left.shape(), right.shape());
  if (depth.empty() || (rows.empty() && columns.empty()))
    return sum_all_but({left * right, all}, result);

  const auto extents_of = [&](const Labels& labels) {
    return transformed(labels, [&](int label) { return extents[axis_of(all, label)]; });
  };
  const auto matrices = [&](const Factor& factor, const Labels& down, const Labels& across) {
    const Labels order = joined(joined(batch, down), across);
    Shape shape = extents_of(batch);
    shape.insert(shape.end(), {element_count(extents_of(down)), element_count(extents_of(across))});
    return reshape(broadcast(arranged(factor, order), extents_of(order)), shape);
  };
  const Tensor first = matrices(a, rows, depth);
  return {reshape(matmul(first, matrices(b, depth, columns)), extents_of(result)), result};
}

Tensor einsum(Call& x) {
  std::string equation = x.node().text("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string terms = equation.substr(0, arrow) + ",";
  require(std::ranges::count(terms, ',') == std::ssize(x.node().inputs),
          "the equation '{}' does not have a term for each of {} inputs", equation,
          x.node().inputs.size());
  std::vector<Factor> factors;
  Labels used;
  for (size_t start = 0; start < terms.size(); start = terms.find(',', start) + 1) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    factors.push_back(factor_of(x[static_cast<int>(factors.size())], term));
    used = joined(used, factors.back().labels);
  }

  std::ranges::sort(used);
  used.erase(std::ranges::unique(used).begin(), used.end());
  Labels result = used;
  if (arrow == std::string::npos) {
    std::erase_if(result,
                  [&](int label) { return label > 0 && std::ranges::count(terms, label) > 1; });
  } else {
    result = parse_term(equation.substr(arrow + 2), used.empty() ? 0 : -used[0]);
  }
  for (const int label : result) {
    require(has(used, label) && std::ranges::count(result, label) == 1,
            "each letter in the result of '{}' must be there once, and in an input", equation);
  }

  Factor total = factors[0];
  for (size_t next = 1; next < factors.size(); ++next) {
    Labels kept = result;
    for (size_t later = next + 1; later < factors.size(); ++later)
      kept = joined(kept, factors[later].labels);
    total = contract(total, factors[next], kept);
  }
  return arranged(sum_all_but(total, result), result);
}

}  // namespace

Operators einsum_operators() { return {{"Einsum", einsum, {"equation"}}}; }

}  // namespace strobe::onnx
