#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/action.h"

namespace strobe::cuda {

enum class Maker : uint8_t {
  Library,
  Generic,      // Ours, right for every card. The others are checked against it.
  HandWritten,  // Ours, for tensor cores. It is used only once it has passed that check.
};

// One way to run a step.
struct Entrant {
  std::string_view candidate;
  // One of a library's, or how a kernel of ours is launched. Empty for the first or usual one.
  std::string algorithm;
  Maker maker;
  double cost;
  // Gives nothing if it turns out not to apply.
  std::function<std::optional<Actions>(const std::string& algorithm)> bind;

  std::string name() const {
    return std::string(candidate) + (algorithm.empty() ? "" : ", ") + algorithm;
  }
};

// All the ways to run a step at one set of sizes.
struct Contest {
  const plan::Step& step;
  const Target& target;
  std::vector<Entrant> entrants;  // By their cost. A generic one always binds.
  std::function<Actions()> reference;
  int zeros;  // A buffer that they may use besides the step's.
};

// A text that is the same for contests that one verdict may serve. A variable extent counts as the
// next power of two.
std::string class_of(const Contest& contest);

// How much of that buffer a step may use.
int64_t zero_bytes_for(const plan::Step& step, const Target& target);

struct Winner {
  Entrant entrant;
  Actions actions;
};

using Judge = std::function<Winner(const Contest&)>;

// The first that binds, among those that `allows` lets try and whose actions pass `accepts`.
std::optional<Winner> first_of(const std::vector<Entrant>& entrants,
                               const std::function<bool(const Entrant&)>& allows,
                               const std::function<bool(const Winner&)>& accepts = {});

// The same among those whose candidates the option `candidates` names.
std::optional<Winner> first_named(const Contest& contest, std::span<const std::string_view> names,
                                  const std::function<bool(const Winner&)>& accepts = {});

// By estimate alone. Without `trusts`, no hand-written kernel wins.
Winner cheapest(const Contest& contest, const std::function<bool(const Winner&)>& trusts = {});

}  // namespace strobe::cuda
