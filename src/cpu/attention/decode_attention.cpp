// A key-value cache: Append, and one token's attention.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/rounding.h"
#include "cpu/candidates.h"
#include "cpu/elementwise/casts.h"
#include "cpu/routines/operand.h"
#include "cpu/steps.h"
#include "cpu/threading/tasks.h"
#include "ir/routines.h"

namespace strobe::cpu {
namespace {

using ir::ScalarOp;

// A cache is read this many rows at a time, which keeps their floats in the first-level cache.
constexpr int64_t kChunkRows = 32;

struct CacheUpdate {
  CacheUpdate(const plan::RoutineCall& call, const Binding& binding)
      : past(call.operands[ir::Append::Past], binding),
        rows(call.operands[ir::Append::Rows], binding),
        starts(call.operands[ir::Append::Starts], binding),
        present(call.result, binding),
        count(rows.shape[2]),
        window(std::get<ir::Append>(call.routine).window),
        blame(&call.blame) {}

  Operand past, rows, starts, present;
  int64_t count, window;
  const std::string* blame;

  // How many of so many tokens it holds.
  int64_t held(int64_t tokens) const {
    const int64_t capacity = present.shape[2];
    if (window == 0 || tokens <= capacity) return tokens;
    return window + (tokens - capacity - 1) % (capacity - window + 1);
  }

  void operator()(const Launch& launch) const {
    const int64_t heads = present.shape[1];
    const int64_t capacity = present.shape[2];
    const int64_t row_bytes = present.shape[3] * byte_size(present.type);
    const std::span start(starts.in<int32_t>(launch), present.shape[0]);
    const int64_t latest =
        window > 0 ? ir::kMaxSlidingStart : std::min(past.shape[2], capacity - count);
    for (const int64_t given : start) {
      if (given < 0 || given > latest) {
        fail("{}: {}", *blame, ir::out_of_range(ir::kPastLength, given, 0, latest));
      }
    }
    const bool in_place = past.in(launch) == present.in(launch);
    const auto update = [&](int64_t first, int64_t end) {
      for (int64_t line = first; line < end; ++line) {
        std::byte* to = present.in(launch) + line * capacity * row_bytes;
        const int64_t kept = held(start[line / heads] + count) - count;
        const int64_t dropped = held(start[line / heads]) - kept;
        if (kept > 0 && (dropped > 0 || !in_place)) {
          std::memmove(to, past.in(launch) + (line * past.shape[2] + dropped) * row_bytes,
                       kept * row_bytes);
        }
        const std::byte* added = rows.in(launch) + line % heads * count * row_bytes +
                                 line / heads * rows.stride * byte_size(rows.type);
        std::memcpy(to + kept * row_bytes, added, count * row_bytes);
        if (in_place) continue;
        std::memset(to + (kept + count) * row_bytes, 0, (capacity - kept - count) * row_bytes);
      }
    };
    const int64_t lines = std::ssize(start) * heads;
    for_ranges(
        launch.queue, lines,
        task_count(lines * (in_place && window != capacity ? count : capacity) * row_bytes / 16),
        update);
  }
};

class BoundAttention {
 public:
  BoundAttention(const plan::AttentionCall& call, const Binding& binding)
      : microkernels_(binding.microkernels),
        query_(by_heads(call.q, call), binding),
        out_(by_heads(call.out, call), binding),
        keys_(call.appends[0], binding),
        values_(call.appends[1], binding),
        sinks_(call.sinks, binding),
        size_(binding(call.value_depth)),
        window_(call.lowest ? 1 - binding(*call.lowest) : binding(call.keys)),
        scale_(static_cast<float>(call.scale)),
        softcap_(call.softcap) {}

  void operator()(const Launch& launch) const {
    keys_(launch);
    values_(launch);
    int64_t keys = 0;
    for (const int32_t start : std::span(keys_.starts.in<int32_t>(launch), out_.shape[0])) {
      keys += std::min(start + int64_t{1}, window_);
    }
    const auto attend_heads = [&](int64_t first, int64_t end) {
      const int64_t sharing = out_.shape[1] / keys_.present.shape[1];
      for (int64_t head = first, next = 0; head < end; head = next) {
        next = std::min(end, (head / sharing + 1) * sharing);
        attend(launch, head, next - head);
      }
    };
    for_ranges(launch.queue, out_.shape[0] * out_.shape[1],
               task_count(keys * out_.shape[1] * size_ / 2), attend_heads);
  }

 private:
  static plan::Operand by_heads(const plan::Matrix& matrix, const plan::AttentionCall& call) {
    const auto& [buffer, address] = matrix.start;
    return {buffer, address.offset, address.stride(0), call.batch};
  }

  static float* floats(Scratch& scratch, int64_t count) {
    // Doubling keeps a growing cache from allocating for each token.
    const auto room = std::bit_ceil(static_cast<uint64_t>(round_up(count, 2 * kBlock)));
    return reinterpret_cast<float*>(scratch.reserve(static_cast<int64_t>(room * sizeof(float))));
  }

