#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/builder.h"

// Builders of checks, routines and recurrences. routine.h says what each computes.
namespace strobe::ir {

// `x` as i64. An element outside low to high fails the Run, with `what` as its name in the message.
Tensor check_range(Tensor x, Size low, Size high, std::string what);
// An index as an i64 from 0 to extent - 1. A negative one counts from the end.
Tensor checked_index(Tensor index, Size extent);

// The message for such an element.
std::string out_of_range(std::string_view what, int64_t value, int64_t low, int64_t high);
// What that message calls one of the starts of an Append.
inline constexpr std::string_view kPastLength = "the past length";
// The greatest of them if the cache slides: the total length is an i32 too.
inline constexpr int64_t kMaxSlidingStart = (int64_t{1} << 31) - 2;

// The positions along `axis` of the first `kept` elements in sorted order.
Tensor sort_order(Tensor x, int axis, bool descending, Size kept);

// `base` with `updates` put at `positions`, which count over its first `axes` axes in row-major
// order and are not checked. The updates have the positions' shape and then the rest of base's.
Tensor scatter(Tensor base, int axes, Tensor positions, Tensor updates, Scatter how = {});

// Along `axis`.
Tensor running_sums(Tensor x, int axis, bool exclusive);

// For each of a vector of flags, its place among those that are set, or -1.
Tensor places_of_flags(Tensor flags);
// For each of `count` places, the position in the vector `places` that has it.
Tensor positions_of_places(Tensor places, Size count, Scatter how = {.distinct = true});

// Given the states, the slices of the sequences and the wholes, returns the next states.
using Transition = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

// Each state after each slice of the sequences along axis 0, stacked in the slices' order.
std::vector<Tensor> recur(const std::vector<Tensor>& initial, const std::vector<Tensor>& sequences,
                          const std::vector<Tensor>& wholes, bool reverse, const Transition& next);

}  // namespace strobe::ir
