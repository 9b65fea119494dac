#include "cuda/tuning/tuner.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/text.h"
#include "base/try_to.h"
#include "base/version.h"
#include "cuda/api/cublaslt.h"
#include "cuda/api/cudnn.h"
#include "cuda/runtime/device.h"
#include "cuda/tuning/candidates.h"
#include "cuda/tuning/trials.h"

namespace strobe::cuda {
namespace {

// A session has 2 s. No trial starts after this, which leaves room for the last, and for checks.
constexpr int64_t kBudgetNs = 1'500'000'000;
// A step that the generic kernel takes longer for is not tuned.
constexpr double kMaxReferenceSeconds = 0.1;
// In a warm plan a step may take some milliseconds. Small ones gain the most from tuning anyway.
constexpr double kMaxWarmReferenceSeconds = 0.005;
constexpr int64_t kMaxWarmResultBytes = 1 << 20;
// What is estimated to take so many times as long as the best is not tried.
constexpr double kMaxTimedCost = 4;
// A later entrant must win by more than noise.
constexpr double kMargin = 0.97;
constexpr const char* kAgrees = "agrees";
constexpr const char* kDisagrees = "disagrees";
constexpr const char* kByEstimate = "by estimate";

// Of the library that would take the step, if it is there. Another is not loaded for this.
size_t library_version(const Contest& contest, const runtime::Options& options) {
  size_t version = 0;
  if (std::ranges::count(contest.entrants, Maker::Library, &Entrant::maker) == 0) return version;
  try_to([&] {
    if (std::holds_alternative<plan::MatMulCall>(leaves_of(contest.step)[0].work)) {
      version = cublaslt().GetVersion();
    } else if (options.enable_cudnn) {
      version = cudnn().GetVersion();
    }
  });
  return version;
}

// The entrants that a verdict names, a line each, in its order.
std::vector<Entrant> named_in(const std::string& verdict, const std::vector<Entrant>& entrants) {
  std::vector<Entrant> named;
  for (const auto& letters : std::views::split(verdict, '\n')) {
    const std::string line(letters.begin(), letters.end());
    const size_t comma = line.find(", ");
    const auto found = std::ranges::find(entrants, line.substr(0, comma), &Entrant::candidate);
    if (found == entrants.end()) continue;
    named.emplace_back(*found).algorithm = comma == std::string::npos ? "" : line.substr(comma + 2);
  }
  return named;
}

}  // namespace

// One contest before the tuner. It takes memory and time only once something has to be tried.
class Tuner::Sitting {
 public:
  Sitting(Tuner& tuner, const Contest& contest, const Occasion& occasion)
      : tuner_(tuner), device_(tuner.device_), contest_(contest), occasion_(occasion) {}

  Winner choose() {
    const std::function<bool(const Winner&)> trusts = [&](const Winner& each) {
      return is_trusted(each);
    };
    if (auto winner = first_named(contest_, tuner_.named_, trusts)) return std::move(*winner);
    if (!device_.options().autotune) return cheapest(contest_);
    const std::string key =
        fmt::format("verdict with library {} on {}", library_version(contest_, device_.options()),
                    class_of(contest_));
    const std::string* verdict = tuner_.find(key);
    if (verdict == nullptr) {
      std::string made = time_entrants();
      verdict = &tuner_.keep(key, std::move(made), !has_failed_);
    }
    // Other sizes of the class may be offered none of the algorithms that were tried.
    auto winner =
        first_of(named_in(*verdict, contest_.entrants), [](auto&) { return true; }, trusts);
    return winner ? std::move(*winner) : cheapest(contest_, trusts);
  }

  void close(const Winner& winner) {
    if (!start_ns_) return;
    trials_.reset();
    device_.pool()->trim();
    const int64_t end_ns = trace::now_ns();
    tuner_.spent_ns_ += end_ns - *start_ns_;
    trace::Watch::note({.name = trace::kTuneNote,
                        .time = {*start_ns_, end_ns},
                        .step = contest_.step.name,
                        .choice = winner.entrant.name()});
  }

 private:
  bool has_time() const {
    return tuner_.spent_ns_ + (start_ns_ ? trace::now_ns() - *start_ns_ : 0) < kBudgetNs;
  }

  // Null if nothing can be tried now. The stream's owner may be capturing a graph of their own.
  Trials* trials() {
    if (!start_ns_ && !device_.is_captured(static_cast<CUstream>(occasion_.queue.stream))) {
      start_ns_ = trace::now_ns();
      try {
        trials_.emplace(device_, contest_, occasion_.weights, occasion_.queue);
      } catch (const OutOfMemory&) {
        device_.warn("some steps may use slower kernels, since there is no memory to try others");
      }
    }
    has_failed_ = has_failed_ || !trials_;
    return trials_ ? &*trials_ : nullptr;
  }

  static std::string key_of_check(const Actions& actions) {
    return "check of " + with_prelude(std::get<KernelLaunch>(actions.at(0)).source);
  }

  bool told_if_wrong(const Entrant& entrant, bool agrees) {
    if (agrees) return true;
    has_rejected_ = true;
    device_.warn(fmt::format(
        "{} gives wrong results on this GPU, and is not used; please report this", entrant.name()));
    return false;
  }

  // A hand-written kernel's check holds for its source at all sizes, and one failure is final.
  bool agrees(const Winner& tried, Trials& trials) {
    if (tried.entrant.maker != Maker::HandWritten)
      return told_if_wrong(tried.entrant, trials.agree(tried.actions));
    const std::string key = key_of_check(tried.actions);
    const std::string* known = tuner_.find(key);
    const bool does = (known == nullptr || *known == kAgrees) && trials.agree(tried.actions);
    tuner_.keep(key, does ? kAgrees : kDisagrees, true);
    return told_if_wrong(tried.entrant, does);
  }

