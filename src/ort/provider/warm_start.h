#pragma once

#include <functional>
#include <string>

#include "runtime/rehearsal.h"

namespace strobe::ort {

// Prepares a session's stages while it is being made.
class WarmStart {
 public:
  runtime::Rehearsal& rehearsal() { return rehearsal_; }

  // Sizes that a compiled model was warmed for. They come first, so that the plans are the same.
  void inherit(const std::string& warm_up_shapes);

  // Throws if the option warm_up_shapes does not suit the model.
  void check(const runtime::Options& options) const;

  // Only the first call counts. It throws nothing: the Run that meets the same trouble reports it.
  void warm(const runtime::Session& session, const std::function<void(const std::string&)>& warn);

  // For a model with no sizes to go by: packs the weights on the host for some that it takes.
  void pack_weights();

 private:
  int64_t prepare(const runtime::SizeSet& sizes, const runtime::Session& session);

  runtime::Rehearsal rehearsal_;
  std::vector<runtime::SizeSet> inherited_;
  bool is_warm_ = false;
};

}  // namespace strobe::ort
