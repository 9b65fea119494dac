#include "cpu/elementwise/weighted_gather.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "cpu/elementwise/linear.h"
#include "cpu/reduction_microkernels.h"
#include "cpu/threading/tasks.h"
#include "ir/movement.h"

namespace strobe::cpu {
namespace {

// A thread lists a block of points for each.
constexpr int64_t kMaxGatherTaps = 1 << 13;
// The terms, and the results that await transposing, of one batch of points stay in the cache.
constexpr int64_t kTermsInBatch = 2048;
constexpr int64_t kResultsInBatch = 16 << 10;

// The instructions of `reduce(weight == 0 ? 0 : gather(indices) * weight)`, where the weight
// is a product of two loads.
struct WeightedBody {
  ir::ScalarOp op;
  const plan::Load* source;
  std::array<const plan::Load*, 2> factors;
  std::vector<const plan::Load*> indices;
};

std::optional<WeightedBody> weighted_body(const plan::Kernel& kernel) {
  using enum ir::ScalarOp;
  if (kernel.stores.size() != 1 || !kernel.stores[0].per_row) return std::nullopt;
  const auto operand = [&](const plan::Instruction& of, int position) -> const plan::Instruction& {
    return kernel.body[of.operands[position]];
  };
  const auto is = [](const plan::Instruction& each, ir::ScalarOp op) {
    return each.as<ir::Map>() && each.as<ir::Map>()->op == op;
  };
  const auto is_zero = [](const plan::Instruction& each) {
    return each.as<ir::Literal>() && each.as<ir::Literal>()->value.real == 0;
  };
  const auto plain_load = [](const plan::Instruction& each) {
    const auto* load = each.as<plan::Load>();
    return load != nullptr && load->bounds.empty() && load->lookups.empty() ? load : nullptr;
  };
  const plan::Instruction& total = kernel.body[kernel.stores[0].instruction];
  const auto* reduction = total.as<plan::Reduction>();
  if (reduction == nullptr || total.type != DType::F32 || !is(operand(total, 0), Select) ||
      (reduction->op != Add && reduction->op != Max)) {
    return std::nullopt;
  }
  const plan::Instruction& term = operand(total, 0);
  const plan::Instruction& test = operand(term, 0);
  const plan::Instruction& product = operand(term, 2);
  if (!is(test, Equal) || !is(product, Mul) || test.operands[0] != product.operands[1] ||
      !is_zero(operand(test, 1)) || !is_zero(operand(term, 1))) {
    return std::nullopt;
  }
  const plan::Instruction& gather = operand(product, 0);
  const plan::Instruction& weight = operand(product, 1);
  if (!is(weight, Mul)) return std::nullopt;
  WeightedBody body{reduction->op,
                    gather.as<plan::Load>(),
                    {plain_load(operand(weight, 0)), plain_load(operand(weight, 1))}};
  if (body.source == nullptr || !body.source->bounds.empty() ||
      std::ranges::count(body.factors, nullptr) > 0)
    return std::nullopt;
  for (const int index : gather.operands) {
    if (body.indices.emplace_back(plain_load(kernel.body[index])) == nullptr) return std::nullopt;
  }
  return body;
}

// Has the terms prefetch about one element of each cache line that they read. The processor cannot
// foresee them, and would otherwise wait for a few at a time.
void list_cache_lines(WeightedTerms& terms, std::vector<int64_t>& ahead) {
  constexpr size_t kRemembered = 509;  // A prime, as rows are often a power of two apart.
  std::array<int64_t, kRemembered> recent;
  recent.fill(-1);
  ahead.clear();
  for (int64_t tap = 0; tap < terms.taps; ++tap) {
    for (const int64_t offset : std::span(terms.offsets + tap * terms.tap_stride, terms.points)) {
      const int64_t line = offset / kBlock;
      if (std::exchange(recent[static_cast<uint64_t>(line) % kRemembered], line) != line)
        ahead.push_back(offset);
    }
  }
  terms.ahead = ahead.data();
  terms.ahead_count = std::ssize(ahead);
}

class WeightedGather {
 public:
  WeightedGather(const plan::Kernel& kernel, const WeightedBody& body, const Binding& binding)
      : microkernels_(binding.microkernels),
        op_(body.op),
        blame_(body.source->blame),
        extents_(resolve(kernel.extents, binding.values)),
        source_(body.source->access, binding),
        factors_{{{body.factors[0]->access, binding}, {body.factors[1]->access, binding}}},
        out_(kernel.stores[0].access, binding) {
    for (size_t k = 0; k < body.indices.size(); ++k) {
      const auto [stride, extent] = body.source->lookups[k];
      lookups_.push_back({{body.indices[k]->access, binding}, binding(stride), binding(extent)});
    }
    const std::vector<int> reduced =
        ir::axis_range(kernel.parallel_rank, static_cast<int>(extents_.size()));
    for (const int axis : reduced) taps_ *= extents_[axis];
    take_channels(kernel.parallel_rank);
    for (const int axis : point_axes_) points_ *= extents_[axis];
    consider_transposing(binding(binding.plan.buffers[source_.buffer].elements));
    std::vector<int64_t> position(extents_.size());
    for (bool more = true; more; more = next_position(position, reduced, extents_)) {
      source_.list_tap(position);
      for (Table& factor : factors_) factor.list_tap(position);
      for (Lookup& lookup : lookups_) lookup.indices.list_tap(position);
    }
  }

