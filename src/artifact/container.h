#pragma once

#include <ostream>
#include <string>
#include <string_view>

#include "base/block.h"

// The bytes of a context: a header, parts, and a manifest that says what the parts are.
// docs/dev/compiled-format.md describes them.
namespace strobe::artifact {

inline constexpr int64_t kFormat = 1;

struct Extent {
  int64_t offset, bytes;
};

class ContainerWriter {
 public:
  explicit ContainerWriter(std::ostream& out);

  Extent add(std::string_view part);
  // Leaves only the checksum to be written.
  void finish(std::string_view manifest);

 private:
  std::ostream& out_;
  int64_t written_ = 0;
};

// Writes the checksum of a finished container, of which `whole` has the bytes, and gives it.
std::string seal(std::ostream& out, std::string_view whole);

// Throws, with the cause alone, if the bytes are not a container of a known format, or are cut.
class Container {
 public:
  Container(Block bytes, int64_t size);

  std::string_view checksum() const;
  // Reads every byte.
  void verify() const;

  std::string_view manifest() const;
  // Throws if it is not within the container.
  Block part(Extent extent) const;

 private:
  int64_t number_at(int64_t offset) const;

  Block bytes_;
  int64_t size_;
};

}  // namespace strobe::artifact
