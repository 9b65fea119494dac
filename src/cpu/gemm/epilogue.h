#pragma once

#include "cpu/bound_step.h"

namespace strobe::cpu {

// Some of a contraction's results: those from this channel on, `offset` elements into its output.
struct Results {
  int64_t channel, offset;
  int64_t row_stride, rows, columns;
};

// An epilogue with its sizes settled. Its head is applied in registers, and the rest is a pipeline
// or a table, over results that are still in the cache.
class BoundEpilogue {
 public:
  BoundEpilogue(const plan::Contraction& call, const plan::Access& left, const plan::Access& out,
                const Binding& binding);

  // For dequantised operands, whose sums the model would have rounded anyway.
  void allow_folding_step() { folds_step_ = quantizes() && has_integer_sums_ && !has_addend(); }

  // Whether all that its head reads and writes are floats, so that a tile of floats can apply that
  // and store into the output. `finish` then does the rest.
  bool is_direct() const { return is_direct_; }
  // Whether it is only a head, with results of this type.
  bool is_head_into(DType type) const { return links_.empty() && out_.type == type; }
  bool quantizes() const { return is_head_into(DType::U8) || is_head_into(DType::I8); }
  bool has_rest() const { return !links_.empty(); }
  // Whether the memory that it touches may be missing from the cache.
  bool is_far() const { return is_far_; }
  bool has_addend() const { return addend_.buffer != ir::kAbsent; }
  float* out(const Launch& launch, int64_t offset) const { return out_.in(launch, offset); }
  Head head(const Launch& launch, int64_t channel, int64_t offset) const {
    return {scale_.in(launch, channel), bias_.in(launch, channel), addend_.in(launch, offset), low_,
            high_};
  }
  void finish(const Launch& launch, const Results& results) const {
    if (!links_.empty()) run_rest(launch, results, out(launch, results.offset), results.row_stride);
    include_in_range(launch, results);
  }

  // All of it, for any sums. Their rows are whole, aligned vectors, and may be overwritten.
  void store(const Launch& launch, const Results& results, float* sums, int64_t stride,
             const ZeroPoints& zeros = {}) const {
    microkernels_->finish(head_job(launch, results, sums, stride, zeros));
    follow_head(launch, results, sums, stride);
  }
  // Its two parts, for a microkernel that does the first itself.
  Finish head_job(const Launch& launch, const Results& results, float* sums, int64_t stride,
                  const ZeroPoints& zeros) const;
  void follow_head(const Launch& launch, const Results& results, float* sums, int64_t stride) const;
  // Asks for the memory that `store` will touch.
  void prefetch(const Launch& launch, const Results& results) const;

  // About how many cycles the rest takes for a vector.
  int64_t cycles() const { return std::ssize(links_); }

 private:
  // What one of the rest's patches is.
  struct Source {
    enum class Kind : uint8_t { Number, Scalar, Vector, Whole, Sums, Scratch };
    Kind kind;
    Place place;
    float number = 0;
  };

  void include_in_range(const Launch& launch, const Results& results) const {
    if (launch.range == nullptr) return;
    launch.range->include(*microkernels_, out(launch, results.offset), results.row_stride,
                          results.rows, results.columns);
  }
  void bind_rest(const ir::Epilogue& rest, const Binding& binding);
  void tabulate_rest(int low, int high);
  void run_rest(const Launch& launch, const Results& results, float* sums, int64_t stride) const;

  const Microkernels* microkernels_;
  Place out_, integer_bias_, given_factor_, scale_, bias_, addend_;
  float factor_ = 1, low_, high_;
  bool has_integer_sums_, is_direct_, is_far_;
  float step_ = 1;
  int32_t zero_ = 0;
  std::vector<uint8_t> table_;
  std::vector<Link> links_;
  std::vector<Source> sources_;
  bool folds_step_ = false, needs_scratch_ = false;
};

// For sums that `store` is to read: this thread's, with so many floats.
float* room_for_sums(int64_t floats);

}  // namespace strobe::cpu