  bool transposes() const { return images_ > 0; }

  void operator()(const Launch& launch) const {
    const float* source = source_.in<float>(launch);
    if (transposes()) source = with_channels_last(source, launch);
    const bool has_vectors = transposes() || channel_strides_.in == 1;
    const int64_t cycles = points_ * (taps_ * (4 + channels_ / (has_vectors ? 8 : 1)) + channels_);
    for_ranges(launch.queue, points_, task_count(cycles), [&](int64_t first, int64_t end) {
      thread_local Batch room;
      Batch& batch = room;
      batch.position.assign(extents_.size(), 0);
      int64_t rest = first;
      for (size_t at = point_axes_.size(); at-- > 0; rest /= extents_[point_axes_[at]])
        batch.position[point_axes_[at]] = rest % extents_[point_axes_[at]];
      const int64_t fitting =
          std::min(kTermsInBatch / taps_, has_vectors ? kResultsInBatch / channels_ : points_);
      const int64_t most = round_up(std::max<int64_t>(fitting, 1), kBlock);
      // The extra block keeps the taps' rows from sharing cache sets.
      WeightedTerms terms{
          .op = op_, .taps = taps_, .channels = channels_, .tap_stride = most + kBlock};
      batch.offsets.resize(taps_ * terms.tap_stride);
      batch.weights.resize(taps_ * terms.tap_stride);
      terms.offsets = batch.offsets.data();
      terms.weights = batch.weights.data();
      terms.source = source;
      terms.source_channel = has_vectors ? 1 : channel_strides_.in;
      terms.out_strides = {point_step(out_), channel_strides_.out};
      for (; first < end; first += terms.points) {
        terms.out = out_.in<float>(launch) + out_.address.at(batch.position);
        terms.points = list_terms(launch, std::min(most, end - first), terms.tap_stride, batch);
        if (!has_vectors && channels_ >= kBlock) list_cache_lines(terms, batch.ahead);
        reduce(terms, batch.results);
      }
    });
  }

 private:
  // A tensor that the kernel reads or writes, and where a point's taps lie in it.
  struct Table {
    Table(const plan::Access& access, const Binding& binding)
        : buffer(access.buffer), address(settle(access.address, binding)) {
      start = std::exchange(address.offset, 0);
    }
    template <typename T>
    T* in(const Launch& launch) const {
      return reinterpret_cast<T*>(launch.buffers[buffer]) + start;
    }
    void list_tap(const std::vector<int64_t>& position) { taps.push_back(address.at(position)); }

    int buffer;
    int64_t start = 0;
    Linear address;
    std::vector<int64_t> taps;
  };
  struct Lookup {
    Table indices;
    int64_t stride, extent;
  };
  // What a thread keeps, so that a step allocates nothing.
  struct Batch {
    std::vector<int64_t> position;
    std::vector<TermLine::Lookup> lookups;
    std::vector<int64_t> offsets, ahead;
    std::vector<float> weights;
    Scratch results;
  };

