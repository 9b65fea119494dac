#include "cpu/instruction_set.h"

#include <xsimd/config/xsimd_cpu_features.hpp>

#include "base/text.h"

namespace strobe::cpu {

std::vector<const Microkernels*> available_microkernels() {
#ifdef __x86_64__
  const xsimd::cpu_features has;
  const bool has_avx2 = has.avx2() && has.fma3();
  // xsimd does not ask for VL, which every processor with DQ and BW has.
  const bool has_avx512 = has.avx512f() && has.avx512cd() && has.avx512dq() && has.avx512bw();
  std::vector<const Microkernels*> sets;
  if (has_avx2 && has_avx512) sets.push_back(&avx512_microkernels);
  if (has_avx2) sets.push_back(&avx2_microkernels);
  sets.push_back(&sse_microkernels);
  return sets;
#else
  return {&neon_microkernels};
#endif
}

const Microkernels& choose_microkernels(std::string_view name) {
  const std::vector<const Microkernels*> sets = available_microkernels();
  for (const Microkernels* microkernels : sets) {
    if (name == "auto" || name == microkernels->name) return *microkernels;
  }
  fail("the option cpu_isa cannot be '{}' on this processor; choose from auto, {}", name,
       join(sets, ", ", &Microkernels::name));
}

}  // namespace strobe::cpu
