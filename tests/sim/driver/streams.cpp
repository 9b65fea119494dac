// Streams, and the events that order them.
#include "streams.h"

#include <cstring>
#include <map>
#include <vector>

#include "activities.h"
#include "calls.h"
#include "capture.h"
#include "kernel_counts.h"

namespace sim::driver {
namespace {

struct Streams {
  std::map<int, Stream> legacy;
  std::vector<std::weak_ptr<Stream>> blocking;
};

// One cuEventRecord. A wait keeps the record that it saw, whatever happens to the event later.
struct Record {
  Marker marker;
  std::shared_ptr<double> milliseconds;
  std::shared_ptr<Capture> capture;
  std::set<size_t> ancestors;
};

struct Event : Resource {
  static constexpr const char* kKind = "event";

  bool timed = false;
  Record record;
};

Stream& legacy_stream(int device) {
  Stream& stream = immortal<Streams>().legacy[device];
  stream.device = stream.queue->device = device;
  stream.legacy = true;
  return stream;
}

void wait(Stream& stream, const Marker& marker) {
  if (!reached(marker)) push(stream.queue, {.after = marker});
}

// The legacy stream waits for every blocking stream, and each of them for it.
void take_turn(Stream& stream, const char* function) {
  if (stream.blocking) wait(stream, end_of(legacy_stream(stream.device).queue));
  if (!stream.legacy) return;
  for (const auto& each : immortal<Streams>().blocking) {
    const auto other = each.lock();
    if (!other || other->device != stream.device) continue;
    if (other->capture) {
      refuse_in_capture(function, "uses the legacy stream while a blocking stream is captured");
    }
    wait(stream, end_of(other->queue));
  }
}

Marker marker_for_host(CUstream handle, const char* function) {
  Stream& stream = find_stream(handle, function);
  if (stream.capture) refuse_in_capture(function, "was given a stream that is being captured");
  require_outside_capture(function);
  if (stream.legacy) take_turn(stream, function);
  return end_of(stream.queue);
}

Marker marker_for_host(const Event& event, const char* function) {
  if (event.record.capture) refuse_in_capture(function, "was given a captured event");
  require_outside_capture(function);
  return event.record.marker;
}

void wait_in_capture(Stream& stream, const Record& record, const char* function) {
  if (!record.capture) refuse_in_capture(function, "makes a capture wait for uncaptured work");
  if (record.capture->ended) refuse_in_capture(function, "waits for a capture that has ended");
  if (!stream.capture) join(stream, record.capture, function);
  if (stream.capture != record.capture) refuse_in_capture(function, "would merge two captures");
  stream.ancestors.insert(record.ancestors.begin(), record.ancestors.end());
}

CUresult elapsed_time(float* milliseconds, CUevent start, CUevent end) {
  return api("cuEventElapsedTime", [&](const char* function) {
    const auto first = find<Event>(start, function);
    const auto last = find<Event>(end, function);
    for (const auto& event : {first, last}) {
      const Marker marker = marker_for_host(*event, function);
      if (!event->timed || !marker.queue) return CUDA_ERROR_INVALID_HANDLE;
      if (!poll(marker)) return CUDA_ERROR_NOT_READY;
    }
    *milliseconds = *last->record.milliseconds - *first->record.milliseconds;
    return CUDA_SUCCESS;
  });
}

}  // namespace

Stream& find_stream(CUstream handle, const char* function) {
  if (!handle || handle == CU_STREAM_LEGACY) return legacy_stream(current_device(function));
  return *find<Stream>(handle, function);
}

uint32_t next_stream_number() {
  static uint32_t last = 6;
  return ++last;
}

bool is_library(const char* function) { return function[2] >= 'a'; }

void submit(Stream& stream, const char* function, const Activity& activity, Work work) {
  if (stream.capture) {
    add_node(stream, function, activity, std::move(work));
  } else {
    submit_issued(stream, function,
                  issue(activity, stream.device, stream.number, 0, std::move(work)));
  }
}

void submit_issued(Stream& stream, const char* function, Work work) {
  count("host_launches");
  take_turn(stream, function);
  push(stream.queue, {.work = std::move(work), .takes_time = true});
}

}  // namespace sim::driver

