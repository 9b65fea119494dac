#pragma once

#include <filesystem>
#include <functional>

#include "artifact/container.h"

// Where a context is kept: in a file beside its model, or in a text within it.
namespace strobe::artifact {

using Write = std::function<void(std::ostream&)>;

// Both give the checksum. A file appears whole or not at all, and those who have mapped an earlier
// one of its name keep that.
std::string write_file(const std::filesystem::path& path, const Write& write);
std::string write_text(std::string& text, const Write& write);

// The file that a model names. Throws if it is outside the model's folder. If the model is a link,
// as in Hugging Face's cache, the folder of what it leads to counts too.
std::filesystem::path file_beside(const std::filesystem::path& model, std::string_view name);

// Both verify it, and throw with the cause alone. A process maps and verifies a file only once.
Container open_file(const std::filesystem::path& path);
Container open_text(std::string text);

}  // namespace strobe::artifact
