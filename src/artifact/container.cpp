#include "artifact/container.h"

#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "base/rounding.h"

namespace strobe::artifact {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "STROBECX";
// Where the header's other fields are. The checksum covers all that follows it.
constexpr int64_t kFormatAt = 8, kChecksumAt = 16, kManifestAt = 48, kSizeAt = 56;
constexpr int64_t kHeaderBytes = 64;
constexpr int64_t kPartAlignment = 64;

void write_number(std::ostream& out, int64_t offset, int64_t number) {
  out.seekp(offset).write(reinterpret_cast<const char*>(&number), sizeof(number));
}

std::string checksum_of(std::string_view whole) {
  return digest_of(whole.substr(kManifestAt), on_own_threads);
}

}  // namespace

ContainerWriter::ContainerWriter(std::ostream& out) : out_(out) {
  add(std::string(kMagic).append(kHeaderBytes - kMagic.size(), '\0'));
}

Extent ContainerWriter::add(std::string_view part) {
  const Extent extent{round_up(written_, kPartAlignment), std::ssize(part)};
  out_ << std::string(extent.offset - written_, '\0') << part;
  written_ = extent.offset + extent.bytes;
  return extent;
}

void ContainerWriter::finish(std::string_view manifest) {
  const Extent extent = add(manifest);
  write_number(out_, kFormatAt, kFormat);
  write_number(out_, kManifestAt, extent.offset);
  write_number(out_, kSizeAt, written_);
  out_.flush();
}

std::string seal(std::ostream& out, std::string_view whole) {
  std::string checksum = checksum_of(whole);
  out.seekp(kChecksumAt) << checksum << std::flush;
  return checksum;
}

Container::Container(Block bytes, int64_t size) : bytes_(std::move(bytes)), size_(size) {
  require(kMagic.starts_with(view_of(bytes_, size).substr(0, kMagic.size())),
          "it is not a context of Strobe's");
  require(size >= kHeaderBytes, "it is cut short, with only {} bytes", size);
  require(number_at(kFormatAt) == kFormat,
          "it has format {}, and this Strobe reads format {}, so it is damaged or needs a newer "
          "Strobe",
          number_at(kFormatAt), kFormat);
  require(size == number_at(kSizeAt), "it is {}, with {} bytes instead of {}",
          size < number_at(kSizeAt) ? "cut short" : "damaged", size, number_at(kSizeAt));
}

std::string_view Container::checksum() const {
  return view_of(bytes_, size_).substr(kChecksumAt, kManifestAt - kChecksumAt);
}

void Container::verify() const {
  require(checksum_of(view_of(bytes_, size_)) == checksum(), "it is damaged, by its checksum");
}

std::string_view Container::manifest() const {
  const int64_t offset = number_at(kManifestAt);
  require(offset >= kHeaderBytes && offset <= size_, "it is damaged: it has no manifest");
  return view_of(bytes_, size_).substr(offset);
}

Block Container::part(Extent extent) const {
  require(extent.offset >= kHeaderBytes && extent.offset % kPartAlignment == 0 &&
              extent.bytes >= 0 && extent.bytes <= size_ - extent.offset,
          "a part lies outside it");
  return {bytes_, bytes_.get() + extent.offset};
}

int64_t Container::number_at(int64_t offset) const {
  int64_t number = 0;
  std::memcpy(&number, bytes_.get() + offset, sizeof(number));
  return number;
}

}  // namespace strobe::artifact
