#include "cpu/gemm/epilogue.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.h"
#include "base/rounding.h"
#include "cpu/elementwise/pipelines.h"
#include "cpu/gemm/epilogue_parts.h"

namespace strobe::cpu {
namespace {

// A pipeline's intermediate results have this many floats, so that several fit the first-level
// cache.
constexpr int64_t kRestFloats = 1024;
constexpr int kByteValues = 256;

// Where operands and results are both bfloat16, the last bits of a float are not worth their time.
void roughen(Link& link) {
  using enum Link::Op;
  if (link.op == DivNumber) link = {.op = MulNumber, .number = link.inverse};
  if (link.op == Erf) link.op = RoughErf;
  if (link.op == Narrow && link.type == DType::BF16) link.op = RoughNarrow;
}

}  // namespace

BoundEpilogue::BoundEpilogue(const plan::Contraction& call, const plan::Access& left,
                             const plan::Access& out, const Binding& binding)
    : microkernels_(&binding.microkernels), out_(out, binding) {
  const std::optional<EpilogueParts> parts =
      cut_epilogue(call.epilogue, call.accumulator, out_.type);
  if (!parts) fail("internal error: the CPU device cannot run an epilogue that it took");
  has_integer_sums_ = parts->has_integer_sums;
  integer_bias_ = {parts->integer_bias, binding};
  if (const auto* load = parts->factor ? parts->factor->as<ir::Load>() : nullptr) {
    given_factor_ = {load->access, binding};
  } else if (parts->factor) {
    factor_ = static_cast<float>(parts->factor->as<ir::Literal>()->value.real);
  }
  scale_ = {parts->head.scale, binding};
  bias_ = {parts->head.bias, binding};
  addend_ = {parts->head.addend, binding};
  low_ = parts->head.low, high_ = parts->head.high;
  is_far_ = binding.plan.buffers[out.buffer].kind != plan::Buffer::Kind::Cursor || has_addend();
  is_direct_ = !has_integer_sums_ && out_.type == DType::F32 && addend_.type == DType::F32;
  if (parts->rest.empty()) return;

  bind_rest(parts->rest, binding);
  if (binding.type_of(left) == DType::BF16 && out_.type == DType::BF16)
    std::ranges::for_each(links_, roughen);
  if (const auto& steps = parts->steps) {
    step_ = steps->size;
    // Rounding keeps order, so the clamp can come before it.
    for (float* end : {&low_, &high_}) {
      *end = std::clamp(*end, static_cast<float>(steps->low) * step_,
                        static_cast<float>(steps->high) * step_);
    }
    tabulate_rest(steps->low, steps->high);
  }
  binding.choices.count(!links_.empty()  ? "epilogue_pipeline"
                        : table_.empty() ? "epilogue_quantize"
                                         : "epilogue_table");
}

void BoundEpilogue::bind_rest(const ir::Epilogue& rest, const Binding& binding) {
  using enum Source::Kind;
  Pipeline pipeline = as_one_pipeline(operations_of(rest));
  links_ = std::move(pipeline.links);
  for (const int input : pipeline.inputs) {
    if (const auto* literal = rest[input].as<ir::Literal>()) {
      sources_.push_back({Number, {}, static_cast<float>(literal->value.real)});
    } else if (const auto* load = rest[input].as<ir::Load>()) {
      const ir::Affine& address = load->access.address;
      const auto kind = address.uses(ir::kResultAxis)    ? Whole
                        : address.uses(ir::kChannelAxis) ? Vector
                                                         : Scalar;
      sources_.push_back({kind, {load->access, binding}});
    } else {
      sources_.push_back({Sums});
    }
  }
  needs_scratch_ = !pipeline.kept.empty();
  sources_.insert(sources_.end(), pipeline.kept.size(), {Scratch});
  sources_.push_back({Whole, out_});
}

// The rest runs once, on every step. Most often it only adds a zero point, and needs no table.
void BoundEpilogue::tabulate_rest(int low, int high) {
  std::array<float, kByteValues> steps{};
  std::iota(steps.begin(), steps.end(), static_cast<float>(low));
  table_.resize(kByteValues);
  const std::array buffers{reinterpret_cast<std::byte*>(table_.data())};
  sources_.back().place.buffer = 0, sources_.back().place.offset = 0;
  Scratch unused;
  const int count = high - low + 1;
  run_rest({buffers, {}, unused}, {0, 0, count, 1, count}, steps.data(), count);
  links_.clear();
  const auto skips = [](uint8_t code, uint8_t next) {
    return static_cast<uint8_t>(code + 1) != next;
  };
  const std::span used = std::span(table_).first(count);
  zero_ = -low;
  if (std::ranges::adjacent_find(used, skips) != used.end()) return;
  zero_ += table_[0];
  table_.clear();
}

Finish BoundEpilogue::head_job(const Launch& launch, const Results& results, float* sums,
                               int64_t stride, const ZeroPoints& zeros) const {
  const float* factor = given_factor_.in(launch);
  auto* out = out_.in<std::byte>(launch, results.offset);
  return {.rows = results.rows,
          .columns = results.columns,
          .sums = sums,
          .sums_stride = stride,
          .are_integers = has_integer_sums_,
          .zeros = zeros,
          .integer_bias = integer_bias_.in<int32_t>(launch, results.channel),
          .factor = factor != nullptr ? *factor : factor_,
          .head = head(launch, results.channel, results.offset),
          .addend_type = addend_.type,
          .addend_stride = results.row_stride,
          .step = step_,
          .folds_step = folds_step_,
          .zero = zero_,
          .out = has_rest() ? reinterpret_cast<std::byte*>(sums) : out,
          .type = has_rest() ? DType::F32 : out_.type,
          .out_stride = has_rest() ? stride : results.row_stride};
}

void BoundEpilogue::follow_head(const Launch& launch, const Results& results, float* sums,
                                int64_t stride) const {
  if (has_rest()) run_rest(launch, results, sums, stride);
  include_in_range(launch, results);
  if (table_.empty()) return;
  microkernels_->look_up(table_.data(), out_.in<uint8_t>(launch, results.offset),
                         results.row_stride, results.rows, results.columns);
}

void BoundEpilogue::prefetch(const Launch& launch, const Results& results) const {
  for (const Place* place : {&out_, &addend_}) {
    if (!is_far_ || place->buffer == ir::kAbsent) continue;
    const std::byte* row = place->in<std::byte>(launch, results.offset);
    const int64_t bytes = results.columns * place->element_bytes;
    const int64_t stride = results.row_stride * place->element_bytes;
    // The processor follows one run by itself.
    for (int64_t i = 0; i < results.rows && stride > bytes; ++i, row += stride) {
      for (int64_t at = 0; at < bytes; at += kHostAlignment) __builtin_prefetch(row + at, 0, 2);
    }
  }
}

void BoundEpilogue::run_rest(const Launch& launch, const Results& results, float* sums,
                             int64_t stride) const {
  using enum Source::Kind;
  thread_local strobe::Scratch scratch;
  thread_local std::vector<Patch> room_for_patches;
  std::vector<Patch>& patches = room_for_patches;
  if (patches.size() < sources_.size()) patches.resize(sources_.size());
  const auto [channel, offset, row_stride, rows, columns] = results;
  const int64_t step = needs_scratch_ ? std::max<int64_t>(kRestFloats / columns, 1) : rows;
  const int64_t bytes = needs_scratch_ ? round_up(step * columns + kBlock, kBlock) * kWordBytes : 0;
  std::byte* const room = scratch.reserve(bytes * std::ssize(sources_));
  const bool is_one_run = columns == row_stride && columns == stride &&
                          std::ranges::count(sources_, Vector, &Source::kind) == 0;
  for (int64_t row = 0; row < rows; row += step) {
    Patch* patch = patches.data();
    std::byte* spare = room;
    for (const Source& source : sources_) {
      const auto at = [&](int64_t index) { return source.place.in<std::byte>(launch, index); };
      switch (source.kind) {
        case Number:
          *patch++ = {reinterpret_cast<std::byte*>(const_cast<float*>(&source.number))};
          break;
        case Scalar: *patch++ = {at(0)}; break;
        case Vector: *patch++ = {at(channel), {0, 1}}; break;
        case Whole: *patch++ = {at(offset + row * row_stride), {row_stride, 1}}; break;
        case Sums:
          *patch++ = {reinterpret_cast<std::byte*>(sums + row * stride), {stride, 1}};
          break;
        case Scratch: *patch++ = {std::exchange(spare, spare + bytes), {columns, 1}}; break;
      }
    }
    const int64_t count = std::min(step, rows - row);
    microkernels_->run_pipeline(links_.data(), patches.data(), is_one_run ? 1 : count,
                                is_one_run ? count * columns : columns);
  }
}

float* room_for_sums(int64_t floats) {
  thread_local Scratch scratch;
  return reinterpret_cast<float*>(scratch.reserve(floats * kWordBytes));
}

}  // namespace strobe::cpu