  // The elements from `first` on as floats, valid until this thread's next call.
  const float* widened(const std::byte* tensor, DType type, int64_t first, int64_t count) const {
    if (type == DType::F32) return reinterpret_cast<const float*>(tensor) + first;
    thread_local Scratch wide;
    float* result = floats(wide, count);
    if (byte_size(type) == 2) {
      widen(microkernels_, tensor + first * 2, type, count, result);
    } else {
      const int64_t in_byte = type == DType::U8 ? 2 : 1;
      microkernels_.widen_codes(tensor + first / in_byte, type, count / in_byte, result);
    }
    return result;
  }

  // Makes the scores into weights, and returns their sum with that of the sink.
  float weigh(std::span<float> scores, float sink) const {
    const auto map = [&](ScalarOp op) {
      auto* bytes = reinterpret_cast<std::byte*>(scores.data());
      const Lanes operand{bytes};
      microkernels_.map(op, DType::F32, DType::F32)(&operand, bytes,
                                                    ceil_div(std::ssize(scores), kBlock));
    };
    const auto reduction = [&](ScalarOp op, float total) {
      microkernels_.reduction(op, DType::F32)(reinterpret_cast<const std::byte*>(scores.data()), 0,
                                              1, std::ssize(scores),
                                              reinterpret_cast<std::byte*>(&total));
      return total;
    };
    if (softcap_ > 0) {
      for (float& score : scores) score /= softcap_;
      map(ScalarOp::Tanh);
      for (float& score : scores) score *= softcap_;
    }
    const float peak = reduction(ScalarOp::Max, sink);
    for (float& score : scores) score -= peak;
    map(ScalarOp::Exp);
    return reduction(ScalarOp::Add, std::exp(sink - peak));
  }

  // So many heads, which have the same keys and take each chunk of them in turn. `head` counts over
  // the batch too.
  void attend(const Launch& launch, int64_t head, int64_t heads) const {
    thread_local Scratch for_scores;
    thread_local Scratch for_vector;
    const std::vector<int64_t>& cache = keys_.present.shape;
    const int64_t sequence = head / out_.shape[1];
    const int64_t end = keys_.held(keys_.starts.in<int32_t>(launch)[sequence] + int64_t{1});
    const int64_t count = std::min(end, window_);
    const int64_t first_row = head / (out_.shape[1] / cache[1]) * cache[2] + end - count;
    const auto for_chunks = [&](const Operand& cached, const auto& visit) {
      const int64_t step = cached.type == DType::F32 && heads == 1 ? count : kChunkRows;
      for (int64_t at = 0; at < count; at += step) {
        const int64_t length = std::min(step, count - at);
        const float* rows =
            widened(cached.in(launch), cached.type, (first_row + at) * size_, length * size_);
        for (int64_t each = 0; each < heads; ++each) visit(each, rows, at, length);
      }
    };

    const int64_t stride = round_up(count, kBlock);
    const int64_t elements = heads * size_;
    float* scores = floats(for_scores, heads * stride);
    float* vectors = floats(for_vector, elements + heads);
    float* totals = vectors + elements;
    const float* queries =
        widened(query_.in(launch), query_.type,
                sequence * query_.stride + head % out_.shape[1] * size_, elements);
    for (int64_t i = 0; i < elements; ++i) vectors[i] = queries[i] * scale_;
    for_chunks(keys_.present, [&](int64_t each, const float* rows, int64_t at, int64_t length) {
      microkernels_.dot_rows(rows, size_, length, size_, vectors + each * size_,
                             scores + each * stride + at);
    });
    for (int64_t each = 0; each < heads; ++each) {
      const float* sink = sinks_.in(launch, head % out_.shape[1] + each);
      totals[each] = weigh({scores + each * stride, static_cast<size_t>(count)},
                           sink != nullptr ? *sink : -kInfinity);
    }
    std::fill_n(vectors, elements, 0.0F);
    for_chunks(values_.present, [&](int64_t each, const float* rows, int64_t at, int64_t length) {
      microkernels_.add_rows(rows, size_, length, size_, scores + each * stride + at,
                             vectors + each * size_);
    });
    for (int64_t each = 0; each < heads; ++each) {
      const float total = totals[each];
      for (float& sum : std::span(vectors + each * size_, size_)) sum /= total;
    }
    narrow(microkernels_, vectors, elements, out_.in(launch) + head * size_ * byte_size(out_.type),
           out_.type);
  }

  const Microkernels& microkernels_;
  Operand query_, out_;
  CacheUpdate keys_, values_;
  Place sinks_;
  int64_t size_, window_;
  float scale_, softcap_;
};

}  // namespace

BoundStep bind_routine(const ir::Append&, const plan::RoutineCall& call, const Binding& binding) {
  return CacheUpdate(call, binding);
}

extern constexpr Candidate<plan::AttentionCall> kDecodeAttention{
    {"decode_attention", runtime::kAlways<kDenseCost>, kConstructs<BoundAttention>}};

}  // namespace strobe::cpu
