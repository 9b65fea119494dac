#include "cuda/runtime/compiler.h"

#include "base/path.h"
#include "base/text.h"
#include "cuda/codegen/launch.h"

namespace strobe::cuda {
namespace {

std::filesystem::path cache_folder(const runtime::Options& options) {
  if (!options.kernel_cache_dir.empty()) return path_from_text(options.kernel_cache_dir);
  const std::filesystem::path root = user_cache_folder();
  return root.empty() ? root : root / "kernels";
}

}  // namespace

Compiler::Compiler(int architecture, const runtime::Options& options, Warn warn)
    : architecture_(architecture),
      cache_(cache_folder(options), options.kernel_cache_bytes),
      warn_(std::move(warn)) {}

std::vector<Compiled> Compiler::compile(const std::vector<std::string>& sources,
                                        const runtime::Queue& queue) {
  if (sources.empty()) return {};
  const std::vector<std::string> options = nvrtc_options(architecture_);
  const std::string toolchain = this->toolchain();
  std::vector<Compiled> results(sources.size());
  const int64_t start_ns = trace::now_ns();
  std::atomic<int64_t> compiled = 0;
  std::atomic<bool> stored = false;
  std::atomic<bool> unwritable = false;
  const auto compile_one = [&](int64_t index) {
    const std::string text = with_prelude(sources[index]);
    // An entry is the log, a zero byte, and the image.
    if (const std::optional<std::string> entry = find(toolchain + text)) {
      const size_t split = entry->find('\0');
      results[index] = {entry->substr(split + 1), entry->substr(0, split)};
      return;
    }
    const Compiled& made = results[index] = nvrtc_compile(text, options);
    ++compilations_;
    ++compiled;
    (store(toolchain + text, made.log + '\0' + made.image) ? stored : unwritable) = true;
  };
  if (queue.parallel_for) {
    queue.parallel_for(std::ssize(sources), compile_one);
  } else {
    for (int64_t index = 0; index < std::ssize(sources); ++index) compile_one(index);
  }
  trace::Watch::note({.name = trace::kCompileNote,
                      .time = {start_ns, trace::now_ns()},
                      .compiled = compiled,
                      .cached = std::ssize(sources) - compiled});
  after_storing(stored, unwritable);
  return results;
}

std::optional<std::string> Compiler::find_other(const std::string& key) const {
  return find(toolchain() + key);
}

void Compiler::keep_other(const std::string& key, const std::string& contents, int64_t start_ns) {
  ++compilations_;
  trace::Watch::note(
      {.name = trace::kCompileNote, .time = {start_ns, trace::now_ns()}, .compiled = 1});
  if (!contents.empty()) store_other(key, contents);
}

void Compiler::store_other(const std::string& key, const std::string& contents) {
  const bool stored = store(toolchain() + key, contents);
  after_storing(stored, !stored);
}

std::optional<std::string> Compiler::find(const std::string& key) const {
  if (!entries_) return cache_.find(key);
  std::optional<std::string> found = entries_->find(key);
  if (!found) found = cache_.find(key);
  if (found) entries_->note(key, *found);
  return found;
}

bool Compiler::store(const std::string& key, const std::string& contents) const {
  if (entries_) entries_->note(key, contents);
  return cache_.store(key, contents);
}

std::string Compiler::toolchain() const {
  return fmt::format("NVRTC {} {}\n", nvrtc_version(), join(nvrtc_options(architecture_), " "));
}

void Compiler::after_storing(bool stored, bool unwritable) const {
  if (stored) cache_.evict();
  if (unwritable) {
    warn_(
        fmt::format("cannot write to the kernel cache '{}', so each process compiles its kernels "
                    "again; set the option kernel_cache_dir",
                    text_of(cache_.folder())));
  }
}

}  // namespace strobe::cuda
