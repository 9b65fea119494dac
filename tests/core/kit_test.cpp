#include <gtest/gtest.h>

#include "strobe/kit/clock.hpp"
#include "strobe/kit/events.hpp"

namespace strobe::kit {
namespace {

TEST(Kit, PlacesHostWorkWithinItsParentAndDeviceWorkAnywhere) {
  const Parent parent{.start_us = 100, .duration_us = 10, .start_ns = 5'000};
  EXPECT_EQ(place(6'900, 9'100, parent, true).start_us, 101);
  EXPECT_EQ(place(6'900, 9'100, parent, true).duration_us, 3);
  EXPECT_EQ(place(13'000, 99'000, parent, true).duration_us, 2);
  EXPECT_EQ(place(13'000, 99'000, parent, false).duration_us, 86);
}

// ORT's cost for a call is that of all the events that it holds by then.
TEST(Kit, HandsOverEventsInLinearTime) {
  static size_t held = 0;
  static size_t moved = 0;
  static size_t alive = 0;
  static OrtEpApi ep{};
  ep.CreateProfilingEvent = [](auto...) noexcept -> OrtStatus* { return ++alive, nullptr; };
  ep.ReleaseProfilingEvent = [](OrtProfilingEvent*) { --alive; };
  ep.ProfilingEventsContainer_AddEvents = [](auto, auto, size_t count) noexcept -> OrtStatus* {
    moved += held += count;
    return nullptr;
  };
  OrtApi api{};
  api.GetEpApi = []() noexcept -> const OrtEpApi* { return &ep; };

  constexpr size_t kEvents = 100'000;
  {
    Output output(api, nullptr, {}, 0);
    for (size_t i = 0; i < kEvents; ++i) output.add({"event", 0, 1}, nullptr);
  }
  EXPECT_EQ(held, kEvents);
  EXPECT_LT(moved, 3 * kEvents);
  EXPECT_EQ(alive, 0U);

  held = 0;
  {
    Output output(api, nullptr, {}, 0);
    output.add({"event", 0, 1}, nullptr);
    Output copy = output;
    copy.add({"event", 0, 1}, nullptr);
  }
  EXPECT_EQ(held, 2U);
  EXPECT_EQ(alive, 0U);
}

TEST(Kit, InertTextNeedsNoEscaping) { EXPECT_EQ(inert_text("[a\"b\\c\né\xFF"), "_a_b_c_é\uFFFD"); }

TEST(Kit, JsonKeepsWhatIsUtf8) {
  EXPECT_EQ(json_array({"a\"\\\n", "🙂"}), R"(["a\"\\\u000a","🙂"])");
  // An overlong form, a surrogate, a code beyond U+10FFFF, and one cut short.
  for (const std::string bad : {"\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82"}) {
    std::string expected;
    for (size_t i = 0; i < bad.size(); ++i) expected += "\uFFFD";
    EXPECT_EQ(json_string(bad), '"' + expected + '"');
  }
}

TEST(Kit, MapsAClockOfAnyOriginAndRate) {
  const auto reading_at = [](int64_t ns) { return 7'000'000'000'000'000'000ULL + 3 * ns; };
  ClockMap clock;
  const int64_t before = now_ns();
  clock.sample([&] { return reading_at(now_ns()); });
  const int64_t between = now_ns();
  clock.sample([&] { return reading_at(now_ns()); });
  EXPECT_GE(clock.to_host(reading_at(between)), before);
  EXPECT_LE(clock.to_host(reading_at(between)), now_ns());
}

}  // namespace
}  // namespace strobe::kit
