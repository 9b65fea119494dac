#pragma once

#include "cpu/bound_step.h"

namespace strobe::cpu {

// As plan::TakesEpilogue: whatever is one pipeline.
bool takes_epilogue(const ir::Value& contraction, const ir::Epilogue& epilogue, DType result);

// An epilogue with its sizes settled. A microkernel applies its head in registers, and the rest is
// a pipeline over results that are still in the cache.
class BoundEpilogue {
 public:
  BoundEpilogue(const ir::Epilogue& epilogue, const plan::Access& out, const Binding& binding);

  // Each is for the results from this channel on, which lie `offset` floats into the output.
  Head head(const Launch& launch, int64_t channel, int64_t offset) const {
    return {scale_.in(launch, channel), bias_.in(launch, channel), addend_.in(launch, offset), low_,
            high_};
  }
  void finish(const Launch& launch, int64_t channel, int64_t offset, int64_t row_stride,
              int64_t rows, int64_t columns) const {
    if (!links_.empty()) run_rest(launch, channel, offset, row_stride, rows, columns);
  }
  // Both, for one row of sums that are in the output.
  void apply(const Launch& launch, int64_t channel, int64_t offset, int64_t columns) const;

  // About how many cycles the rest takes for a vector.
  int64_t cycles() const { return std::ssize(links_); }

 private:
  // What a patch is. With no buffer it is a number, or else scratch if it has the result's shape.
  struct Source {
    Place place;
    bool by_result = false, by_channel = false;
    float number = 0;
  };

  void run_rest(const Launch& launch, int64_t channel, int64_t offset, int64_t row_stride,
                int64_t rows, int64_t columns) const;

  const Microkernels* microkernels_;
  Place out_, scale_, bias_, addend_;
  float low_, high_;
  bool has_head_, needs_scratch_ = false;
  std::vector<Link> links_;
  std::vector<Source> sources_;
};

}  // namespace strobe::cpu
