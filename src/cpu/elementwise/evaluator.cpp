#include "cpu/elementwise/evaluator.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/rounding.h"
#include "cpu/elementwise/gather.h"
#include "cpu/elementwise/pipelines.h"
#include "cpu/threading/tasks.h"
#include "ir/routines.h"

namespace strobe::cpu {
namespace {

using Kind = Operation::Kind;
using Reduced = TiledKernel::Reduced;

constexpr std::array<std::byte, kBlock * sizeof(int64_t)> kZeros{};

// A sum of like floats drifts in proportion to its length: by a hundredth over a million pixels.
// So after this many additions it moves into a double, and starts again from zero.
constexpr int64_t kMaxAdditions = 16;

// Where an operation's tile lies: in its own scratch, or still in a buffer.
struct Result {
  const std::byte* data;
  Strides strides;
  // Whether it can be read to the end of its last block, if it is dense.
  bool padded = true;
};

// What a thread keeps between kernels, so that running one allocates nothing.
struct ThreadState {
  Scratch scratch;
  std::vector<Result> results;
  std::vector<Patch> patches;
  std::vector<Indices> indices;
  std::vector<int64_t> position;
};

ThreadState& thread_state() {
  thread_local ThreadState state;
  return state;
}

// Runs the tiles of one kernel on one thread.
class Evaluator {
 public:
  Evaluator(const TiledKernel& kernel, const Microkernels& microkernels,
            std::span<std::byte* const> buffers, ThreadState& state)
      : kernel_(kernel),
        operations_(kernel.operations.data()),
        microkernels_(microkernels),
        buffers_(buffers),
        state_(state),
        scratch_(state.scratch.reserve(kernel.scratch_bytes)),
        window_{state.position} {
    if (state.results.size() < kernel.operations.size()) {
      state.results.resize(kernel.operations.size());
      state.patches.resize(kernel.operations.size());
    }
    results_ = state.results.data();
    state.position.assign(kernel.extents.size(), 0);
  }

  void run(int64_t first, int64_t end) {
    seek(first, kernel_.parallel_rank);
    for (int64_t tile = first; tile < end; ++tile) {
      for (const plan::Traversal& traversal : kernel_.traversals) {
        begin_traversal(traversal);
        for (bool more = !traversal.during.empty(); more;) more = run_reduced_tile(traversal);
        end_traversal(traversal);
      }
      advance(0, kernel_.parallel_rank);
    }
  }

  void run_share(size_t number, int64_t share, std::byte* partials) {
    const auto partial = [&](int index, int64_t of) {
      return partials + of * kernel_.share_bytes + operations_[index].partial_at;
    };
    const plan::Traversal& traversal = kernel_.traversals[number];
    for (const plan::Traversal& earlier : std::span(kernel_.traversals).first(number)) {
      begin_traversal(earlier);
      for (const int index : earlier.reductions) {
        const Operation& reduction = operations_[index];
        for (int64_t other = 0; other < kernel_.shares; ++other) {
          const std::array<Lanes, 2> operands{{{own(reduction)}, {partial(index, other)}}};
          reduction.map(operands.data(), own(reduction), ceil_div(window_.points(), kBlock));
        }
      }
    }
    begin_traversal(traversal);
    if (traversal.during.empty()) return;
    const int64_t totals = round_up(window_.points(), kBlock);
    const int64_t end = part_start(kernel_.reduced_tiles, share + 1, kernel_.shares);
    int64_t tile = part_start(kernel_.reduced_tiles, share, kernel_.shares);
    for (seek(tile, rank()); tile < end; ++tile) run_reduced_tile(traversal);
    end_traversal(traversal);
    for (const int index : traversal.reductions) {
      std::copy_n(own(operations_[index]), totals * operations_[index].element_bytes,
                  partial(index, share));
    }
  }

 private:
  int rank() const { return static_cast<int>(kernel_.extents.size()); }

  // Moves to a tile, counted over the axes before `end_axis`.
  void seek(int64_t tile, int end_axis) {
    for (int axis = end_axis - 1; tile > 0; --axis) {
      const auto [outer, index] = divide(tile, kernel_.counts[axis]);
      state_.position[axis] = index * kernel_.steps[axis];
      tile = outer;
    }
  }