using namespace sim;
using namespace sim::driver;

CUresult sim::enqueue(CUstream stream, const char* function, std::function<void()> work) {
  const auto held = lock();
  const Call call(function);
  // As the mangled name of `sim::FUNCTION(int)`.
  const std::string name = "_ZN3sim" + std::to_string(std::strlen(function)) + function + "Ei";
  submit(find_stream(stream, function), function, {.name = name}, [work = std::move(work)] {
    count("launches");
    if (!skips_kernels()) work();
  });
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return api("cuStreamCreate", [&](const char* function) {
    if (flags & ~CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
    const auto stream = std::make_shared<Stream>();
    create(handle, stream, function);
    stream->queue->device = stream->device;
    stream->blocking = flags == CU_STREAM_DEFAULT;
    auto& blocking = immortal<Streams>().blocking;
    std::erase_if(blocking, [](const auto& each) { return each.expired(); });
    if (stream->blocking) blocking.push_back(stream);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return releasing_api("cuStreamDestroy", [&](const char* function) {
    if (find<Stream>(handle, function)->capture) {
      refuse_in_capture(function, "was given a stream that is being captured");
    }
    destroy_handle(handle);
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return api("cuStreamSynchronize", [&](const char* function) {
    finish(marker_for_host(handle, function));
    count("synchronisations");
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return api("cuStreamQuery", [&](const char* function) {
    return poll(marker_for_host(handle, function)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
  return api("cuStreamWaitEvent", [&](const char* function) {
    if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
    Stream& stream = find_stream(handle, function);
    // This is the one call that may be given another device's event.
    const Record& record = static_cast<Event&>(*find_handle(event, Event::kKind, function)).record;
    if (record.capture || (stream.capture && record.marker.queue)) {
      wait_in_capture(stream, record, function);
    } else {
      wait(stream, record.marker);
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn work, void* data) {
  return api("cuLaunchHostFunc", [&](const char* function) {
    Stream& stream = find_stream(handle, function);
    if (stream.capture) return CUDA_ERROR_NOT_SUPPORTED;
    take_turn(stream, function);
    push(stream.queue, {.work = [=] { work(data); }, .takes_time = true});
    return CUDA_SUCCESS;
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return api("cuEventCreate", [&](const char* function) {
    if (flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const auto event = std::make_shared<Event>();
    event->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    create(handle, event, function);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return releasing_api("cuEventDestroy", [&](const char* function) {
    find<Event>(handle, function);
    destroy_handle(handle);
  });
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  return api("cuEventRecord", [&](const char* function) {
    Record& record = find<Event>(event, function)->record;
    Stream& stream = find_stream(handle, function);
    if (stream.capture) {
      record = {.capture = stream.capture, .ancestors = stream.ancestors};
      return CUDA_SUCCESS;
    }
    take_turn(stream, function);
    const auto milliseconds = std::make_shared<double>();
    push(stream.queue, {.work = [milliseconds] { *milliseconds = milliseconds_now(); }});
    record = {.marker = end_of(stream.queue), .milliseconds = milliseconds};
    return CUDA_SUCCESS;
  });
}

CUresult cuEventQuery(CUevent event) {
  return api("cuEventQuery", [&](const char* function) {
    const bool done = poll(marker_for_host(*find<Event>(event, function), function));
    return done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return api("cuEventSynchronize", [&](const char* function) {
    finish(marker_for_host(*find<Event>(event, function), function));
    count("synchronisations");
    return CUDA_SUCCESS;
  });
}

// cuda.h gives this name to the version of CUDA 12.8. The first has the same parameters.
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return elapsed_time(milliseconds, start, end);
}

#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return elapsed_time(milliseconds, start, end);
}
