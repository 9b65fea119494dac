#include "report/rows.h"

#include <cmath>
#include <limits>
#include <optional>

#include "base/error.h"

namespace strobe::report {
namespace {

// Leaves room to add two times. Nanoseconds since 1970 reach it in the next century.
constexpr double kLatestNs = 4e18;
// Eleven days, so that the sum of millions of durations still fits.
constexpr double kLongestNs = 1e15;

[[gnu::always_inline]] inline std::optional<int64_t> whole(const Value& value, double scale,
                                                           double most) {
  const double number = value.number() * scale;
  return std::abs(number) <= most ? std::optional<int64_t>(std::llround(number)) : std::nullopt;
}

// Whether the event says something about the trace as a whole. There are few of these.
bool is_note(const Fields& fields) {
  const Value& name = fields[field("name")];
  return fields[field("ph")].is("M") || fields[field("cat")].is("Memory") ||
         fields[field("cat")].is("Plan") || name.is("strobe_session") || name.is("strobe_end") ||
         name.is("strobe_dropped") || name.is("strobe_timing") || name.is("strobe_profile") ||
         name.is("profile_truncated");
}

void append(std::string& list, std::string_view element) {
  if (!list.empty()) list += ',';
  list += element;
}

}  // namespace

Distinct::Distinct(Table table) {
  for (size_t index = 0; index < kFields.size(); ++index) {
    if (kFields[index].table == table) members_.push_back(index);
  }
}

int32_t Distinct::index_of(const Fields& fields) {
  key_.clear();
  for (const size_t index : members_) {
    const Value& value = fields[index];
    if (value.form == Value::Form::Absent) continue;
    const size_t tag = value.bytes.size() << 8 | index << 2 | static_cast<size_t>(value.form);
    key_.append(reinterpret_cast<const char*>(&tag), sizeof tag).append(value.bytes);
  }
  static_assert(kFields.size() <= 64, "an index has six bits of the tag");
  if (last_index_ >= 0 && key_ == last_key_) return last_index_;
  const auto [entry, is_new] = indices_.try_emplace(key_, static_cast<int32_t>(indices_.size()));
  key_.swap(last_key_);
  last_index_ = entry->second;
  if (!is_new) return entry->second;

  std::string members;
  for (const size_t index : members_) {
    const Value& value = fields[index];
    if (value.form == Value::Form::Absent) continue;
    append(members, fmt::format(R"("{}":)", kFields[index].key));
    members += value.form == Value::Form::Text ? json_string(value.bytes) : value.bytes;
  }
  append(json_, "{" + members + "}");
  return entry->second;
}

bool Rows::add(const Fields& fields, std::string_view json) {
  if (fields[field("cat")].is("Span")) {
    Fields own = fields;
    for (size_t index = 0; index < own.size(); ++index) {
      if (kFields[index].in_args) own[index] = {};
    }
    own[field("args")] = {Value::Form::Json, args_of(json)};
    return add_row(own, json);
  }
  if (!is_note(fields)) return add_row(fields, json);
  append(notes_, json);
  return true;
}

bool Rows::add_row(const Fields& fields, std::string_view json) {
  if (!fields[field("ph")].is("X")) return true;

  const auto start = whole(fields[field("ts")], 1000, kLatestNs);
  auto duration = whole(fields[field("dur_ns")], 1, kLongestNs);
  if (!duration) duration = whole(fields[field("dur")], 1000, kLongestNs);
  if (!start || !duration || *duration < 0) return false;
  const auto parent_start = whole(fields[field("parent_ts")], 1000, kLatestNs);
  // ONNX Runtime's profile has no wall clock, but a correlation ID is the parent's start on it.
  if (!has_clock_note_ && parent_start &&
      !std::isnan(fields[field("ort_correlation_id")].number())) {
    append(notes_, json);
    has_clock_note_ = true;
  }
  const auto run = whole(fields[field("run")], 1, std::numeric_limits<int32_t>::max());
  events_.push_back({.start_ns = *start,
                     .duration_ns = *duration,
                     .parent_start_ns = parent_start.value_or(-1),
                     .launch = whole(fields[field("launch")], 1, kLatestNs).value_or(-1),
                     .run = static_cast<int32_t>(run.value_or(-1)),
                     .track = tracks_.index_of(fields),
                     .label = labels_.index_of(fields),
                     .detail = details_.index_of(fields)});
  return true;
}

std::string Rows::tables() const {
  return fmt::format(R"("tracks":[{}],"labels":[{}],"details":[{}],"notes":[{}])", tracks_.json(),
                     labels_.json(), details_.json(), notes_);
}

}  // namespace strobe::report
