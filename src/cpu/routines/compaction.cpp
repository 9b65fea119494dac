// The routine that lists the flags that are set.

#include <algorithm>
#include <cstring>

#include "cpu/routines/operand.h"
#include "cpu/steps.h"

namespace strobe::cpu {

BoundStep bind_routine(const ir::Compact&, const plan::RoutineCall& call, const Binding& binding) {
  binding.choices.count("compaction");
  return [input = Operand(call.operands[0], binding),
          out = Operand(call.result, binding)](const Launch& launch) {
    constexpr int64_t kWord = sizeof(uint64_t);
    const auto* flags = input.in<uint8_t>(launch);
    const int64_t length = input.shape[0];
    auto* to = out.in<int64_t>(launch);
    int64_t* const end = to + out.shape[0];
    int64_t at = 0;
    // Every position is written and only those of set flags are kept, as a branch would be a guess.
    for (; at + kWord <= length && end - to >= kWord; at += kWord) {
      uint64_t word = 0;
      std::memcpy(&word, flags + at, kWord);
      if (word == 0) continue;
#pragma GCC unroll 8
      for (int64_t i = at; i < at + kWord; ++i) {
        *to = i;
        to += flags[i] != 0 ? 1 : 0;
      }
    }
    for (; to < end; ++to) {
      const uint8_t* next =
          std::find_if(flags + at, flags + length, [](uint8_t x) { return x != 0; });
      // The flags run out only if the caller has changed them since they were counted.
      *to = std::min<int64_t>(next - flags, length - 1);
      at = *to + 1;
    }
  };
}

}  // namespace strobe::cpu
