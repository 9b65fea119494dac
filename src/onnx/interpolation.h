#pragma once

#include <optional>
#include <vector>

#include "onnx/call.h"

// Reading a tensor between its elements.
namespace strobe::onnx {

// The elements that one axis contributes to each sample. Positions are whole numbers held as
// floats.
struct Taps {
  Tensor position;
  Tensor weight;
};

// The two elements around each coordinate, or the four with Keys' cubic weights for `cubic_a`.
// They lie along `axis`, where `coordinate` has extent 1 or repeats.
Taps taps_around(Tensor coordinate, int axis, std::optional<double> cubic_a = std::nullopt);
// The same with the filter stretched by 1 / `scale`, on `reach` elements to each side.
Taps wide_taps_around(Tensor coordinate, int axis, std::optional<double> cubic_a, Tensor scale,
                      Size reach);

// With no weight for what is outside an axis of this extent.
Taps without_outside(Taps taps, Size extent);

// The nearest index inside the axis. Even NaN gives one.
Tensor index_within(Tensor position, Size extent);

// The weighted elements, not yet summed, of `source` at `taps` on its trailing axes and by `map` on
// the others. An element without weight gives 0 even if it is not finite.
Tensor weighted_elements(Tensor source, IndexMap map, const Shape& shape,
                         const std::vector<Taps>& taps);

}  // namespace strobe::onnx
