#include "cpu/attention/mask.h"

#include <algorithm>
#include <cmath>

namespace strobe::cpu {

void Mask::read_bias(const float* bias, const float* beyond, std::optional<float> hidden) {
  const auto score = [&](float term) {
    return std::isinf(term) && term < 0 ? hidden.value_or(term) : term;
  };
  const auto is_faint = [&](float term) { return score(term) < ir::kFaintScore; };
  counts_beyond_ = beyond != nullptr;
  KeyRange shown{0, keys_};
  while (shown.first < keys_ && is_faint(bias[shown.first])) ++shown.first;
  while (shown.end > shown.first && is_faint(bias[shown.end - 1])) --shown.end;
  if (shown.first < keys_ && score(bias[shown.first]) > ir::kFaintScore / 2 &&
      (!counts_beyond_ || std::all_of(beyond, beyond + keys_, is_faint))) {
    shown_ = shown;
  }
}

KeyRange Mask::range(int64_t first_row, int64_t rows) const {
  KeyRange seen{first_row + lowest_, first_row + rows + highest_};
  if (shown_ && seen.first + rows - 1 <= shown_->first && shown_->first <= first_row + highest_) {
    seen = {shown_->first, std::min(seen.end, shown_->end)};
  } else if (counts_beyond_) {
    seen.end = keys_;
  }
  seen.first = std::clamp<int64_t>(seen.first, 0, keys_ - 1);
  return {seen.first, std::clamp(seen.end, seen.first + 1, keys_)};
}

}  // namespace strobe::cpu
