#include "report/fields.h"

// A quarter less time, and every x86-64 processor has it.
#if defined(__x86_64__) || defined(_M_X64)
#define RAPIDJSON_SSE2
#endif

#include <rapidjson/document.h>
#include <rapidjson/reader.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/error.h"

#ifdef RAPIDJSON_SSE2
// RapidJSON goes byte by byte up to an aligned address, which is most of a short string. Our text
// is padded, so it need not.
template <>  // NOLINTNEXTLINE(readability-identifier-naming)
inline void rapidjson::Reader::ScanCopyUnescapedString(StringStream& is, StackStream<char>& os) {
  const char* end = is.src_;
  for (unsigned special = 0; special == 0; end += std::countr_zero(special | 1U << 16)) {
    const __m128i text = _mm_loadu_si128(reinterpret_cast<const __m128i*>(end));
    const auto is_byte = [&](char byte) { return _mm_cmpeq_epi8(text, _mm_set1_epi8(byte)); };
    const __m128i is_control =
        _mm_cmpeq_epi8(_mm_and_si128(text, _mm_set1_epi8(-0x20)), _mm_setzero_si128());
    special =
        _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(is_byte('"'), is_byte('\\')), is_control));
  }
  const auto length = static_cast<SizeType>(end - is.src_);
  if (length > 0) std::memcpy(os.Push(length), is.src_, length);
  is.src_ = end;
}
#endif

namespace strobe::report {
namespace {

constexpr size_t kLongestKey = 23;

// Comparing with the few keys of one length is quicker than hashing.
const auto& fields_by_length() {
  static const auto& lists = *new auto([] {
    std::array<std::vector<size_t>, kLongestKey + 1> made;
    for (size_t index = 0; index < kFields.size(); ++index) {
      made.at(kFields[index].key.size()).push_back(index);
    }
    return made;
  }());
  return lists;
}

// NOLINTBEGIN(readability-identifier-naming, bugprone-derived-method-shadowing-base-method):
// RapidJSON calls these by name.
class Collector : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Collector> {
 public:
  Collector(const rapidjson::StringStream& stream, Fields& fields)
      : stream_(stream), fields_(fields) {}

  bool too_deep() const { return depth_ > kDeepestNesting; }

  bool Key(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    const std::string_view key(text, size);
    if (depth_ == 1) in_args_ = key == "args";
    if (depth_ != field_depth()) return true;
    current_ = nullptr;
    if (size > kLongestKey) return true;
    for (const size_t index : by_length_[size]) {
      const Field& known = kFields[index];
      if (known.key[0] == key[0] && known.in_args == in_args_ && known.key == key) {
        current_ = &fields_[index];
        break;
      }
    }
    return true;
  }
  bool String(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    return keep(Value::Form::Text, {text, size});
  }
  bool RawNumber(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    return keep(Value::Form::Json, {text, size});
  }
  bool Bool(bool value) { return keep(Value::Form::Json, value ? "true" : "false"); }
  bool StartObject() { return open(); }
  bool StartArray() { return open(); }
  bool EndObject(rapidjson::SizeType /*members*/) { return close(); }
  bool EndArray(rapidjson::SizeType /*elements*/) { return close(); }
  // NOLINTEND(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

 private:
  int field_depth() const { return in_args_ ? 2 : 1; }

  bool keep(Value::Form form, std::string_view bytes) {
    if (current_ == nullptr || depth_ != field_depth()) return true;
    current_->form = form;
    current_->bytes = bytes;
    current_ = nullptr;
    return true;
  }
  // The stream has just passed the bracket when either of these is called.
  bool open() {
    if (depth_ == field_depth()) opened_at_ = stream_.src_ - 1;
    if (depth_ < field_depth()) current_ = nullptr;
    ++depth_;
    return !too_deep();
  }
  bool close() {
    --depth_;
    if (depth_ != field_depth()) return true;
    return keep(Value::Form::Json, {opened_at_, stream_.src_});
  }

  const rapidjson::StringStream& stream_;
  Fields& fields_;
  decltype(fields_by_length()) by_length_ = fields_by_length();
  Value* current_ = nullptr;
  const char* opened_at_ = nullptr;
  int depth_ = 0;
  bool in_args_ = false;
};

}  // namespace

double Value::number() const {
  if (form == Form::Absent) return NAN;
  const char* end = bytes.data() + bytes.size();
  // Most are whole, and those are read several times as fast.
  int64_t whole = 0;
  if (const auto [stop, error] = std::from_chars(bytes.data(), end, whole);
      error == std::errc() && stop == end) {
    return static_cast<double>(whole);
  }
  double value = 0;
  const auto [stop, error] = std::from_chars(bytes.data(), end, value);
  return error == std::errc() && stop == end && std::isfinite(value) ? value : NAN;
}

[[gnu::flatten]] Parsed parse_value(std::string_view text, Fields& fields) {
  for (Value& value : fields) value.form = Value::Form::Absent;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the caller promises the padding.
  rapidjson::StringStream stream(text.data());
  Collector collector(stream, fields);
  constexpr unsigned kFlags =
      rapidjson::kParseStopWhenDoneFlag | rapidjson::kParseNumbersAsStringsFlag;
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, collector);
  require(!collector.too_deep(), "nests more than {} deep, which no trace does", kDeepestNesting);
  return {!result.IsError(), result.IsError() ? result.Offset() : stream.Tell()};
}

bool is_one_value(std::string json, Fields& fields) {
  const size_t size = json.size();
  json.append(kPadding, '\0');
  const Parsed parsed = parse_value(std::string_view(json).substr(0, size), fields);
  return parsed.valid && parsed.end == size;
}

std::string args_of(std::string_view event) {
  rapidjson::Document document;
  const std::string padded = std::string(event).append(kPadding, '\0');
  if (document.Parse(padded.c_str()).HasParseError() || !document.HasMember("args")) return "{}";
  rapidjson::StringBuffer buffer;
  rapidjson::Writer<rapidjson::StringBuffer> writer(buffer);
  document.FindMember("args")->value.Accept(writer);
  return {buffer.GetString(), buffer.GetSize()};
}

std::string json_string(std::string_view text) {
  rapidjson::StringBuffer buffer;
  const std::string padded = std::string(text).append(kPadding, '\0');
  rapidjson::Writer<rapidjson::StringBuffer>(buffer).String(
      padded.c_str(), static_cast<rapidjson::SizeType>(text.size()));
  return {buffer.GetString(), buffer.GetSize()};
}

}  // namespace strobe::report