  // The longest axis that leaves the weights and the indices as they are. The others count points.
  void take_channels(int parallel_rank) {
    point_axes_ = ir::axis_range(0, parallel_rank);
    int channel = ir::kAbsent;
    for (const int axis : point_axes_) {
      const auto uses = [&](const Table& table) { return table.address.stride(axis) != 0; };
      if (std::ranges::any_of(factors_, uses) ||
          std::ranges::any_of(lookups_, uses, &Lookup::indices))
        continue;
      if (extents_[axis] > channels_) channel = axis, channels_ = extents_[axis];
    }
    if (channel != ir::kAbsent) {
      std::erase(point_axes_, channel);
      channel_strides_ = {source_.address.stride(channel), out_.address.stride(channel)};
      if (channel < std::ssize(source_.address.strides)) source_.address.strides[channel] = 0;
    }
    if (!point_axes_.empty()) return;
    point_axes_ = {static_cast<int>(extents_.size())};
    extents_.push_back(1);
  }

  // A source of [images, channels, plane] is worth a copy as [images, plane, channels] if its
  // elements are read more than once. The strides then become those of the copy.
  void consider_transposing(int64_t buffer_elements) {
    constexpr int64_t kMinChannels = kBlock;
    const int64_t plane = channel_strides_.in;
    if (channels_ < kMinChannels || plane <= 1) return;
    std::vector<std::pair<int64_t*, int64_t>> axes;
    axes.reserve(extents_.size() + lookups_.size());
    for (size_t axis = 0; axis < source_.address.strides.size(); ++axis)
      axes.emplace_back(&source_.address.strides[axis], extents_[axis]);
    for (Lookup& lookup : lookups_) axes.emplace_back(&lookup.stride, lookup.extent);
    int64_t within = 0;
    int64_t images = 1;
    for (const auto& [stride, extent] : axes) {
      if (*stride < 0 || (*stride >= plane && *stride % (plane * channels_) != 0)) return;
      within += *stride < plane ? *stride * (extent - 1) : 0;
      images += *stride / (plane * channels_) * (extent - 1);
    }
    if (within >= plane || source_.start + images * plane * channels_ > buffer_elements ||
        points_ * taps_ < 2 * images * plane) {
      return;
    }
    images_ = images;
    for (const auto& [stride, extent] : axes) *stride *= *stride < plane ? channels_ : 1;
  }

  const float* with_channels_last(const float* source, const Launch& launch) const {
    // Whole cache lines of each channel, whose transposes stay in the first-level cache.
    constexpr int64_t kPixels = 64;
    const int64_t plane = channel_strides_.in;
    const int64_t floats = images_ * plane * channels_;
    auto* copy =
        reinterpret_cast<float*>(launch.workspace.reserve(floats * int64_t{sizeof(float)}));
    const int64_t pieces = ceil_div(plane, kPixels);
    for_ranges(launch.queue, images_ * pieces, task_count(floats), [&](int64_t first, int64_t end) {
      for (int64_t index = first; index < end; ++index) {
        const auto [image, piece] = divide(index, pieces);
        const int64_t start = image * plane * channels_;
        const int64_t pixel = piece * kPixels;
        copy_floats(source + start + pixel, {1, plane}, copy + start + pixel * channels_,
                    {channels_, 1}, std::min(kPixels, plane - pixel), channels_);
      }
    });
    return copy;
  }

  void copy_floats(const float* from, Strides from_strides, float* to, Strides to_strides,
                   int64_t rows, int64_t columns) const {
    microkernels_.copy(sizeof(float))(reinterpret_cast<const std::byte*>(from), from_strides,
                                      reinterpret_cast<std::byte*>(to), to_strides, rows, columns);
  }

  int64_t point_step(const Table& table) const { return table.address.stride(point_axes_.back()); }

