#include "cpu/gemm/epilogue.h"

#include <algorithm>

#include "cpu/elementwise/pipelines.h"

namespace strobe::cpu {
namespace {

// A pipeline's intermediate results have this many floats, so that several fit the first-level
// cache.
constexpr int64_t kRestFloats = 1024;
// Shorter rows waste most of a vector. A kernel of its own takes them as one run.
constexpr int64_t kMinRestChannels = kBlock / 2;

// Its instructions and then its store, with no more than pipelines need to know.
std::vector<Operation> operations_of(const ir::Epilogue& epilogue) {
  std::vector<Operation> operations;
  operations.reserve(epilogue.size() + 1);
  for (const ir::Instruction& instruction : epilogue) {
    Operation& operation = operations.emplace_back(
        Operation{Operation::Kind::Load, instruction.operands, instruction.type});
    if (const auto* map = instruction.as<ir::Map>())
      operation.kind = Operation::Kind::Map, operation.op = map->op;
  }
  operations.push_back({Operation::Kind::Store, {static_cast<int>(epilogue.size()) - 1}});
  mark_piped(operations);
  return operations;
}

}  // namespace

bool takes_epilogue(const ir::Value& contraction, const ir::Epilogue& epilogue, DType result) {
  if (result != DType::F32 || !loads_only(epilogue, result)) return false;
  const ir::Epilogue rest = linear_head(epilogue).rest;
  if (rest.empty()) return true;
  return contraction.shape[contraction.channel_axis()].sample() >= kMinRestChannels &&
         std::ranges::all_of(operations_of(rest), [](const Operation& operation) {
           return operation.kind != Operation::Kind::Map || operation.is_piped;
         });
}

BoundEpilogue::BoundEpilogue(const ir::Epilogue& epilogue, const plan::Access& out,
                             const Binding& binding)
    : microkernels_(&binding.microkernels), out_(out, binding) {
  const ir::LinearHead head = linear_head(epilogue);
  scale_ = {head.scale.value_or(plan::Access{}), binding};
  bias_ = {head.bias.value_or(plan::Access{}), binding};
  addend_ = {head.addend.value_or(plan::Access{}), binding};
  low_ = head.low, high_ = head.high;
  has_head_ = head.rest.size() != epilogue.size();
  if (head.rest.empty()) return;

  binding.choices.count("epilogue_pipeline");
  Pipeline pipeline = as_one_pipeline(operations_of(head.rest));
  links_ = std::move(pipeline.links);
  for (const int input : pipeline.inputs) {
    if (const auto* literal = head.rest[input].as<ir::Literal>()) {
      sources_.push_back({.number = static_cast<float>(literal->value.real)});
    } else if (const auto* load = head.rest[input].as<ir::Load>()) {
      const ir::Affine& address = load->access.address;
      sources_.push_back(
          {{load->access, binding}, address.uses(ir::kResultAxis), address.uses(ir::kChannelAxis)});
    } else {
      sources_.push_back({out_, true});
    }
  }
  needs_scratch_ = !pipeline.kept.empty();
  sources_.insert(sources_.end(), pipeline.kept.size(), {.by_result = true});
  sources_.push_back({out_, true});
}

void BoundEpilogue::apply(const Launch& launch, int64_t channel, int64_t offset,
                          int64_t columns) const {
  for (int64_t at = 0; has_head_ && at < columns; at += microkernels_->panel_width) {
    // A tile with no taps applies the head to what is there.
    microkernels_->dense.run({.rows = 1,
                              .columns = std::min(microkernels_->panel_width, columns - at),
                              .out = out_.in(launch, offset + at),
                              .resumes = true,
                              .finishes = true,
                              .head = head(launch, channel + at, offset + at)});
  }
  finish(launch, channel, offset, 0, 1, columns);
}

void BoundEpilogue::run_rest(const Launch& launch, int64_t channel, int64_t offset,
                             int64_t row_stride, int64_t rows, int64_t columns) const {
  thread_local Scratch scratch;
  thread_local std::vector<Patch> patches;
  const int64_t step = needs_scratch_ ? std::max<int64_t>(kRestFloats / columns, 1) : rows;
  const int64_t bytes = needs_scratch_ ? (step * columns + kBlock) * int64_t{sizeof(float)} : 0;
  std::byte* const room = scratch.reserve(bytes * std::ssize(sources_));
  const bool is_one_run =
      columns == row_stride && std::ranges::none_of(sources_, &Source::by_channel);
  for (int64_t row = 0; row < rows; row += step, offset += step * row_stride) {
    patches.clear();
    for (const Source& source : sources_) {
      const auto add = [&](const float* start, Strides strides) {
        patches.push_back({reinterpret_cast<std::byte*>(const_cast<float*>(start)), strides});
      };
      if (source.place.buffer != ir::kAbsent && source.by_result) {
        add(source.place.in(launch, offset), {row_stride, 1});
      } else if (source.place.buffer != ir::kAbsent) {
        add(source.place.in(launch, source.by_channel ? channel : 0),
            {0, source.by_channel ? 1 : 0});
      } else if (source.by_result) {
        patches.push_back({room + bytes * std::ssize(patches), {columns, 1}});
      } else {
        add(&source.number, {0, 0});
      }
    }
    const int64_t count = std::min(step, rows - row);
    microkernels_->run_pipeline(links_.data(), patches.data(), is_one_run ? 1 : count,
                                is_one_run ? count * columns : columns);
  }
}

}  // namespace strobe::cpu
