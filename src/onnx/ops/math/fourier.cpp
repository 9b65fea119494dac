// Fourier transforms, and the windows and filter banks that go with them. A transform is a chain of
// kernels and not a matrix product, because TF32 would bury the quiet bins under the loud ones.

#include <cmath>
#include <numbers>

#include "onnx/call.h"

namespace strobe::onnx {
namespace {

constexpr double kPi = std::numbers::pi;
// A larger prime costs more as one pass than as the three transforms of a convolution.
constexpr int64_t kLargestRadix = 127;

// Signals are [parts, length, batch...], with one part if real and two if complex. The batch is
// last so that every pass runs along it with its factors unchanged.

Tensor with_length(Tensor x, Size length) {
  Shape shape = x.shape();
  shape[1] = length;
  if (length <= x.extent(1)) return slice(x, 1, 0, length);
  return pad(x, std::vector<Size>(shape.size()), shape, like(x, 0));
}

// The factors that take the parts on axis 0 to those on axis 1 when multiplying by
// exp(2 pi i * turns / period). The rest of its axes are those of `turns`.
Tensor rotation(Tensor turns, int64_t period, Size parts, DType type) {
  const Tensor rest = binary(ScalarOp::Rem, turns, turns.builder().iota({period}));
  const Tensor angle = cast(rest, DType::F64) * (2 * kPi / static_cast<double>(period));
  Shape shape(turns.rank() + 2, 1);
  shape[0] = parts;
  shape[1] = 2;
  const Tensor quarters = cast(turns.builder().iota(Affine{0, {1, -1}}, shape), DType::F64);
  return cast(map(ScalarOp::Cos, {angle + quarters * (kPi / 2)}), type);
}

// `table` with further axes, to broadcast against a tensor of this rank from the left.
Tensor from_the_left(Tensor table, int rank) {
  while (table.rank() < rank) table = insert_axis(table, table.rank());
  return table;
}

// Complex products, given the second factor as `rotation` gives one.
Tensor multiply(Tensor x, Tensor factors) {
  return squeeze(sum(insert_axis(x, 1) * from_the_left(factors, x.rank() + 1), {0}), {0});
}

// One pass of Stockham's algorithm: from transforms of length `done` to ones `radix` times as long.
Tensor pass(Tensor x, int64_t done, int64_t radix, int sign) {
  ir::Builder& builder = x.builder();
  Shape split = x.shape();
  split[1] = floor_div(split[1], done * radix);
  split.insert(split.begin() + 1, {done, radix});
  // [parts in, radix in, parts out, radix out, done, remaining, batch...]
  const Tensor terms = insert_axis(insert_axis(move_axis(reshape(x, split), 2, 1), 2), 2);
  const Tensor bin = builder.iota(Affine{0, {0, done * sign, sign}}, {1, radix, done});
  const Tensor turns = indices_along(builder, radix, 0, 3) * bin;
  const Tensor factors = move_axis(rotation(turns, done * radix, x.extent(0), x.type()), 2, 1);
  Shape joined = x.shape();
  joined[0] = 2;
  return reshape(squeeze(sum(terms * from_the_left(factors, terms.rank()), {0, 1}), {0, 1}),
                 joined);
}

// Empty if the length has a prime factor that is too large.
std::vector<int64_t> radices_of(int64_t length) {
  std::vector<int64_t> radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  if (radices.empty()) radices.push_back(1);
  return length == 1 ? radices : std::vector<int64_t>{};
}

Tensor by_passes(Tensor x, int sign) {
  int64_t done = 1;
  for (const int64_t radix : radices_of(x.extent(1).sample())) {
    x = pass(x, done, radix, sign);
    done *= radix;
  }
  return x;
}

// Bluestein's algorithm: n * k is (n^2 + k^2 - (k - n)^2) / 2, so the transform is a convolution.
Tensor by_chirps(Tensor x, int sign) {
  ir::Builder& builder = x.builder();
  const int64_t length = x.extent(1).sample();
  int64_t padded = 1;
  while (padded < 2 * length) padded *= 2;
  const Tensor n = indices_along(builder, length, 0, 1);
  const auto chirp = [&](Size parts) {
    return rotation(n * n * sign, 2 * length, parts, x.type());
  };
  const Tensor lag = indices_along(builder, padded, 0, 1);
  const Tensor distance = minimum(lag, static_cast<double>(padded) - lag);
  const Tensor response = rotation(distance * distance * -sign, 2 * length, 1, x.type());
  const Tensor spectrum = by_passes(squeeze(response, {0}), -1) / static_cast<double>(padded);
  const Tensor turned = ir::concat({-slice(spectrum, 0, 1, 1), slice(spectrum, 0, 0, 1)}, 0);
  const Tensor filter = ir::concat({insert_axis(spectrum, 0), insert_axis(turned, 0)}, 0);

  const Tensor signal = by_passes(with_length(multiply(x, chirp(x.extent(0))), padded), -1);
  return multiply(with_length(by_passes(multiply(signal, filter), 1), length), chirp(2));
}

// The sum over n of x[n] * exp(sign * 2 pi i * n * k / length).
Tensor transform(Tensor x, int64_t length, int sign) {
  require(length > 0 && length < int64_t{1} << 30, "the length of a transform cannot be {}",
          length);
  x = with_length(x, length);
  Shape shape = x.shape();
  shape[1] = length;
  x = reshape(x, shape);
  return radices_of(length).empty() ? by_chirps(x, sign) : by_passes(x, sign);
}

// The bins of a real signal that are left out mirror those that are given.
Tensor to_real(Tensor bins, int64_t length) {
  const Tensor given = with_length(bins, length / 2 + 1);
  const Tensor k = indices_along(bins.builder(), length / 2 + 1, 1, bins.rank());
  const Tensor is_single = equal(k, 0) | equal(k * 2, static_cast<double>(length));
  return slice(transform(select(is_single, given, given * 2), length, 1), 0, 0, 1);
}

// Along `axis` of a tensor whose last axis has the parts.
Tensor transform_along(Tensor input, int axis, Size given_length, bool inverse, bool onesided) {
  const int last = input.rank() - 1;
  const Size parts = input.extent(last);
  require(parts == 1 || parts == 2,
          "the last axis of {} must be 1 for real numbers or 2 for complex ones",
          describe(input.shape()));
  require(!onesided || parts == (inverse ? 2 : 1),
          "a onesided transform needs {} numbers, not the shape {}", inverse ? "complex" : "real",
          describe(input.shape()));
  const int64_t length = given_length.pin();
  Tensor x = move_axis(move_axis(widen(input), axis, 0), last, 0);
  if (!inverse) {
    x = transform(x, length, -1);
    if (onesided) x = with_length(x, length / 2 + 1);
  } else {
    x = (onesided ? to_real(x, length) : transform(x, length, 1)) / static_cast<double>(length);
  }
  return move_axis(move_axis(x, 0, last), 0, axis);
}

Tensor dft(Call& x) {
  const Node& node = x.node();
  require_rank(x[0], "the input", 2, kAnyCount);
  const int64_t given =
      x.has(2) ? x.size(2).pin() : node.integer("axis", node.version < 20 ? 1 : -2);
  const int axis = normal_axis(given, x[0].rank());
  require(axis + 1 < x[0].rank(), "axis {} holds the real and imaginary parts", given);
  const bool inverse = node.flag("inverse");
  const bool onesided = node.flag("onesided");
  const Size own = inverse && onesided ? (x[0].extent(axis) - 1) * 2 : x[0].extent(axis);
  return transform_along(x[0], axis, x.has(1) ? x.size(1) : own, inverse, onesided);
}

// A real signal's first and middle bins are real, so the phase of a negative one is pi. Exporters
// spell atan2 so that it gives -pi unless the imaginary part is above 0, and a vocoder that reads
// phases is then many times too loud. Far less than any rounding error is enough.
Tensor above_branch_cut(Tensor bins, Size length) {
  ir::Builder& builder = bins.builder();
  const Tensor twice = indices_along(builder, bins.extent(2), 2, 4) * 2;
  const Tensor is_real = equal(twice, 0) | equal(twice, builder.iota({length}));
  const Tensor is_imaginary_part = equal(indices_along(builder, 2, 3, 4), 1);
  return select(is_real & is_imaginary_part, abs(slice(bins, 3, 0, 1)) * 0x1p-60, bins);
}

Tensor stft(Call& x) {
  require_rank(x[0], "the signal", 2, 3);
  const Tensor signal = widen(x[0].rank() == 2 ? insert_axis(x[0], 2) : x[0]);
  if (x.has(2)) require_rank(x[2], "the window", 1, 1);
  const Size step = x.size(1);
  const Size length = x.has(3) ? x.size(3) : x.has(2) ? x[2].extent(0) : signal.extent(1);
  require(step > 0 && length > 0 && length <= signal.extent(1) &&
              (!x.has(2) || x[2].extent(0) == length),
          "frames of {} in steps of {} do not fit the window or a signal of shape {}",
          length.sample(), step.sample(), describe(x[0].shape()));
  const Size count = floor_div(signal.extent(1) - length, step) + 1;
  Tensor frames = view(signal, {Affine::of_axis(0), Affine{0, {0, step, 1}}, Affine::of_axis(3)},
                       {signal.extent(0), count, length, signal.extent(2)});
  if (x.has(2)) frames = frames * insert_axis(widen(x[2]), 1);
  const Tensor bins = transform_along(frames, 2, length, false, x.node().flag("onesided", true));
  return signal.extent(2) == 1 ? above_branch_cut(bins, length) : bins;
}

// a0 - a1 cos(t) + a2 cos(2t), where t goes once round.
Tensor cosine_window(Call& x, double a0, double a1, double a2) {
  const Size size = x.size(0);
  const Size period = x.node().flag("periodic", true) ? size : size - 1;
  const Tensor t = cast(indices_along(x.builder(), size, 0, 1), DType::F64) * (2 * kPi) /
                   size_as(x.builder(), period, DType::F64);
  const Tensor first = a0 - a1 * map(ScalarOp::Cos, {t});
  return a2 == 0 ? first : first + a2 * map(ScalarOp::Cos, {t * 2});
}

Tensor mel_weight_matrix(Call& x) {
  const double bands = x.real(0);
  const double length = x.real(1);
  const double rate = x.real(2);
  const double low = x.real(3);
  const double high = x.real(4);
  const Size bins = floor_div(x.size(1), 2) + 1;
  require(bands >= 0 && length > 0 && rate > 0 && low >= 0 && low <= high &&
              std::floor((length + 1) * high / rate) < static_cast<double>(bins.sample()),
          "there are no {} bands from {} to {} Hz in a DFT of {} at {} Hz", bands, low, high,
          length, rate);
  // The mel scale is a multiple of log10(1 + hertz / 700), and the multiple cancels.
  constexpr double kKneeHertz = 700;
  const double first = std::log10(1 + low / kKneeHertz);
  const double step = (std::log10(1 + high / kKneeHertz) - first) / (bands + 2);
  const Tensor band = cast(indices_along(x.builder(), x.size(0), 1, 2), DType::F64);
  const auto corner = [&](int which) {
    const Tensor hertz =
        kKneeHertz * (binary(ScalarOp::Pow, 10, (band + which) * step + first) - 1);
    return floor((length + 1) * hertz / rate);
  };
  const Tensor left = corner(0);
  const Tensor centre = corner(1);
  const Tensor right = corner(2);
  const Tensor bin = cast(indices_along(x.builder(), bins, 0, 2), DType::F64);
  const Tensor slope =
      select(less(bin, centre), (bin - left) / (centre - left), (right - bin) / (right - centre));
  return select(equal(bin, centre), 1, select(less(left, bin) & less(bin, right), slope, 0));
}

Tensor hamming_window(Call& x) {
  const Node& node = x.node();
  if (node.version < 29) return cosine_window(x, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(x, node.real("alpha", 0.54F), node.real("beta", 0.46F), 0);
}

Operator window_operator(std::string_view name, Tensor (*lower)(Call&)) {
  return {name, lower, {"output_datatype", "periodic"}, {0}};
}

}  // namespace

Operators fourier_operators() {
  return {
      {"DFT", dft, {"axis", "inverse", "onesided"}, {1, 2}},
      {"STFT", stft, {"onesided"}, {1, 3}},
      window_operator("HannWindow", [](Call& x) { return cosine_window(x, 0.5, 0.5, 0); }),
      {"HammingWindow", hamming_window, {"alpha", "beta", "output_datatype", "periodic"}, {0}},
      window_operator("BlackmanWindow", [](Call& x) { return cosine_window(x, 0.42, 0.5, 0.08); }),
      {"MelWeightMatrix", mel_weight_matrix, {"output_datatype"}, {0, 1, 2, 3, 4}},
  };
}

}  // namespace strobe::onnx
