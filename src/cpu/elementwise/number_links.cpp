#include "cpu/elementwise/number_links.h"

#include <algorithm>
#include <cmath>

namespace strobe::cpu {

std::optional<Link> number_link(Link::Op op, float number) {
  if (std::isnan(number)) return std::nullopt;
  switch (op) {
    using enum Link::Op;
    case Add: return Link{.op = AddNumber, .number = number};
    case Sub: return Link{.op = AddNumber, .number = -number};
    case Mul: return Link{.op = MulNumber, .number = number};
    case Max: return Link{.op = Clamp, .low = number};
    case Min: return Link{.op = Clamp, .high = number};
    case Div:
      if (number <= kMinDivisor || number >= kMaxDivisor) break;
      return Link{.op = DivNumber, .number = number, .inverse = 1 / number};
    default: break;
  }
  return std::nullopt;
}

void append_link(std::vector<Link>& links, const Link& link) {
  using enum Link::Op;
  const auto ends_with = [&](Link::Op op, size_t before = 0) {
    return links.size() > before && links[links.size() - 1 - before].op == op;
  };
  if (link.op != Clamp || !ends_with(Clamp)) return links.push_back(link);
  Link& clamp = links.back();
  for (float* end : {&clamp.low, &clamp.high}) *end = std::clamp(*end, link.low, link.high);
  // These times a step's size are far from rounding to another step.
  const auto is_code = [](float x) { return std::abs(x) <= 0x1p16F && x == std::floor(x); };
  if (!ends_with(Round, 1) || !ends_with(DivNumber, 2) || !is_code(clamp.low) ||
      !is_code(clamp.high))
    return;
  Link& steps = links[links.size() - 3];
  steps.op = Steps, steps.low = clamp.low, steps.high = clamp.high;
  links.resize(links.size() - 2);
}

}  // namespace strobe::cpu
