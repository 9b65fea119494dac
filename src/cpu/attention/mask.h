#pragma once

#include <optional>

#include "ir/graph.h"

namespace strobe::cpu {

struct KeyRange {
  int64_t first, end;
};

// Which keys can weigh anything in the rows of one matrix of an attention.
class Mask {
 public:
  // Row r's band is from r + lowest to r + highest.
  Mask(int64_t keys, int64_t lowest, int64_t highest)
      : keys_(keys), lowest_(lowest), highest_(highest) {}

  // For a bias that is the same in every row. `beyond` is null unless keys beyond the band count.
  void read_bias(const float* bias, const float* beyond, std::optional<float> hidden);

  // It is never empty. A row in which every key is faint weighs them all, and so keeps them all.
  KeyRange range(int64_t first_row, int64_t rows) const;

 private:
  int64_t keys_, lowest_, highest_;
  bool counts_beyond_ = false;
  // If given, the first of these keys is far from faint, and all others, or any beyond a band, are
  // faint.
  std::optional<KeyRange> shown_;
};

}  // namespace strobe::cpu
