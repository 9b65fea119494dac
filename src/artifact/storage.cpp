#include "artifact/storage.h"

#include <algorithm>
#include <fstream>
#include <random>
#include <sstream>

#include "base/error.h"
#include "base/pages.h"
#include "base/path.h"
#include "base/shared_blocks.h"

namespace strobe::artifact {
namespace {

namespace fs = std::filesystem;

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

std::string write_and_seal(const fs::path& path, const Write& write) {
  std::ofstream out(path, std::ios::binary);
  const auto require_written = [&] {
    if (!out) throw std::system_error(errno, std::generic_category());
  };
  require_written();
  write(out);
  require_written();
  const auto size = static_cast<int64_t>(fs::file_size(path));
  std::string checksum = seal(out, view_of(map_file(path, size), size));
  out.close();
  require_written();
  return checksum;
}

}  // namespace

std::string write_file(const fs::path& path, const Write& write) {
  std::random_device random;
  const fs::path draft = path.parent_path() / fmt::format(".strobe-{:x}{:x}", random(), random());
  const std::shared_ptr<void> cleaner(nullptr, [&](void*) {
    std::error_code ignored;
    fs::remove(draft, ignored);
  });
  try {
    std::string checksum = write_and_seal(draft, write);
    fs::rename(draft, path);
    return checksum;
  } catch (const std::system_error& error) {
    fail("cannot write {}: {}; choose a folder that exists, can be written and has room",
         text_of(path), error.code().message());
  }
}

std::string write_text(std::string& text, const Write& write) {
  std::ostringstream out;
  out.exceptions(std::ios::badbit);
  write(out);
  std::string checksum = seal(out, out.view());
  text = std::move(out).str();
  return checksum;
}

fs::path file_beside(const fs::path& model, std::string_view name) {
  const fs::path relative = path_from_text(name);
  const fs::path folder = fs::absolute(model).parent_path();
  const bool is_plain = !name.empty() && name.find('\0') == std::string_view::npos &&
                        !relative.has_root_path() && std::ranges::count(relative, "..") == 0;
  std::error_code error;
  const fs::path file = is_plain ? fs::weakly_canonical(folder / relative, error) : fs::path();
  require(!error, "{}", error.message());
  require(is_plain && (is_within(file, fs::weakly_canonical(folder)) ||
                       is_within(file, fs::weakly_canonical(fs::absolute(model)).parent_path())),
          "it is outside the model's folder");
  return file;
}

Container open_file(const fs::path& path) {
  try {
    const auto size = static_cast<int64_t>(fs::file_size(path));
    const auto changed = static_cast<int64_t>(fs::last_write_time(path).time_since_epoch().count());
    const Block bytes = size > 0 ? map_file(path, size) : allocate_host(0);
    const Container container(bytes, size);
    const std::string key =
        fmt::format("file {} {} {}", container.checksum(), changed, text_of(path));
    if (Block known = find_shared(key)) return {std::move(known), size};
    container.verify();
    return {share(key, bytes), size};
  } catch (const std::system_error& error) {
    fail("{}", error.code().message());
  }
}

Container open_text(std::string text) {
  const auto owner = std::make_shared<std::string>(std::move(text));
  const Container container(Block(owner, reinterpret_cast<std::byte*>(owner->data())),
                            std::ssize(*owner));
  container.verify();
  return container;
}

}  // namespace strobe::artifact
