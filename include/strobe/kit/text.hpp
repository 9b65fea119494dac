// Text that is safe in ONNX Runtime's profile. Its writer escapes strings in 1.31 but not in 1.26,
// and in both writes a value that starts with '[' or '{' as it is.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace strobe::kit {
namespace detail {

// The length of the well-formed UTF-8 sequence that starts `text`, or 0.
inline size_t utf8_length(std::string_view text) {
  const auto byte = [&](size_t i) {
    return i < text.size() ? static_cast<unsigned char>(text[i]) : 0;
  };
  const int lead = byte(0);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and what lies beyond U+10FFFF.
  const int least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (byte(1) < least || byte(1) > most) return 0;
  for (size_t i = 2; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
  }
  return length;
}

// Copies valid UTF-8, and has `replace` write what JSON does not allow in a string.
template <typename Replace>
void append_valid(std::string& out, std::string_view text, const Replace& replace) {
  while (!text.empty()) {
    const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
    const size_t plain = std::find_if_not(text.begin(), text.end(), is_plain) - text.begin();
    const size_t length = plain > 0 ? plain : utf8_length(text);
    const auto first = static_cast<unsigned char>(text[0]);
    if (length == 0) {
      out += "\xEF\xBF\xBD";
    } else if (first == '"' || first == '\\' || first < 0x20) {
      replace(first);
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
}

}  // namespace detail

// Valid UTF-8 that needs no escaping and is not taken for JSON. Offending characters become '_'.
inline std::string inert_text(std::string_view text) {
  std::string out;
  detail::append_valid(out, text, [&](unsigned char) { out += '_'; });
  if (!out.empty() && (out[0] == '[' || out[0] == '{')) out[0] = '_';
  return out;
}

// A JSON string of the exact text, but for bytes that are not UTF-8.
inline std::string json_string(std::string_view text) {
  std::string out = "\"";
  detail::append_valid(out, text, [&](unsigned char c) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    if (c >= 0x20) {
      out += {'\\', static_cast<char>(c)};
    } else {
      out += {'\\', 'u', '0', '0', kDigits[c / 16], kDigits[c % 16]};
    }
  });
  return out + '"';
}

inline std::string json_array(const std::vector<std::string>& strings) {
  std::string out = "[";
  for (const std::string& text : strings) {
    if (out.size() > 1) out += ',';
    out += json_string(text);
  }
  return out + ']';
}

}  // namespace strobe::kit
