#include "plan/fusion/fusion.h"

#include <algorithm>
#include <limits>
#include <set>

#include "base/text.h"

namespace strobe::plan {
namespace {

// Bounds a kernel's registers, arguments and compile time.
constexpr size_t kMaxTerms = 160;
// Up to this many plain operations cost less than a store and a load.
constexpr int kCheap = 2;
constexpr int kNever = std::numeric_limits<int>::max();

struct Site {
  int group;
  int term;
};

bool same_place(const Term& term, const IndexMap& index, const std::vector<Bound>& bounds) {
  return std::ranges::equal(term.index, index, [](auto& a, auto& b) { return same(a, b); }) &&
         std::ranges::equal(term.bounds, bounds, [](const Bound& a, const Bound& b) {
           return same(a.index, b.index) && same(a.extent, b.extent);
         });
}

// The group's axes along which the term does not change.
std::vector<int> unused_axes(const Group& group, const Term& term) {
  std::vector<int> axes = ir::axis_range(0, static_cast<int>(group.extents.size()));
  std::erase_if(axes, [&](int axis) {
    return group.extents[axis].is(1) ||
           std::ranges::any_of(term.index, [&](const Affine& index) { return index.uses(axis); });
  });
  return axes;
}

// Whether the group, apart from the `skipped` axes, has more points than the value has elements.
bool revisits(const Group& group, const std::vector<int>& skipped, const ir::Value& value) {
  int64_t points = 1;
  for (int axis = 0; axis < std::ssize(group.extents); ++axis) {
    if (std::ranges::count(skipped, axis) == 0) points *= group.extents[axis].sample();
  }
  return points > element_count(value.shape).sample();
}

// Whether the group only pads the value, by too little for the work on the border to matter.
bool pads(const ir::Graph& graph, const Group& group, const Term& term) {
  const ir::Value& root = graph[group.root()];
  return root.as<ir::View>() && root.operands.size() == 2 &&
         graph[root.operands[1]].as<ir::Literal>() && !term.bounds.empty() &&
         root.rank() == std::ssize(group.extents) &&
         element_count(root.shape).sample() <= 2 * element_count(graph[term.value].shape).sample();
}

// Whether the group meets each element of the value exactly once, and so can store it.
bool covers(const Group& group, const Term& term, const ir::Value& value) {
  std::set<int> seen;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (value.shape[axis].is(1)) continue;
    const std::optional<int> own = term.index[axis].plain_axis();
    if (!own || !seen.insert(*own).second || !alike(group.extents[*own], value.shape[axis])) {
      return false;
    }
  }
  const std::vector<int> unused = unused_axes(group, term);
  return term.bounds.empty() && (unused.empty() || unused == group.reduced);
}

// Visits values from last to first, so that all of a value's uses are known when its turn comes.
class Fuser {
 public:
  Fuser(const ir::Graph& graph, bool enabled)
      : graph_(graph), enabled_(enabled), facts_(graph.size()) {}

  std::vector<Group> run() {
    for (ValueId id = 0; id < graph_.size(); ++id) measure(id);
    for (const ir::Output& output : graph_.outputs) need(output.value, graph_.size());
    for (ValueId id = graph_.size() - 1; id >= 0; --id) visit(id);
    std::ranges::reverse(groups_);
    return std::move(groups_);
  }

 private:
  struct Facts {
    // The operations that computing it from memory takes, or just over kCheap.
    int work = 0;
    bool follows_reduction = false;
    // Whether it is a narrower value in memory, widened and at most dequantised. Each reader does
    // better to read that.
    bool is_widened = false;
    std::vector<Site> sites;
    // The first place in the graph where something other than a site reads it from memory.
    int needed_at = kNever;
  };