  // Steps these axes to the next tile. After the last it returns false, and they are at 0 again.
  bool advance(int first_axis, int end_axis) {
    for (int axis = end_axis - 1; axis >= first_axis; --axis) {
      state_.position[axis] += kernel_.steps[axis];
      if (state_.position[axis] < kernel_.extents[axis]) return true;
      state_.position[axis] = 0;
    }
    return false;
  }

  void measure_window(bool narrow) {
    const auto length = [&](int axis) {
      return std::min(kernel_.steps[axis], kernel_.extents[axis] - state_.position[axis]);
    };
    narrow_ = narrow && kernel_.reduced != Reduced::Neither;
    const bool one_row = narrow_ && kernel_.reduced == Reduced::Rows;
    const bool one_column = narrow_ && kernel_.reduced == Reduced::Columns;
    window_.rows = one_row ? 1 : length(kernel_.row_axis);
    window_.columns = one_column ? 1 : length(kernel_.column_axis);
    dense_ = {one_row ? 0 : window_.columns, one_column ? 0 : 1};
  }

  void begin_traversal(const plan::Traversal& traversal) {
    measure_window(true);
    for (const int index : traversal.before) execute(index);
    for (const int index : traversal.reductions) {
      const Operation& reduction = operations_[index];
      results_[index] = write_out(reduction, {reduction.block.data(), {0, 0}}, own(reduction));
    }
    totals_ = window_.points();
    additions_ = 0;
    has_carried_ = false;
  }

  template <typename Function>
  void for_each_long_sum(const plan::Traversal& traversal, Function function) const {
    for (const int index : traversal.reductions) {
      const Operation& reduction = operations_[index];
      if (reduction.carry_at == ir::kAbsent) continue;
      auto* recent = reinterpret_cast<float*>(own(reduction));
      auto* earlier = reinterpret_cast<double*>(scratch_ + reduction.carry_at);
      for (int64_t i = 0; i < totals_; ++i) function(recent[i], earlier[i]);
    }
  }

  void carry(const plan::Traversal& traversal) {
    for_each_long_sum(traversal, [adds = has_carried_](float& recent, double& earlier) {
      earlier = (adds ? earlier : 0) + std::exchange(recent, 0.0F);
    });
    additions_ = 0;
    has_carried_ = true;
  }

  void end_traversal(const plan::Traversal& traversal) const {
    if (!has_carried_) return;
    for_each_long_sum(traversal, [](float& recent, double earlier) {
      recent = static_cast<float>(earlier + recent);
    });
  }

  // Returns whether another follows.
  bool run_reduced_tile(const plan::Traversal& traversal) {
    if (additions_ >= kMaxAdditions) carry(traversal);
    measure_window(false);
    for (const int index : traversal.during) execute(index);
    additions_ += kernel_.reduced == Reduced::Rows ? ceil_div(window_.rows, kRowsInPart) : 1;
    return advance(kernel_.parallel_rank, rank());
  }

  void execute(int index) {
    if (index < 0) return run_pipeline(kernel_.pipelines[~index]);
    const Operation& operation = operations_[index];
    switch (operation.kind) {
      case Kind::Load: results_[index] = load(operation); break;
      case Kind::Gather: results_[index] = gather(operation); break;
      case Kind::Literal: results_[index] = {operation.block.data(), {0, 0}}; break;
      case Kind::Iota: results_[index] = iota(operation); break;
      case Kind::Choose: results_[index] = choose(operation); break;
      case Kind::Map: results_[index] = map(operation); break;
      case Kind::Check: results_[index] = check(operation); break;
      case Kind::Reduction: reduction(operation); break;
      case Kind::Store: store(operation); break;
    }
  }

  std::byte* own(const Operation& operation) const { return scratch_ + operation.result_at; }
  std::byte* in_buffer(const Operation& operation) const {
    return buffers_[operation.buffer] +
           operation.address.at(state_.position) * operation.element_bytes;
  }

  // The step from each point of the window to the next, row after row, if there is just one.
  std::optional<int64_t> flat_step(Strides strides) const {
    if (window_.columns == 1) return window_.rows == 1 ? 0 : strides.row;
    if (window_.rows == 1 || strides.row == strides.column * window_.columns) return strides.column;
    return std::nullopt;
  }
  bool is_flat(Strides strides) const {
    const int64_t step = flat_step(strides).value_or(-1);
    return step == 0 || step == 1;
  }

