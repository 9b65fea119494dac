// ir::LinearAttention. The columns of a state are independent, so a panel of them stays in the
// first-level cache through all the tokens.

#include <algorithm>

#include "cpu/elementwise/casts.h"
#include "cpu/routines/operand.h"
#include "cpu/steps.h"
#include "cpu/threading/tasks.h"

namespace strobe::cpu {
namespace {

class BoundLinearAttention {
 public:
  BoundLinearAttention(const plan::RoutineCall& call, const Binding& binding)
      : microkernels_(binding.microkernels),
        operands_(settle(call.operands, binding)),
        present_(call.result, binding),
        out_(call.part, binding),
        heads_(present_.shape[1]),
        rows_(present_.shape[2]),
        columns_(present_.shape[3]),
        tokens_(out_.shape[1]),
        // One token reads a state from memory twice at most, and whole rows come the fastest.
        width_(tokens_ == 1 ? columns_ : std::min(columns_, microkernels_.panel_width)) {}

  void operator()(const Launch& launch) const {
    const int64_t lines = present_.shape[0] * heads_;
    const auto work = [&](int64_t first, int64_t end) {
      for (int64_t line = first; line < end; ++line) run_head(launch, line);
    };
    for_ranges(launch.queue, lines,
               task_count(lines * rows_ * columns_ * (tokens_ + 1) * 2 / microkernels_.lanes),
               work);
  }

 private:
  using enum ir::LinearAttention::Operand;

  // `line` counts over the batch too.
  void run_head(const Launch& launch, int64_t line) const {
    thread_local Scratch scratch;
    const int64_t size = rows_ * columns_;
    const std::byte* past = operands_[State].in(launch) + line * size * byte_size(present_.type);
    std::byte* present = present_.in(launch) + line * size * byte_size(present_.type);
    const bool is_wide = present_.type == DType::F32;
    const int64_t wide_floats = is_wide ? 0 : round_up(size, kBlock);
    auto* wide = reinterpret_cast<float*>(
        scratch.reserve((wide_floats + (rows_ + 2) * width_ + 2 * rows_) * kWordBytes));
    if (!is_wide) widen(microkernels_, past, present_.type, size, wide);
    const float* from = is_wide ? reinterpret_cast<const float*>(past) : wide;
    float* to = is_wide ? reinterpret_cast<float*>(present) : wide;
    for (int64_t column = 0; column < columns_; column += width_)
      run_panel(launch, line, column, from + column, to + column, wide + wide_floats);
    if (!is_wide) narrow(microkernels_, wide, size, present, present_.type);
  }

  // Each token's pass over the state also finds what the next token's key recalls.
  void run_panel(const Launch& launch, int64_t line, int64_t column, const float* from, float* to,
                 float* panel) const {
    const int64_t columns = std::min(width_, columns_ - column);
    float* update = panel + rows_ * width_;
    float* recalled = update + width_;
    float* decays = recalled + width_;
    float* probe = decays + rows_;
    const auto at = [&](const Operand& operand, int64_t token) {
      const int64_t head = line % heads_ * operand.shape[2] / heads_;
      return operand.in<float>(launch) +
             ((line / heads_ * tokens_ + token) * operand.shape[2] + head) * operand.shape[3];
    };
    const bool has_rates = operands_[Rates].shape[3] > 0;
    const bool decays_by_row = operands_[Decays].shape[3] > 1;
    const auto set_probe = [&](int64_t token) {
      const float* key = at(operands_[Keys], token);
      const float* decay = at(operands_[Decays], token);
      if (decays_by_row) {
        std::transform(key, key + rows_, decay, probe, std::multiplies());
      } else {
        std::transform(key, key + rows_, probe, [factor = *decay](float k) { return k * factor; });
      }
    };
    const auto weigh_rows = [&](const float* state, int64_t stride, const float* by, float* sums) {
      std::fill_n(sums, columns, 0.0F);
      microkernels_.add_rows(state, stride, rows_, columns, by, sums);
    };

    set_probe(0);
    if (has_rates) weigh_rows(from, columns_, probe, recalled);
    for (int64_t token = 0; token < tokens_; ++token) {
      const float* value = at(operands_[Values], token) + column;
      if (has_rates) {
        const float rate = *at(operands_[Rates], token);
        for (int64_t i = 0; i < columns; ++i) update[i] = rate * (value[i] - recalled[i]);
      }
      const bool is_last = token + 1 == tokens_;
      if (has_rates && !is_last) set_probe(token + 1);
      const float* decay = at(operands_[Decays], token);
      if (!decays_by_row) std::fill_n(decays, rows_, *decay);
      const StateUpdate step{.rows = rows_,
                             .columns = columns,
                             .from = token == 0 ? from : panel,
                             .from_stride = token == 0 ? columns_ : width_,
                             .to = is_last ? to : panel,
                             .to_stride = is_last ? columns_ : width_,
                             .decays = decays_by_row ? decay : decays,
                             .key = at(operands_[Keys], token),
                             .update = has_rates ? update : value,
                             .query = at(operands_[Queries], token),
                             .probe = probe,
                             .answer = at(out_, token) + column,
                             .recalled = recalled};
      microkernels_.update_state(step);
      for (int64_t more = 1; more < out_.shape[2] / heads_; ++more)
        weigh_rows(step.to, step.to_stride, step.query + more * rows_,
                   step.answer + more * columns_);
    }
  }

  const Microkernels& microkernels_;
  std::vector<Operand> operands_;
  Operand present_, out_;
  int64_t heads_, rows_, columns_, tokens_, width_;
};

}  // namespace

BoundStep bind_routine(const ir::LinearAttention&, const plan::RoutineCall& call,
                       const Binding& binding) {
  return BoundLinearAttention(call, binding);
}

}  // namespace strobe::cpu
