#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

namespace strobe::cuda {

// The buffers that CUPTI writes its records into. Its callbacks come on any thread, and from within
// a flush, so they take only this lock and do nothing but hand buffers over.
class ActivityBuffers {
 public:
  struct Filled {
    std::vector<uint64_t> words;  // CUPTI wants 8-byte alignment.
    size_t valid_bytes = 0;
  };

  // There is one pair of callbacks in a process, and they get no argument of ours.
  static ActivityBuffers& instance();
  void register_callbacks();

  std::vector<Filled> take_filled();
  // Every record begun before this moment has been delivered.
  int64_t delivered_until_ns();
  // After a forced flush: a buffer that has still not come back has gone to another client.
  void give_up_on_lent();

 private:
  struct Lent {
    std::vector<uint64_t> words;
    int64_t since_ns;
  };

  uint8_t* lend();
  void take_back(uint8_t* buffer, size_t valid_bytes);

  std::mutex mutex_;
  std::map<const void*, Lent> lent_;
  std::vector<Filled> filled_;
};

}  // namespace strobe::cuda