  void measure(ValueId id) {
    const ir::Value& value = graph_[id];
    const auto* map = value.as<ir::Map>();
    Facts& facts = facts_[id];
    if (map != nullptr || value.as<ir::View>()) {
      facts.work = map != nullptr ? 1 : 0;
      for (const ValueId operand : value.operands) {
        // A costly scalar is computed once and then loaded, however far it is spread.
        const bool is_spread = facts_[operand].work > kCheap &&
                               element_count(graph_[operand].shape).is(1) &&
                               !element_count(value.shape).is(1);
        if (!is_spread) facts.work = std::min(facts.work + facts_[operand].work, kCheap + 1);
        facts.follows_reduction = facts.follows_reduction || facts_[operand].follows_reduction;
      }
    }
    facts.is_widened = is_widened(value);
    if (value.as<ir::Reduce>()) facts.follows_reduction = true;
    if (value.as<ir::Reduce>() || value.as<ir::Gather>() || value.as<ir::Check>() ||
        (map && is_costly(map->op))) {
      facts.work = kCheap + 1;
    }
  }

  bool is_widened(const ir::Value& value) const {
    if (!value.as<ir::Map>() || value.type != DType::F32) return false;
    const ir::Value& first = graph_[value.operands[0]];
    if (value.is_map(ir::ScalarOp::Cast))
      return first.contraction() && byte_size(first.type) < byte_size(value.type);
    const bool may_follow = value.is_map(ir::ScalarOp::Mul) ? !first.is_map(ir::ScalarOp::Mul)
                                                            : value.is_map(ir::ScalarOp::Sub) &&
                                                                  first.is_map(ir::ScalarOp::Cast);
    return may_follow && facts_[value.operands[0]].is_widened && graph_[value.operands[1]].number();
  }

  void need(ValueId id, int at) {
    if (element_count(graph_[id].shape).is(0)) return;
    facts_[id].needed_at = std::min(facts_[id].needed_at, at);
  }

  void visit(ValueId id) {
    const ir::Value& value = graph_[id];
    const Facts& facts = facts_[id];
    if (value.plain_view() != nullptr) {
      for (const Site site : facts.sites) compute_at(site);
      need(value.operands[0], facts.needed_at);
    } else if (value.as<ir::Literal>() || value.as<ir::Iota>()) {
      for (const Site site : facts.sites) compute_at(site);
      if (facts.needed_at != kNever) start_group(id);
    } else if (value.as<ir::Map>() || value.as<ir::Reduce>() || value.as<ir::Gather>() ||
               value.as<ir::View>() || value.as<ir::Check>()) {
      if (!enabled_ || !join_consumers(id)) start_group(id);
    } else {
      for (const ValueId operand : value.operands) need(operand, id);
    }
  }

  bool join_consumers(ValueId id) {
    const Facts& facts = facts_[id];
    if (facts.sites.empty()) return false;
    const auto has_room = [&](Site site) { return groups_[site.group].terms.size() < kMaxTerms; };
    if (facts.is_widened && facts.sites.size() > 1 && facts.needed_at == kNever &&
        std::ranges::all_of(facts.sites, has_room)) {
      for (const Site site : facts.sites) compute_at(site);
      return true;
    }
    // Groups are made in reverse, so the highest runs first.
    const Site first = *std::ranges::max_element(facts.sites, {}, &Site::group);
    Group& group = groups_[first.group];
    const bool only_use = facts.sites.size() == 1 && facts.needed_at == kNever;
    // The first consumer may also store the value for the others, as a norm does its residual.
    const bool can_store = group.root() < facts.needed_at &&
                           std::ranges::count(facts.sites, first.group, &Site::group) == 1 &&
                           covers(group, group.terms[first.term], graph_[id]);
    if ((only_use || can_store) && has_room(first) && admit(first)) {
      group.terms[first.term].stored = !only_use;
      compute_at(first);
      return true;
    }
    if (facts.needed_at != kNever || facts.work > kCheap) return false;
    if (!std::ranges::all_of(facts.sites, has_room)) return false;
    for (const Site site : facts.sites) compute_at(site);
    return true;
  }

