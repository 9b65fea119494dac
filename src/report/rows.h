#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "report/fields.h"
#include "strobe/trace_reader.h"

namespace strobe::report {

// The distinct values that one table's fields have had together.
class Distinct {
 public:
  explicit Distinct(Table table);
  int32_t index_of(const Fields& fields);
  // The elements of a JSON array, with an object for each index.
  const std::string& json() const { return json_; }

 private:
  std::vector<size_t> members_;
  std::unordered_map<std::string, int32_t> indices_;
  std::string key_, last_key_;
  int32_t last_index_ = -1;
  std::string json_;
};

// Events as rows, in which all text is an index into a table.
class Rows {
 public:
  // `json` is the event's text. False if it has a duration, but no times that make sense.
  bool add(const Fields& fields, std::string_view json);
  const std::vector<StrobeParsedEvent>& events() const { return events_; }
  // Members of the object that strobe_parsed_tables describes.
  std::string tables() const;

 private:
  bool add_row(const Fields& fields, std::string_view json);

  std::vector<StrobeParsedEvent> events_;
  Distinct tracks_{Table::Tracks};
  Distinct labels_{Table::Labels};
  Distinct details_{Table::Details};
  std::string notes_;
  bool has_clock_note_ = false;
};

}  // namespace strobe::report
