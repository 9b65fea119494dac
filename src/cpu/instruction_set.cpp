#include "cpu/instruction_set.h"

#include "base/text.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace strobe::cpu {
#ifdef __x86_64__
namespace {

struct Features {
  bool avx2 = false;
  bool avx512 = false;
};

// With the release's compiler, __builtin_cpu_supports denies everything.
Features ask_processor() {
  const auto has_all = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) == 0 ||
      !has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA) ||
      __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0) {
    return {};
  }
  // The registers that the operating system saves.
  constexpr unsigned kYmmState = 0x06;
  constexpr unsigned kZmmState = 0xE6;
  unsigned saved = 0;
  __asm__("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
  constexpr unsigned kAvx512 =
      bit_AVX512F | bit_AVX512CD | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
  return {has_all(saved, kYmmState) && has_all(ebx, bit_AVX2),
          has_all(saved, kZmmState) && has_all(ebx, kAvx512)};
}

}  // namespace
#endif

std::vector<const Microkernels*> available_microkernels() {
#ifdef __x86_64__
  static const Features has = ask_processor();
  std::vector<const Microkernels*> sets;
  if (has.avx2 && has.avx512) sets.push_back(&avx512_microkernels);
  if (has.avx2) sets.push_back(&avx2_microkernels);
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
