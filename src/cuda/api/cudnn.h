#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <vector>

#include "base/dtype.h"

#define STROBE_CUDNN_FUNCTIONS(X) \
  X(GetCudartVersion)             \
  X(GetVersion)                   \
  X(GetErrorString)               \
  X(Create)                       \
  X(Destroy)                      \
  X(SetStream)                    \
  X(BackendCreateDescriptor)      \
  X(BackendDestroyDescriptor)     \
  X(BackendSetAttribute)          \
  X(BackendGetAttribute)          \
  X(BackendFinalize)              \
  X(BackendExecute)

namespace strobe::cuda {

// cuDNN 9, with each function under its name less the "cudnn".
struct Cudnn {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define STROBE_MEMBER(name) decltype(&cudnn##name) name = nullptr;
  STROBE_CUDNN_FUNCTIONS(STROBE_MEMBER)
#undef STROBE_MEMBER
};

// Loads it on first use. Throws, with the remedy, if it is missing or is for another CUDA major.
const Cudnn& cudnn();

// Throws unless the call succeeded. `doing` completes "cuDNN failed to ...".
void check(cudnnStatus_t status, const char* doing);

// A descriptor of cuDNN's backend API. Copies share it, and it keeps alive the descriptors that
// were set on it.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return state_->raw; }

  Descriptor& set(Name name, cudnnBackendAttributeType_t type, int64_t count, const void* values);
  template <typename T>
  Descriptor& set(Name name, cudnnBackendAttributeType_t type, const T& value) {
    return set(name, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(Name name, const std::vector<int64_t>& values);
  Descriptor& set(Name name, const std::vector<Descriptor>& others);
  Descriptor& set(Name name, const Descriptor& other) { return set(name, std::vector{other}); }

  // Throws if cuDNN refuses it.
  Descriptor& finalize();
  bool try_finalize();

  // How many values an attribute has.
  int64_t count(Name name, cudnnBackendAttributeType_t type) const;
  // Up to `most` values of an attribute.
  template <typename T>
  std::vector<T> values(Name name, cudnnBackendAttributeType_t type, int64_t most) const {
    std::vector<T> found(most);
    found.resize(read(name, type, most, found.data()));
    return found;
  }
  std::vector<Descriptor> descriptors(Name name, cudnnBackendDescriptorType_t type,
                                      int64_t most) const;

 private:
  struct State {
    ~State();
    cudnnBackendDescriptor_t raw = nullptr;
    std::vector<std::shared_ptr<State>> kept;
  };

  int64_t read(Name name, cudnnBackendAttributeType_t type, int64_t most, void* values) const;

  std::shared_ptr<State> state_;
};

cudnnDataType_t cudnn_type(DType type);

// Not yet finalized. The strides count elements.
Descriptor tensor_descriptor(int64_t uid, DType type, const std::vector<int64_t>& dims,
                             const std::vector<int64_t>& strides, int64_t alignment);

}  // namespace strobe::cuda
