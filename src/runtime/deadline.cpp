#include "runtime/deadline.h"

#include <locale>
#include <sstream>

#include "base/error.h"

namespace strobe::runtime {

Deadline::Deadline(std::string_view milliseconds) : start_ns_(trace::now_ns()) {
  std::istringstream text{std::string(milliseconds)};
  text.imbue(std::locale::classic());
  require(text >> allowed_ms_ && (text >> std::ws).eof() && is_set(),
          "the run option {} must be a number of milliseconds above 0, such as 250, not '{}'", kKey,
          milliseconds);
}

void Deadline::check_clock() const {
  const double taken_ms = static_cast<double>(trace::now_ns() - start_ns_) / 1e6;
  if (taken_ms <= allowed_ms_) return;
  fail(
      "the Run was stopped after {:.1f} ms, since its deadline was {} ms; raise {}, or use "
      "smaller inputs",
      taken_ms, allowed_ms_, kKey);
}

}  // namespace strobe::runtime
