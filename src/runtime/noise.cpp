#include "runtime/noise.h"

#include <bit>
#include <random>

#include "base/transformed.h"
#include "onnx/operator.h"

namespace strobe::runtime {
namespace {

// MurmurHash3's finaliser. Close seeds and successive Runs must give keys that are far apart.
uint64_t scrambled(uint64_t bits) {
  bits = (bits ^ bits >> 33) * 0xFF51'AFD7'ED55'8CCD;
  bits = (bits ^ bits >> 33) * 0xC4CE'B9FE'1A85'EC53;
  return bits ^ bits >> 33;
}

uint64_t seed_of(const onnx::Node& node) {
  if (node.attributes.contains("seed")) return std::bit_cast<uint32_t>(node.real("seed", 0));
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>()(entropy);
}

}  // namespace

Noise::Noise(const onnx::Model& model) {
  for (const onnx::Node& node : model.nodes) {
    if (find_operator(node)->draws) seeds_.push_back(scrambled(seed_of(node)));
  }
}

std::vector<uint64_t> Noise::next_keys() {
  if (seeds_.empty()) return {};
  const uint64_t run = ++runs_;
  return transformed(seeds_, [&](uint64_t seed) { return scrambled(seed + run); });
}

}  // namespace strobe::runtime
