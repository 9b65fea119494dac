#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/block.h"
#include "base/dtype.h"
#include "base/threads.h"

namespace strobe::ir {

// A constant tensor of a session, row-major on the host. Safe to use from any thread.
class Weight {
 public:
  struct Contents {
    Block bytes;
    bool is_mapped = false;  // From a file, so that they are in memory once however many have them.
    bool is_borrowed = false;  // They may be the host program's, and go with the session.
    std::string digest;        // If it is known.
  };

  Weight(std::string name, DType type, std::vector<int64_t> dims, Contents contents);

  const std::string& name() const { return name_; }
  DType type() const { return type_; }
  const std::vector<int64_t>& dims() const { return dims_; }
  int64_t elements() const;
  int64_t byte_count() const { return elements() * byte_size(type_); }

  Block bytes() const;
  // The same, in memory that may outlive the session.
  Block own_bytes() const;
  bool is_mapped() const { return is_mapped_; }
  // Of its bytes. It is worked out when it is first asked for.
  const std::string& digest(const ParallelFor& parallel_for) const;

  // False once it has been released.
  bool is_held() const;

  // Exchanges its bytes for equal ones.
  void hold(Block bytes) const;

  // Lets the bytes go once nobody else holds them, so that a packed weight is held once.
  // `restore` must write them again whenever a later plan asks for them.
  void release(std::function<void(std::byte*)> restore) const;

 private:
  std::string name_;
  DType type_;
  std::vector<int64_t> dims_;
  bool is_mapped_;
  bool is_borrowed_;

  mutable std::mutex digesting_;
  mutable std::string digest_;
  mutable std::mutex mutex_;
  mutable Block held_;
  mutable std::weak_ptr<std::byte> lent_;
  mutable std::function<void(std::byte*)> restore_;
};

using WeightPtr = std::shared_ptr<const Weight>;

}  // namespace strobe::ir
