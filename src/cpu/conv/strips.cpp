#include "cpu/conv/strips.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/rounding.h"
#include "cpu/threading/tasks.h"

namespace strobe::cpu {
namespace {

// What the windows of a strip may take together.
int64_t max_window_bytes() { return second_level_cache_bytes() / 4; }
// A thread that takes over another's task starts with empty windows, so a task has several lines.
constexpr int64_t kMinTaskLines = 4;
constexpr int64_t kMaxTasksPerCore = 8;

struct LineRange {
  int64_t first, end;
};

// One of the convolutions. Unless it is the last, its output lies in a window of a few lines.
struct Member {
  BoundLines run;
  int64_t inputs, outputs, stride, reach, pad;  // Down one image.
  int buffer;
  int64_t line_bytes;
  int64_t window_at = 0;

  // The lines of its input that those of its output need.
  LineRange needs(LineRange lines) const {
    const auto line_at = [&](int64_t line, int64_t further) {
      const auto [image, y] = divide(line, outputs);
      return image * inputs + std::clamp<int64_t>(y * stride - pad + further, 0, inputs);
    };
    return {line_at(lines.first, 0), line_at(lines.end - 1, reach)};
  }
};

class BoundStrips {
 public:
  BoundStrips(const plan::LoopCall& call, std::vector<BoundLines> convs, const Binding& binding) {
    int64_t cycles = 0;
    for (const plan::Step& step : call.body) {
      const auto& conv = std::get<plan::ConvCall>(step.work);
      const ir::Window& down = conv.windows[0];
      const std::vector<int64_t> shape = resolve(conv.output_shape, binding.values);
      members_.push_back({std::move(convs[members_.size()]), binding(conv.input_shape[2]), shape[2],
                          down.stride, (binding(conv.filter_shape[2]) - 1) * down.dilation + 1,
                          binding(down.pad_before), conv.out.buffer,
                          shape[1] * shape[3] * byte_size(binding.type_of(conv.out))});
      lines_ = shape[0] * shape[2];
      cycles += binding(step.flops) / (4 * binding.microkernels.lanes) + binding(step.bytes) / 16;
    }
    while (strip_ < members_.back().outputs && place_windows(strip_ + 1) <= max_window_bytes())
      ++strip_;
    window_bytes_ = place_windows(strip_);
    tasks_ = std::min(task_count(cycles),
                      core_count() * std::clamp<int64_t>(lines_ / core_count() / kMinTaskLines, 1,
                                                         kMaxTasksPerCore));
  }

  void operator()(const Launch& launch) const {
    static std::atomic<int64_t> launches = 0;
    const int64_t number = ++launches;
    for_ranges(launch.queue, lines_, tasks_, [&](int64_t first, int64_t end) {
      thread_local Windows own;
      Windows& windows = own;
      if (windows.launch != number) {
        windows.launch = number;
        windows.start = windows.scratch.reserve(window_bytes_);
        windows.held.assign(members_.size(), {});
        windows.buffers.assign(launch.buffers.begin(), launch.buffers.end());
      }
      const int64_t height = members_.back().outputs;
      for (int64_t line = first; line < end;) {
        const int64_t left = std::min(end - line, height - divide(line, height).remainder);
        const int64_t next = line + even_piece(left, strip_);
        compute({windows.buffers, launch.queue, launch.workspace}, windows, members_.size() - 1,
                {line, next});
        line = next;
      }
    });
  }

 private:
  // A thread's, which its next task is likely to go on with.
  struct Windows {
    Scratch scratch;
    std::byte* start = nullptr;
    int64_t launch = 0;
    std::vector<LineRange> held;
    // A window's buffer starts where it would if the window were part of the whole tensor.
    std::vector<std::byte*> buffers;
  };

  // For strips of so many lines of the last output. Returns their bytes.
  int64_t place_windows(int64_t lines) {
    int64_t bytes = 0;
    for (size_t index = members_.size() - 1; index-- > 0;) {
      const Member& reader = members_[index + 1];
      Member& writer = members_[index];
      lines = std::min((lines - 1) * reader.stride + reader.reach, reader.inputs);
      writer.window_at = bytes;
      // A run of bytes may be read to the end of its word.
      bytes += round_up(lines * writer.line_bytes + kWordBytes, kHostAlignment);
    }
    return bytes;
  }

  // Some lines of one image.
  void compute(const Launch& launch, Windows& windows, size_t index, LineRange lines) const {
    if (lines.first >= lines.end) return;
    if (index > 0) slide(launch, windows, index - 1, members_[index].needs(lines));
    members_[index].run(launch, lines.first, lines.end);
  }

  // Makes a window hold these lines, of which it keeps those that it has.
  void slide(const Launch& launch, Windows& windows, size_t index, LineRange wanted) const {
    const Member& writer = members_[index];
    LineRange& held = windows.held[index];
    std::byte* window = windows.start + writer.window_at;
    const int64_t kept = wanted.first >= held.first
                             ? std::max<int64_t>(std::min(held.end, wanted.end) - wanted.first, 0)
                             : 0;
    if (kept > 0)
      std::memmove(window, window + (wanted.first - held.first) * writer.line_bytes,
                   kept * writer.line_bytes);
    held = wanted;
    windows.buffers[writer.buffer] = window - wanted.first * writer.line_bytes;
    compute(launch, windows, index, {wanted.first + kept, wanted.end});
  }

  std::vector<Member> members_;
  int64_t lines_ = 0, strip_ = 1, window_bytes_ = 0, tasks_ = 0;
};

}  // namespace

BoundStep bind_strips(const plan::LoopCall& call, std::vector<BoundLines> convs,
                      const Binding& binding) {
  return BoundStrips(call, std::move(convs), binding);
}

}  // namespace strobe::cpu
