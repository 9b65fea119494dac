// The stand-in's entry points. Only reading a buffer is left to the real library.
#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_version.h>
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "activity.h"
#include "device.h"

using namespace sim;
using namespace sim::cupti;

namespace {

std::atomic<bool> is_subscribed = false;

// Runs `body` under the lock, unless the injected failure falls on this call.
template <typename Body>
CUptiResult api(const char* function, const Body& body) {
  // Some releases overflow the stack then.
  if (!is_initialised()) fault("cupti", std::string(function) + " is called before cuInit");
  count("cupti_calls");
  if (enter(function)) return CUPTI_ERROR_UNKNOWN;
  Activities& activities = Activities::instance();
  const std::scoped_lock lock(activities.mutex);
  return body(activities);
}

size_t size_in_13_2(CUpti_ActivityKind kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return sizeof(CUpti_ActivityKernel11);
    case CUPTI_ACTIVITY_KIND_MEMCPY: return sizeof(CUpti_ActivityMemcpy6);
    case CUPTI_ACTIVITY_KIND_MEMSET: return sizeof(CUpti_ActivityMemset4);
    case CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION: return sizeof(CUpti_ActivityExternalCorrelation);
    default: return sizeof(CUpti_ActivityAPI);
  }
}

decltype(&cuptiActivityGetNextRecord) load_real_reader() {
  const char* path = std::getenv("STROBE_SIM_REAL_CUPTI");  // NOLINT(concurrency-mt-unsafe)
  // A sanitizer ends the process at RTLD_DEEPBIND.
  const bool is_sanitized = dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") != nullptr;
  const int flags = RTLD_NOW | RTLD_LOCAL | (is_sanitized ? 0 : RTLD_DEEPBIND);
  void* library = path != nullptr ? dlopen(path, flags) : nullptr;
  if (library == nullptr) fault("bad setting", "STROBE_SIM_REAL_CUPTI must name NVIDIA's libcupti");
  return reinterpret_cast<decltype(&cuptiActivityGetNextRecord)>(
      dlsym(library, "cuptiActivityGetNextRecord"));
}

}  // namespace

extern "C" void sim_cupti_set(const char* name, int64_t value) {
  Activities& activities = Activities::instance();
  const std::scoped_lock lock(activities.mutex);
  const std::map<std::string_view, int64_t Mischief::*> fields{
      {"busy", &Mischief::busy},
      {"drop_every", &Mischief::drop_every},
      {"untime_every", &Mischief::untime_every},
      {"clock_rate", &Mischief::clock_rate}};
  if (!fields.contains(name)) fault("bad setting", std::string("sim_cupti_set has no ") + name);
  activities.mischief.*fields.at(name) = value;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t bytes, CUpti_Activity** record) {
  if (release() != 13020) {
    static const auto real = load_real_reader();
    return real(buffer, bytes, record);
  }
  uint8_t* next = *record == nullptr
                      ? buffer
                      : reinterpret_cast<uint8_t*>(*record) + size_in_13_2((*record)->kind);
  if (next >= buffer + bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetVersion(uint32_t* version) {
  if (!is_initialised()) fault("cupti", "cuptiGetVersion is called before cuInit");
  *version = release() == 12090 ? 28 : release() == 13000 ? 130001 : 130200;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  *text = result == CUPTI_ERROR_UNKNOWN ? "CUPTI_ERROR_UNKNOWN" : nullptr;
  return *text != nullptr ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetTimestamp(uint64_t* timestamp) {
  return api("cuptiGetTimestamp", [&](const Activities& activities) {
    const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
    *timestamp = activities.timestamp(now.count());
    return CUPTI_SUCCESS;
  });
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  *name = call_name(domain == CUPTI_CB_DOMAIN_RUNTIME_API, id);
  return *name != nullptr ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t* id) {
  *id = graph_node_id(node);
  return api("cuptiGetGraphNodeId", [](const Activities&) { return CUPTI_SUCCESS; });
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc, void*) {
  return api("cuptiSubscribe", [&](Activities& activities) {
    if (activities.mischief.busy != 0 || is_subscribed.exchange(true)) {
      return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    }
    *handle = reinterpret_cast<CUpti_SubscriberHandle>(&activities);
    return CUPTI_SUCCESS;
  });
}

// It takes effect even when it reports the injected failure, as the driver's releases do.
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  if (!is_subscribed.exchange(false) || static_cast<void*>(handle) != &Activities::instance()) {
    fault("cupti", "cuptiUnsubscribe was not given the subscriber");
  }
  return api("cuptiUnsubscribe", [](const Activities&) { return CUPTI_SUCCESS; });
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  return api("cuptiActivityRegisterCallbacks", [&](Activities& activities) {
    if (activities.mischief.busy != 0) fault("cupti", "a client takes the buffers of a tool");
    activities.request = request;
    activities.complete = complete;
    return CUPTI_SUCCESS;
  });
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  if (kind == CUPTI_ACTIVITY_KIND_KERNEL) fault("cupti", "the kind KERNEL serialises the GPU");
  bool is_first = false;
  const CUptiResult result = api("cuptiActivityEnable", [&](Activities& activities) {
    is_first = activities.enabled.empty();
    activities.enabled.insert(kind);
    return CUPTI_SUCCESS;
  });
  if (is_first) set_tracer(&Activities::instance());
  return result;
}

// It takes effect even when it reports the injected failure, as the driver's releases do.
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  Activities& activities = Activities::instance();
  std::unique_lock lock(activities.mutex);
  const bool was_last = activities.enabled.erase(kind) != 0 && activities.enabled.empty();
  lock.unlock();
  if (was_last) set_tracer(nullptr);
  return api("cuptiActivityDisable", [](const Activities&) { return CUPTI_SUCCESS; });
}

// The releases before 13.2 lack it.
CUptiResult cuptiActivityGetEnabledKinds(CUpti_SubscriberHandle, CUpti_ActivityKind* kinds,
                                         uint32_t* room,  // NOLINT(readability-non-const-parameter)
                                         uint32_t* count) {
  if (release() != 13020) return CUPTI_ERROR_NOT_SUPPORTED;
  return api("cuptiActivityGetEnabledKinds", [&](const Activities& activities) {
    *count = activities.enabled.size();
    std::copy_n(activities.enabled.begin(), std::min(*count, *room), kinds);
    return CUPTI_SUCCESS;
  });
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
  return api("cuptiActivityFlushAll", [&](Activities& activities) {
    if (activities.complete == nullptr) return CUPTI_ERROR_INVALID_OPERATION;
    activities.flush((flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) != 0);
    return CUPTI_SUCCESS;
  });
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  return api("cuptiActivityGetNumDroppedRecords", [&](Activities& activities) {
    *dropped = std::exchange(activities.dropped, 0);
    return CUPTI_SUCCESS;
  });
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind,
                                                   uint64_t id) {
  return api("cuptiActivityPushExternalCorrelationId", [&](const Activities&) {
    Activities::marks()[kind].push_back(id);
    return CUPTI_SUCCESS;
  });
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind,
                                                  uint64_t* last) {
  std::vector<uint64_t>& stack = Activities::marks()[kind];
  if (stack.empty()) fault("cupti", "an external correlation ID is popped that was never pushed");
  if (last != nullptr) *last = stack.back();
  stack.pop_back();
  return api("cuptiActivityPopExternalCorrelationId",
             [](const Activities&) { return CUPTI_SUCCESS; });
}