  // Takes up to `most` points whose results are evenly spaced, moves the position past them, and
  // returns their number.
  int64_t list_terms(const Launch& launch, int64_t most, int64_t tap_stride, Batch& batch) const {
    const int inner = point_axes_.back();
    const int64_t out = out_.address.at(batch.position);
    int64_t done = 0;
    while (done < most && out_.address.at(batch.position) == out + done * point_step(out_)) {
      const int64_t count = std::min(most - done, extents_[inner] - batch.position[inner]);
      list_line(launch, done, count, tap_stride, batch);
      done += count;
      batch.position[inner] += count - 1;
      next_position(batch.position, point_axes_, extents_);
    }
    // Whole blocks are read, so their last offsets must be valid too.
    for (int64_t row = 0; row < taps_ * tap_stride; row += tap_stride)
      std::fill_n(&batch.offsets[row + done], round_up(done, kBlock) - done, batch.offsets[row]);
    return done;
  }

  // For `count` points along the innermost axis, which follow `done` others in the batch.
  void list_line(const Launch& launch, int64_t done, int64_t count, int64_t tap_stride,
                 Batch& batch) const {
    const auto walk = [&](const Table& table) {
      return TapWalk{table.address.at(batch.position), point_step(table), table.taps.data()};
    };
    const auto factor = [&](int which) {
      return TermLine::Factor{factors_[which].in<float>(launch), walk(factors_[which])};
    };
    batch.lookups.clear();
    for (const auto& [table, stride, extent] : lookups_)
      batch.lookups.push_back({table.in<int64_t>(launch), walk(table), stride, extent});
    if (microkernels_.list_terms({taps_, count, walk(source_), factor(0), factor(1),
                                  batch.lookups.data(), std::ssize(batch.lookups),
                                  &batch.offsets[done], &batch.weights[done], tap_stride})) {
      return;
    }
    for (const auto& [indices, along, stride, extent] : batch.lookups) {
      for (int64_t term = 0; term < count * taps_; ++term) {
        const int64_t index =
            indices[along.start + along.taps[term % taps_] + term / taps_ * along.step];
        if (index < -extent || index >= extent)
          fail("{}: {}", blame_, ir::index_out_of_range(index, extent));
      }
    }
  }

  // Through the scratch, unless the results lie as the microkernel writes them.
  void reduce(WeightedTerms terms, Scratch& results) const {
    const bool by_channels = terms.source_channel == 1;
    const Strides wanted = terms.out_strides;
    if ((by_channels ? wanted.column : wanted.row) == 1)
      return microkernels_.reduce_weighted(terms);
    terms.out_strides = by_channels ? Strides{channels_, 1} : Strides{1, terms.points};
    std::byte* room = results.reserve(terms.points * channels_ * int64_t{sizeof(float)});
    float* out = std::exchange(terms.out, reinterpret_cast<float*>(room));
    microkernels_.reduce_weighted(terms);
    copy_floats(terms.out, terms.out_strides, out, wanted, terms.points, channels_);
  }

  const Microkernels& microkernels_;
  ir::ScalarOp op_;
  std::string blame_;
  std::vector<int64_t> extents_;
  Table source_;
  std::array<Table, 2> factors_;
  Table out_;
  std::vector<Lookup> lookups_;
  std::vector<int> point_axes_;
  int64_t channels_ = 1, points_ = 1, taps_ = 1;
  struct {
    int64_t in = 0, out = 0;
  } channel_strides_;
  int64_t images_ = 0;  // Of the source, if it is transposed.
};

}  // namespace

std::optional<BoundStep> bind_weighted_gather(const plan::Kernel& kernel, const Binding& binding) {
  const std::optional<WeightedBody> body = weighted_body(kernel);
  if (!body) return std::nullopt;
  const auto reduced = std::span(kernel.extents).subspan(kernel.parallel_rank);
  int64_t taps = 1;
  for (const ir::Size extent : reduced) taps *= binding(extent);
  if (taps > kMaxGatherTaps) return std::nullopt;
  WeightedGather bound(kernel, *body, binding);
  binding.choices.count(bound.transposes() ? "transposed_weighted_gather" : "weighted_gather");
  return bound;
}

}  // namespace strobe::cpu