  Result write_out(const Operation& operation, const Result& from, std::byte* to) const {
    operation.copy(from.data, from.strides, to, {window_.columns, 1}, window_.rows,
                   window_.columns);
    return {to, dense_};
  }

  // An operand as a dense copy in the window's shape.
  Result densify(int index) {
    const Operation& source = operations_[index];
    if (source.narrow != narrow_)
      return write_out(source, results_[index], scratch_ + source.spare_at);
    return results_[index] = write_out(source, results_[index], own(source));
  }

  Lanes lanes(int index) {
    const Operation& source = operations_[index];
    const Result& result = results_[index];
    if (source.kind == Kind::Literal) return {result.data, true};
    const int64_t step = flat_step(result.strides).value_or(-1);
    if (step != 0) return {step == 1 && result.padded ? result.data : densify(index).data};
    source.copy(result.data, {0, 0}, scratch_ + source.spare_at, {kBlock, 1}, 1, kBlock);
    return {scratch_ + source.spare_at, true};
  }

  // Copies part of a matrix, whose tile starts `start` elements past `from`, into the result.
  void copy_part(const Operation& operation, const std::byte* from, int64_t start, Strides strides,
                 Rectangle part) const {
    const int64_t first = start + part.row * strides.row + part.column * strides.column;
    const int64_t to = part.row * window_.columns + part.column;
    operation.copy(from + first * operation.element_bytes, strides,
                   own(operation) + to * operation.element_bytes, {window_.columns, 1}, part.rows,
                   part.columns);
  }

  Result load(const Operation& operation) const {
    const std::byte* buffer = buffers_[operation.buffer];
    const int64_t start = operation.address.at(state_.position);
    if (window_.is_inside(operation.limits)) {
      return {buffer + start * operation.element_bytes, operation.address.in_tile,
              start + round_up(window_.points(), kBlock) <= operation.buffer_elements};
    }
    Result result{kZeros.data(), {0, 0}};
    window_.for_each_inside(operation.limits, [&](Rectangle part) {
      if (result.data != own(operation)) result = write_out(operation, result, own(operation));
      copy_part(operation, buffer, start, operation.address.in_tile, part);
    });
    return result;
  }

  Result gather(const Operation& operation) {
    state_.indices.clear();
    for (const int operand : operation.operands) {
      const auto [row, column] = results_[operand].strides;
      const Operation& source = operations_[operand];
      state_.indices.push_back({reinterpret_cast<const int64_t*>(results_[operand].data),
                                {source.varies_along(kernel_.row_axis) ? row : 0,
                                 source.varies_along(kernel_.column_axis) ? column : 0}});
    }
    if (!window_.is_inside(operation.limits)) {
      write_out(operation, {kZeros.data(), {0, 0}}, own(operation));
    }
    gather_tile(operation, window_, buffers_[operation.buffer], state_.indices, own(operation));
    return {own(operation), dense_};
  }

  Result iota(const Operation& operation) const {
    const int64_t start = operation.address.at(state_.position);
    const Strides strides = operation.address.in_tile;
    auto* to = reinterpret_cast<int64_t*>(own(operation));
    if (flat_step(strides) == 0) {
      *to = start;
      return {own(operation), {0, 0}};
    }
    for (int64_t row = 0; row < window_.rows; ++row) {
      const int64_t first = start + row * strides.row;
      for (int64_t i = 0; i < window_.columns; ++i) *to++ = first + i * strides.column;
    }
    return {own(operation), dense_};
  }

  Result choose(const Operation& operation) const {
    const Result inside = results_[operation.operands[0]];
    if (window_.is_inside(operation.limits)) return inside;
    Result result = results_[operation.operands[1]];
    window_.for_each_inside(operation.limits, [&](Rectangle part) {
      if (result.data != own(operation)) result = write_out(operation, result, own(operation));
      copy_part(operation, inside.data, 0, inside.strides, part);
    });
    return result;
  }

  Result map(const Operation& operation) {
    std::array<Lanes, 3> operands;
    bool is_uniform = true;
    for (size_t i = 0; i < operation.operands.size(); ++i) {
      operands[i] = lanes(operation.operands[i]);
      is_uniform = is_uniform && operands[i].uniform;
    }
    const int64_t blocks = is_uniform ? 1 : ceil_div(window_.points(), kBlock);
    operation.map(operands.data(), own(operation), blocks);
    return {own(operation), is_uniform ? Strides{0, 0} : dense_};
  }

