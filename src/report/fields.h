#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace strobe::report {

// The table in which a field is kept. What differs with each execution has a column instead.
enum class Table : uint8_t { None, Tracks, Labels, Details };

struct Field {
  std::string_view key;
  bool in_args;
  Table table;
};

// All that the analysis uses of an event with a duration. The rest is parsed and forgotten.
inline constexpr auto kFields = std::to_array<Field>({
    {"ph", false, Table::None},
    {"ts", false, Table::None},
    {"dur", false, Table::None},
    {"dur_ns", true, Table::None},
    {"run", true, Table::None},
    {"launch", true, Table::None},
    {"parent_ts", true, Table::None},
    {"ort_correlation_id", true, Table::None},
    {"pid", false, Table::Tracks},
    {"tid", false, Table::Tracks},
    {"stream", true, Table::Tracks},
    {"cat", false, Table::Labels},
    {"name", false, Table::Labels},
    {"session", true, Table::Labels},
    {"kind", true, Table::Labels},
    {"op_name", true, Table::Labels},
    {"ort_op_name", true, Table::Labels},
    {"ov_node_type", true, Table::Labels},
    {"provider", true, Table::Labels},
    {"nodes", true, Table::Labels},
    {"step", true, Table::Labels},
    {"step_name", true, Table::Labels},
    {"parent_name", true, Table::Labels},
    {"ort_event_name", true, Table::Labels},
    {"parent_ort_event_name", true, Table::Labels},
    {"waits", true, Table::Labels},
    {"planning", true, Table::Labels},
    {"flops", true, Table::Details},
    {"bytes", true, Table::Details},
    {"shape", true, Table::Details},
    {"type", true, Table::Details},
    {"inputs", true, Table::Details},
    {"plan", true, Table::Details},
    {"sizes", true, Table::Details},
    {"workspace", true, Table::Details},
    {"registers", true, Table::Details},
    {"shared_bytes", true, Table::Details},
    {"block_x", true, Table::Details},
    {"block_y", true, Table::Details},
    {"block_z", true, Table::Details},
    {"args", false, Table::Details},  // Only of a span, since its keys are the user's own.
    {"input_shapes", true, Table::Details},
    {"input_type_shape", true, Table::Details},
    {"output_type_shape", true, Table::Details},
    {"activation_size", true, Table::Details},
    {"parameter_size", true, Table::Details},
    {"output_size", true, Table::Details},
});

consteval size_t field(std::string_view key) {
  size_t index = 0;
  while (kFields.at(index).key != key) ++index;
  return index;
}

struct Value {
  enum class Form : uint8_t { Absent, Text, Json };
  Form form = Form::Absent;
  // Unescaped text, or else JSON as the file has it.
  std::string bytes;

  bool is(std::string_view text) const { return form == Form::Text && bytes == text; }
  // ONNX Runtime writes the numbers among an event's args as text, so either form counts.
  // NaN if it is none, since returning an optional costs a twentieth of the reading time.
  double number() const;
};

using Fields = std::array<Value, kFields.size()>;

// Real traces nest 6 deep.
inline constexpr int kDeepestNesting = 64;

struct Parsed {
  bool valid;
  // Where the value ends, or where it stopped making sense.
  size_t end;
};

// The parser stops at a NUL, and reads so many bytes at a time.
inline constexpr size_t kPadding = 16;

// Parses the JSON value at the start of `text`, which kPadding bytes must follow, the first a NUL.
// If it is an event, `fields` gets its values. Throws if it nests too deep.
Parsed parse_value(std::string_view text, Fields& fields);
// The same, for text that must be a value and nothing more.
bool is_one_value(std::string json, Fields& fields);

// The `args` of an event that is valid JSON.
std::string args_of(std::string_view event);

// The text as a JSON string.
std::string json_string(std::string_view text);

}  // namespace strobe::report