  bool is_trusted(const Winner& bound) {
    if (bound.entrant.maker != Maker::HandWritten) return true;
    if (const std::string* known = tuner_.find(key_of_check(bound.actions)))
      return told_if_wrong(bound.entrant, *known == kAgrees);
    // Side by side, the reference's compilation hides behind one that the step needs anyway.
    const Actions reference = contest_.reference();
    device_.load({&std::get<KernelLaunch>(bound.actions[0]), &std::get<KernelLaunch>(reference[0])},
                 occasion_.queue);
    Trials* ready = trials();
    return ready != nullptr && ready->run_reference() && agrees(bound, *ready);
  }

  // Those that are worth trying, with each of a library's algorithms as one.
  std::vector<Entrant> line_up() const {
    std::vector<Entrant> all;
    for (const Entrant& entrant : contest_.entrants) {
      if (!all.empty() && entrant.cost > kMaxTimedCost * all[0].cost) break;
      const std::optional<Actions> actions = entrant.bind(entrant.algorithm);
      if (!actions) continue;
      const auto* call = std::get_if<LibraryCall>(&actions->at(0));
      if (call == nullptr || call->algorithms.empty()) {
        all.push_back(entrant);
        continue;
      }
      // A library's second form is a whole launch slower, so one algorithm of it is enough.
      const bool is_second = std::ranges::count(all, Maker::Library, &Entrant::maker) != 0;
      for (const std::string& algorithm :
           call->algorithms | std::views::take(is_second ? 1 : kMaxAlgorithms))
        all.emplace_back(entrant).algorithm = algorithm;
    }
    return all;
  }

  // The names of those that agree, the fastest first. With no time to try any, it names none, and
  // the choice is by estimate from then on.
  std::string time_entrants() {
    const plan::Buffer& result = contest_.target.buffers[results_of(contest_.step).at(0)];
    const int64_t bytes = contest_.target(result.elements) * byte_size(result.type);
    if (!has_time() || (occasion_.is_warm && bytes > kMaxWarmResultBytes)) return kByEstimate;
    const std::vector<Entrant> all = line_up();
    Trials* ready = all.size() > 1 ? trials() : nullptr;
    const double longest = occasion_.is_warm ? kMaxWarmReferenceSeconds : kMaxReferenceSeconds;
    if (ready == nullptr || ready->predict_reference_seconds() > longest || !ready->run_reference())
      return kByEstimate;
    std::vector<std::string> names;
    double least = HUGE_VAL;
    for (const Entrant& entrant : all) {
      if (!names.empty() && !has_time()) break;
      const std::optional<double> seconds = try_entrant(entrant, *ready);
      if (!seconds) continue;
      const bool is_best = *seconds < kMargin * least;
      names.insert(is_best ? names.begin() : names.end(), entrant.name());
      if (is_best) least = *seconds;
    }
    // Sizes that are offered none of these must not fall back on what was found wrong.
    const auto generic = std::ranges::find(contest_.entrants, Maker::Generic, &Entrant::maker);
    if (names.empty() || has_rejected_) names.emplace_back(generic->candidate);
    return join(names, "\n");
  }

  std::optional<double> try_entrant(const Entrant& entrant, Trials& trials) {
    try {
      std::optional<Actions> actions = entrant.bind(entrant.algorithm);
      if (!actions) return std::nullopt;
      const Winner tried{entrant, std::move(*actions)};
      if (!agrees(tried, trials)) return std::nullopt;
      // Timing takes several runs, and tells nothing if no other entrant will be tried.
      return has_time() ? trials.seconds(tried.actions) : HUGE_VAL;
    } catch (const Error& error) {
      has_failed_ = true;
      device_.warn(fmt::format("{} is not used, because {}", entrant.name(), error.what()));
      return std::nullopt;
    }
  }

  Tuner& tuner_;
  Device& device_;
  const Contest& contest_;
  const Occasion& occasion_;
  std::optional<int64_t> start_ns_;
  std::optional<Trials> trials_;
  bool has_rejected_ = false;
  bool has_failed_ = false;  // For a reason that may pass, so the verdict is not kept on disk.
};

Tuner::Tuner(Device& device)
    : device_(device), named_(parse_candidates(device.options().candidates)) {}

Winner Tuner::choose(const Contest& contest, const Occasion& occasion) {
  if (contest.entrants.size() == 1) return cheapest(contest);
  const std::scoped_lock lock(mutex_);
  Sitting sitting(*this, contest, occasion);
  Winner winner = sitting.choose();
  sitting.close(winner);
  return winner;
}

const std::string* Tuner::find(const std::string& key) {
  if (const auto known = findings_.find(key); known != findings_.end()) return &known->second;
  std::optional<std::string> stored = device_.compiler().find_other(on_this_card(key));
  return stored ? &keep(key, std::move(*stored), false) : nullptr;
}

const std::string& Tuner::keep(const std::string& key, std::string found, bool is_for_good) {
  if (is_for_good) device_.compiler().store_other(on_this_card(key), found);
  return findings_[key] = std::move(found);
}

std::string Tuner::on_this_card(const std::string& key) const {
  return fmt::format("Strobe {} on {} of {} multiprocessors with driver {}: {}", kVersion,
                     device_.gpu().name, device_.gpu().multiprocessors, driver().version, key);
}

}  // namespace strobe::cuda