  Result check(const Operation& operation) {
    const Lanes all = lanes(operation.operands[0]);
    const auto* values = reinterpret_cast<const int64_t*>(all.data);
    for (const int64_t value : std::span(values, all.uniform ? 1 : window_.points())) {
      if (value < operation.low || value > operation.high) {
        throw Error(ir::out_of_range(operation.blame, value, operation.low, operation.high));
      }
    }
    return results_[operation.operands[0]];
  }

  static Patch patch_of(const Result& result) {
    return {const_cast<std::byte*>(result.data), result.strides};  // A pipeline only reads it.
  }

  // Runs over the window as one row if all the patches allow it.
  void follow(const Link* links, std::span<Patch> patches) const {
    if (!std::ranges::all_of(patches, [&](const Patch& each) { return is_flat(each.strides); })) {
      return microkernels_.run_pipeline(links, patches.data(), window_.rows, window_.columns);
    }
    for (Patch& patch : patches) patch.strides = {0, flat_step(patch.strides).value_or(0)};
    microkernels_.run_pipeline(links, patches.data(), 1, window_.points());
  }

  Patch pipeline_input(int index) {
    const Strides strides = results_[index].strides;
    const bool by_rows = !kernel_.has_short_rows() && !narrow_ && (strides.column | 1) == 1;
    return patch_of(by_rows || is_flat(strides) ? results_[index] : densify(index));
  }

  void run_pipeline(const Pipeline& pipeline) {
    Patch* patch = state_.patches.data();
    for (const int index : pipeline.inputs) *patch++ = pipeline_input(index);
    for (const int index : pipeline.kept) {
      results_[index] = {own(operations_[index]), dense_};
      *patch++ = patch_of(results_[index]);
    }
    for (const int index : pipeline.stores) {
      *patch++ = {in_buffer(operations_[index]), operations_[index].address.in_tile};
    }
    follow(pipeline.links.data(), {state_.patches.data(), patch});
  }

  void reduction(const Operation& operation) {
    const int source = operation.operands[0];
    if (kernel_.reduced != Reduced::Neither) {
      const Result terms =
          results_[source].strides.column == 1 ? results_[source] : densify(source);
      operation.reduction(terms.data, terms.strides.row, window_.rows, window_.columns,
                          own(operation));
    } else if (operation.type != DType::F32) {
      const std::array<Lanes, 2> operands{{{own(operation)}, lanes(source)}};
      operation.map(operands.data(), own(operation), ceil_div(window_.points(), kBlock));
    } else {
      const Link::Op op = link_for(operation.op).value_or(Link::Op::End);
      const std::array<Link, 4> links{{{Link::Op::Load}, {op, 1}, {Link::Op::Store}, {}}};
      std::array<Patch, 2> patches{{{own(operation), dense_}, pipeline_input(source)}};
      follow(links.data(), patches);
    }
  }

  void store(const Operation& operation) const {
    const Result& values = results_[operation.operands[0]];
    operation.copy(values.data, values.strides, in_buffer(operation), operation.address.in_tile,
                   window_.rows, window_.columns);
  }

  const TiledKernel& kernel_;
  const Operation* operations_;
  const Microkernels& microkernels_;
  std::span<std::byte* const> buffers_;
  ThreadState& state_;
  std::byte* scratch_;
  Result* results_ = nullptr;
  // Of the operations that are running now.
  TileWindow window_;
  bool narrow_ = false;
  Strides dense_{};
  // Of the traversal that is running now: the totals of each reduction, and the additions since a
  // carry.
  int64_t totals_ = 0, additions_ = 0;
  bool has_carried_ = false;
};

}  // namespace

void run_tiles(const TiledKernel& kernel, const Microkernels& microkernels,
               std::span<std::byte* const> buffers, int64_t first, int64_t end) {
  Evaluator(kernel, microkernels, buffers, thread_state()).run(first, end);
}

void run_share(const TiledKernel& kernel, const Microkernels& microkernels,
               std::span<std::byte* const> buffers, size_t traversal, int64_t share,
               std::byte* partials) {
  Evaluator(kernel, microkernels, buffers, thread_state()).run_share(traversal, share, partials);
}

}  // namespace strobe::cpu
