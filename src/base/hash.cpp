#include "base/hash.h"

#define XXH_INLINE_ALL
#include <fmt/format.h>
#include <xxhash.h>

#include <vector>

#include "base/rounding.h"
#include "base/text.h"

namespace strobe {

std::string hash_of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string digest_of(std::string_view bytes, const ParallelFor& parallel_for) {
  constexpr int64_t kPieceBytes = 1 << 20;
  std::vector<std::string> hashes(ceil_div(std::ssize(bytes), kPieceBytes));
  const auto hash_piece = [&](int64_t piece) {
    hashes[piece] = hash_of(bytes.substr(piece * kPieceBytes, kPieceBytes));
  };
  if (parallel_for && hashes.size() > 1) {
    parallel_for(std::ssize(hashes), hash_piece);
  } else {
    for (int64_t piece = 0; piece < std::ssize(hashes); ++piece) hash_piece(piece);
  }
  return hash_of(join(hashes, ""));
}

}  // namespace strobe
