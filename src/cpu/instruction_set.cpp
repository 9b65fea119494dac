#include "cpu/instruction_set.h"

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include <xsimd/config/xsimd_cpu_features.hpp>

#include "base/text.h"
#include "base/transformed.h"

namespace strobe::cpu {
namespace {

std::vector<Microkernels> detect_instruction_sets() {
  std::vector<Microkernels> sets;
  const auto add = [&](bool runs, const char* name, Microkernels set, const DotProducts& dots) {
    set.name = name, set.dots = &dots;
    if (runs) sets.push_back(set);
  };
#ifdef __x86_64__
  const xsimd::cpu_features has;
  // xsimd does not ask for F16C, which every processor with these has.
  const bool has_avx2 = has.avx2() && has.fma3();
  // Nor for VL, which comes with DQ and BW.
  const bool has_avx512 =
      has_avx2 && has.avx512f() && has.avx512cd() && has.avx512dq() && has.avx512bw();
  const bool has_vnni = has_avx512 && has.avx512vnni_bw();
  unsigned features = 0;
  unsigned unused = 0;
  __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
  add(has_vnni && (features & bit_AVX512BF16) != 0, "avx512_bf16", avx512_microkernels,
      avx512_bf16_dots);
  add(has_vnni, "avx512_vnni", avx512_microkernels, avx512_vnni_dots);
  add(has_avx512, "avx512", avx512_microkernels, avx512_dots);
  add(has_avx2 && has.avxvnni(), "avx_vnni", avx2_microkernels, avx_vnni_dots);
  add(has_avx2, "avx2", avx2_microkernels, avx2_dots);
  add(true, "sse", sse_microkernels, sse_dots);
#else
  add((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0, "neon_dot", neon_microkernels, neon_dot_dots);
  add(true, "neon", neon_microkernels, neon_dots);
#endif
  return sets;
}

}  // namespace

std::vector<const Microkernels*> available_microkernels() {
  // Never destroyed, since a session may outlive this library's statics.
  static const auto& sets = *new std::vector(detect_instruction_sets());
  return transformed(sets, [](const Microkernels& set) { return &set; });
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
