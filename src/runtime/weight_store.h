#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "runtime/backend.h"
#include "runtime/unpacking.h"

namespace strobe::runtime {

// One way to lay a weight out on a device.
struct Recipe {
  std::string name;  // With the weight's bytes, it must settle those of the result.
  int64_t bytes;
  std::function<Block()> pack;
  std::function<Unpacking()> unpacking;  // Empty unless the host can get the weight back.
};

// A weight as some recipe has laid it out.
struct Form {
  Block block;
  int64_t bytes;
};
// By the weight's digest and the recipe.
using Forms = std::map<std::string, Form>;

std::string plain_key(const std::string& digest);

// A session's weights in each form that its plans need, shared by all plans and stages. A form is
// known by what it holds, so one that a compiled model or another session has is not made again.
// The session's planning lock guards it.
class WeightStore {
 public:
  // What has become of a weight.
  struct Use {
    bool is_plain = false;
    // A form that gives it back, if it has one.
    std::string packed_key;
    std::function<Unpacking()> unpacking;
  };

  // A store that `borrows` is for one computation, and leaves the host's copies as they are.
  explicit WeightStore(Backend& backend, bool borrows = false)
      : backend_(backend), borrows_(borrows) {}

  // Weights are told apart by name, so it gets one like `name` that no other has.
  ir::WeightPtr add(std::string name, DType type, std::vector<int64_t> dims,
                    ir::Weight::Contents contents);
  // Forms on the host, to be taken if a plan needs them.
  void offer(Forms forms) { offered_.merge(forms); }

  // The memory that they take on the device, with those that have yet to be put there.
  struct Bytes {
    int64_t all = 0;
    int64_t shared = 0;  // What the session found in a file or in another session.
  };
  Bytes bytes() const;
  // But for the plain forms of mapped weights.
  const Forms& forms() const { return forms_; }
  Use use_of(const ir::Weight& weight) const;

  // The result of a constant graph, computed by `compute` only if no equal graph came before.
  ir::WeightPtr folded(const ir::Graph& graph, const std::function<Block()>& compute,
                       const Queue& queue);

  // The weight on the device, row-major. The host then lets go of a copy of its own.
  Block plain(const ir::WeightPtr& weight, const Queue& queue);

  // The weight on the device as it is packed. The host lets go of its copy if it can get it back.
  Block packed(const ir::WeightPtr& weight, const Recipe& recipe, const Queue& queue);

 private:
  Block find_or_make(const std::string& key, const Recipe& recipe);
  void share_host_copy(const ir::Weight& weight, const Queue& queue);
  void note_freed(const ir::Weight& weight);

  Backend& backend_;
  bool borrows_;
  std::string device_ = backend_.description();
  int64_t freed_bytes_ = 0, bytes_at_trim_ = 0;
  Bytes of_forms_;
  std::map<std::string, std::weak_ptr<const ir::Weight>> weights_;
  // Of those that are on the device in some form, or went into a constant that is. By name.
  std::map<std::string, Use> uses_;
  std::map<std::string, ir::WeightPtr> folded_;
  Forms forms_, offered_;
  std::set<const std::byte*> mapped_;  // The plain forms that are not among those.
  // By name and recipe, so that a later plan asks for no digest.
  std::map<std::pair<std::string, std::string>, Block> taken_;
};

}  // namespace strobe::runtime
