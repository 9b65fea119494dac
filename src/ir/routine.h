#pragma once

#include <optional>
#include <string_view>
#include <variant>

#include "ir/scalar_op.h"
#include "ir/size.h"

// Routines are the primitives that fit neither the kernel form nor a library, so that each device
// has code of its own for them. They read and write row-major tensors.
namespace strobe::ir {

// Running sums or products along one axis.
struct Scan {
  int axis;
  bool exclusive;
  ScalarOp op = ScalarOp::Add;
  bool reverse = false;  // From the end of the axis.
};

// The i64 positions, in order, of those Bool flags [n] that are set. The result's length is their
// number. A device may expand it instead: see positions_of_places.
struct Compact {};

// [rows, n] to [rows, kept]: the positions of each row's first elements in sorted order. Equal
// elements keep their order, and NaN is the greatest.
struct Sort {
  bool descending;
};

// The base [slots, width], with each of the updates [count, width] put in the slot that the i64
// positions [count] give it, as if one after another. A position is in range, or else -1 to drop
// the update. A device may ask for a fourth operand, the Sort of the positions.
struct Scatter {
  enum Operand : uint8_t { Base, Positions, Updates, Order };
  // Add, Mul, Min or Max. If none, an update replaces what was there.
  std::optional<ScalarOp> op;
  // A promise that no slot is updated twice.
  bool distinct = false;
};

// A cache [batch, heads, capacity, size] with, for each sequence, the first starts[sequence] places
// of the past cache and then the new rows [batch, heads, count, size]. What follows is zero, unless
// the caller gives both caches one buffer: it is then left as it was.
struct Append {
  enum Operand : uint8_t { Past, Rows, Starts };
  // If not 0, the cache slides, and there is one new row. The starts then count all earlier tokens,
  // of which a cache holds the latest. When it is full it drops all but `window`, with the new row.
  int64_t window = 0;
};

// The f32 [count, columns] products of rows [count / n, depth], each taken n times in turn, with
// the matrices that the i64 choices [count] pick among the weights [experts, columns, depth]. The
// choices are in range, and the depth is a multiple of kDepthMultiple.
//
// Quantised weights are bytes of unsigned codes, with scales in the rows' type and f32 zeros, both
// [experts, columns, blocks]. If the zeros are empty, the middle code is zero. A device may ask for
// one more operand, the Sort of the choices.
struct Experts {
  enum Operand : uint8_t { Rows, Choices, Weights, Scales, Zeros, Order };
  static constexpr int64_t kDepthMultiple = 8;
  int bits = 0;  // 0 for weights of the rows' type.
  int64_t block = 0;
  bool allows_bytes = false;  // As in Dequantize.
};

// The state S [batch, heads, key size, value size] after each token in turn has made it
// decay * S + key x update. The update is the value, or with rates it is
// rate * (value - key . (decay * S)). Its Part is each token's query . S.
//
// All but the state are f32 [batch, tokens, heads, size]. Queries and keys may have fewer heads,
// which are shared, and queries also more. Decays have the key size or 1, and rates 1 or 0.
struct LinearAttention {
  enum Operand : uint8_t { State, Queries, Keys, Values, Decays, Rates };
};

// Greedy suppression in each row of f32 boxes [rows, n, 4], given as low corner and high corner.
// Of the Bool candidates [rows, n], it keeps in turn those whose intersection over union with every
// box kept so far is at most the f32 threshold, until it has an i64 limit of them.
struct Suppress {
  enum Operand : uint8_t { Boxes, Candidates, Threshold, Limit };
};

using Routine =
    std::variant<Scan, Sort, Scatter, Append, Suppress, Compact, Experts, LinearAttention>;

// One word, for the names of steps and kernels.
std::string_view name_of(const Routine& routine);

// Whether the result is operand 0, updated. The routine must work, and skip any copy, if the two
// are one buffer.
bool updates_operand(const Routine& routine);

}  // namespace strobe::ir