  // Whether the value can be computed at the site without repeating costly work. Saying yes may
  // settle which axes the group reduces.
  bool admit(Site site) {
    Group& group = groups_[site.group];
    const Term& term = group.terms[site.term];
    const ir::Value& value = graph_[term.value];
    const auto* reduce = value.as<ir::Reduce>();
    // Where a bound fails its operand is made up, and may well be out of range.
    if (value.as<ir::Check>() && !term.bounds.empty()) return false;
    if (reduce == nullptr && (value.as<ir::View>() || !revisits(group, {}, value))) return true;
    if (value.as<ir::Map>() && pads(graph_, group, term)) return true;

    // What remains is a value of which there is one for each row.
    std::vector<int> along = unused_axes(group, term);
    if (!term.bounds.empty() || revisits(group, along, value)) return false;
    if (group.reduced.empty() ? !facts_[term.value].follows_reduction : along != group.reduced) {
      return false;
    }
    if (reduce != nullptr) {
      const Shape& source = graph_[value.operands[0]].shape;
      if (along.empty()) {
        for (const int axis : reduce->axes) {
          along.push_back(static_cast<int>(group.extents.size()));
          group.extents.push_back(source[axis]);
        }
      }
      const auto fits = [&](int own, int axis) { return alike(group.extents[own], source[axis]); };
      if (!std::ranges::equal(along, reduce->axes, fits)) return false;
    }
    group.reduced = along;
    return true;
  }

  void start_group(ValueId id) {
    const Shape& shape = graph_[id].shape;
    groups_.push_back({shape, {}, {{.value = id, .index = identity_map(shape), .stored = true}}});
    const Site root{static_cast<int>(groups_.size()) - 1, 0};
    admit(root);
    compute_at(root);
  }

  // Marks the term as computed, and gives its operands their sites.
  void compute_at(Site site) {
    const Term term = groups_[site.group].terms[site.term];
    const ir::Value& value = graph_[term.value];
    std::vector<int> operands;
    for (size_t position = 0; position < value.operands.size(); ++position) {
      const ValueId operand = value.operands[position];
      IndexMap index = term.index;
      std::vector<Bound> bounds = term.bounds;
      if (position == 0 && value.as<ir::Gather>()) {
        need(operand, groups_[site.group].root());
        continue;
      }
      if (const auto* view = value.as<ir::View>(); view != nullptr && position == 0) {
        index = compose(view->map, term.index);
        for (const int axis : view->checked) {
          bounds.push_back({index[axis], graph_[operand].shape[axis]});
        }
      } else if (const auto* reduce = value.as<ir::Reduce>()) {
        for (size_t i = 0; i < reduce->axes.size(); ++i) {
          index[reduce->axes[i]] = Affine::of_axis(groups_[site.group].reduced[i]);
        }
      }
      operands.push_back(term_for(site.group, operand, std::move(index), std::move(bounds)));
    }
    Term& computed = groups_[site.group].terms[site.term];
    computed.computed = true;
    computed.operands = std::move(operands);
  }

  int term_for(int group, ValueId id, IndexMap index, std::vector<Bound> bounds) {
    std::vector<Term>& terms = groups_[group].terms;
    for (int known = 0; known < std::ssize(terms); ++known) {
      if (terms[known].value == id && same_place(terms[known], index, bounds)) return known;
    }
    facts_[id].sites.push_back({group, static_cast<int>(terms.size())});
    terms.push_back({id, std::move(index), std::move(bounds)});
    return facts_[id].sites.back().term;
  }

  const ir::Graph& graph_;
  bool enabled_;
  std::vector<Facts> facts_;
  std::vector<Group> groups_;
};

}  // namespace

std::vector<Group> fuse(const ir::Graph& graph, bool enabled) {
  return Fuser(graph, enabled).run();
}

std::string print(const std::vector<Group>& groups) {
  std::string text;
  for (const Group& group : groups) {
    std::set<ValueId> stored;
    std::set<ValueId> computed;
    std::set<ValueId> loaded;
    for (const Term& term : group.terms) {
      (term.computed ? computed : loaded).insert(term.value);
      if (term.stored) stored.insert(term.value);
    }
    text += fmt::format("over [{}] reduce [{}] load [{}] compute [{}] store [{}]\n",
                        join(group.extents), join(group.reduced), join(loaded), join(computed),
                        join(stored));
  }
  return text;
}

}  // namespace strobe::plan
