// The generic kernel for blocked weights, which calls kernels/quantized.cuh.

#include "cuda/codegen/quantized_writer.h"

#include <bit>

#include "base/rounding.h"
#include "base/text.h"
#include "cuda/codegen/routine_writer.h"
#include "cuda/codegen/schedule.h"
#include "cuda/device_sources.h"
#include "cuda/tuning/candidates.h"

namespace strobe::cuda {
namespace {

std::string decoder_of(DType codes) {
  if (is_float8(codes)) return fmt::format("Float8Codes<{}>", type_name(codes));
  if (!is_float4(codes)) return fmt::format("IntegerCodes<{}>", bit_width(codes));
  const auto bits = [](float level) {
    return fmt::format("{:#x}u", std::bit_cast<uint32_t>(level));
  };
  return fmt::format("Float4Codes<{}, {}, {}>", kBlockThreads / kWarp, starts_high(codes) ? 1 : 0,
                     join(levels_of(codes), ", ", bits));
}

std::optional<Actions> bind_quantized(const plan::MatMulCall& call, const Context& context) {
  const Target& target = context.target;
  const int64_t columns = target(call.columns);
  const int64_t rows = target(call.rows);
  const int64_t warp_rows = rows == 1 ? 1 : 4;
  // Several columns share each load of x, if there are enough to keep the GPU full.
  const bool is_wide = columns >= int64_t{kWarp} * target.card.multiprocessors;
  const int64_t warp_columns = (is_wide ? 4 : 2) / (rows == 1 ? 1 : 2);
  const int64_t warps = ceil_div(rows, warp_rows) * ceil_div(columns, warp_columns);
  SourceWriter out(target);
  const std::string arguments = quantized_arguments(call, target, out);
  out.line("multiply_quantized<{}, {}, {}, {}, {}>({}, {});",
           bit_width(call.quantized_weights().codes), call.quantized_weights().block, warp_rows,
           warp_columns, decoder_of(call.quantized_weights().codes), arguments,
           out.number("depth", target(call.depth)));
  return Actions{out.finish({.name = "strobe_quantized",
                             .source = std::string(kCommonSource) + kQuantizedSource,
                             .blocks = ceil_div(warps * kWarp, kBlockThreads),
                             .threads = kBlockThreads})};
}

}  // namespace

std::string quantized_arguments(const plan::MatMulCall& call, const Target& target,
                                SourceWriter& out) {
  const auto read = [&](const std::optional<plan::Access>& access) {
    return access ? out.buffer(access->buffer, false)
                  : fmt::format("(const {}*)nullptr",
                                type_name(target.buffers[call.out.start.buffer].type));
  };
  const std::optional<plan::Access> bias = linear_head(call.epilogue).bias;
  // A braced list is evaluated from left to right.
  return join(std::initializer_list<std::string>{
      read(call.a.start), read(call.b.start), read(call.quantized_weights().scale),
      read(call.quantized_weights().zero),
      bias ? fmt::format("{0} + {1}", read(bias), target(bias->address.offset)) : read(bias),
      out.buffer(call.out.start.buffer, true), out.number("rows", target(call.rows)),
      out.number("columns", target(call.columns))});
}

extern constexpr Candidate<plan::MatMulCall> kGenericQuantized{
    {"generic_quantized", runtime::kAlways<kGenericCost>, bind_quantized}, Maker::Generic};

}  // namespace strobe::cuda
