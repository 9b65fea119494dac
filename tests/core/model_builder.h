#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "onnx/graph/model.h"

namespace strobe::test {

// Fixed values between -1 and 1 with no short period.
inline std::vector<float> wave(int64_t count, float phase = 0) {
  std::vector<float> values(count);
  for (float& value : values) value = std::sin(phase += 0.7F);
  return values;
}

inline int64_t product(const std::vector<int64_t>& dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies());
}

// Writes an onnx::Model by hand. A node is named after its result.
class ModelBuilder {
 public:
  int input(const std::string& name, DType type = DType::F32) {
    model_.inputs.push_back(add({name, type}));
    return model_.inputs.back();
  }

  int weight(const std::string& name, const std::vector<int64_t>& dims) {
    return constant(name, DType::F32, dims, wave(product(dims), 1));
  }

  int scalar(const std::string& name, float value) {
    return constant(name, DType::F32, {}, std::vector{value});
  }

  int integers(const std::string& name, const std::vector<int64_t>& values) {
    return constant(name, DType::I64, {std::ssize(values)}, values);
  }

  template <typename T>
  int constant(const std::string& name, DType type, const std::vector<int64_t>& dims,
               const std::vector<T>& values) {
    const Block bytes = allocate_host(std::ssize(values) * byte_size(type));
    std::ranges::copy(values, reinterpret_cast<T*>(bytes.get()));
    return add({name, type, true,
                std::make_shared<ir::Weight>(name, type, dims, ir::Weight::Contents{bytes})});
  }

  // `op` may start with its domain.
  int node(const std::string& name, const std::string& op, std::vector<int> inputs,
           decltype(onnx::Node::attributes) attributes = {}, DType type = DType::F32) {
    const int output = add({name, type});
    const size_t dot = op.rfind('.');
    const bool is_standard = dot == std::string::npos;
    model_.nodes.push_back({name,
                            is_standard ? "" : op.substr(0, dot),
                            op.substr(dot + 1),
                            is_standard ? 21 : 1,
                            std::move(inputs),
                            {output},
                            {},
                            std::move(attributes)});
    return output;
  }

  onnx::Model finish(int output) {
    model_.outputs = {output};
    return std::move(model_);
  }

 private:
  int add(onnx::Value value) {
    model_.values.push_back(std::move(value));
    return static_cast<int>(model_.values.size()) - 1;
  }

  onnx::Model model_;
};

}  // namespace strobe::test
