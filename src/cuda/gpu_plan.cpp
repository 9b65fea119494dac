#include "cuda/gpu_plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/overloaded.h"
#include "cuda/codegen/fallback_kernels.h"
#include "cuda/libraries/problems.h"
#include "cuda/passes/chains.h"
#include "plan/placement/layout.h"

namespace strobe::cuda {
namespace {

bool is_fusable_clamp(const plan::Epilogue& epilogue) {
  return epilogue.high == ir::Epilogue{}.high &&
         (epilogue.low == 0 || epilogue.low == ir::Epilogue{}.low);
}

bool is_empty(const plan::Epilogue& epilogue) {
  return !epilogue.scale && !epilogue.bias && !epilogue.addend &&
         !ir::Epilogue{.low = epilogue.low, .high = epilogue.high}.clamps();
}

// Tries the library with as much of the epilogue as it can take, then with none. What it leaves is
// a kernel over the result.
template <typename Call, typename Find>
void append_library_actions(std::vector<Action>& actions, const Call& call, const Target& target,
                            const Find& find) {
  const plan::Epilogue nothing;
  std::vector<std::pair<plan::Epilogue, plan::Epilogue>> divisions;
  if (!call.epilogue.scale && is_fusable_clamp(call.epilogue)) {
    divisions.emplace_back(call.epilogue, nothing);
  }
  if (divisions.empty() || !is_empty(call.epilogue)) divisions.emplace_back(nothing, call.epilogue);
  for (const auto& [fused, left] : divisions) {
    if (std::optional<LibraryCall> found = find(fused)) {
      actions.emplace_back(std::move(*found));
      if (!is_empty(left)) actions.emplace_back(epilogue_kernel(call, target));
      return;
    }
  }
  actions.emplace_back(generic_kernel(call, target));
}

bool is_static(const plan::Access& access, const plan::Plan& plan) {
  return plan.buffers[access.buffer].weight && access.address.is_static();
}

// Only static sizes are compared: the plan's tape is sealed.
bool lies_channels_last(const plan::ConvCall& call) {
  if (!std::ranges::all_of(call.filter_shape, &ir::Size::is_static)) return false;
  const int rank = static_cast<int>(call.filter_shape.size());
  return plan::is_dense(call.filters.address, call.filter_shape, plan::channels_last(rank));
}

// Wider heads would spill registers.
constexpr int64_t kLargestHead = 128;

// One row leaves tensor cores idle, and gives the keys of each head to just one block.
bool suits_tensor_cores(const plan::AttentionForm& form, bool use_tf32) {
  const auto is_head_size = [](ir::Size size) {
    return size.is_static() && size.sample() <= kLargestHead;
  };
  return (form.type != DType::F32 || use_tf32) && !form.rows.is(1) && is_head_size(form.depth) &&
         is_head_size(form.value_depth);
}

}  // namespace

plan::DeviceTraits gpu_traits(int architecture, bool use_tf32) {
  return {.library_types = {DType::F16, DType::BF16, DType::F32, DType::F64},
          .merges_siblings = true,
          .sorts_scatters = true,
          // Beyond this the matmul is bound by arithmetic, which tensor cores do far faster.
          .most_quantized_rows =
              [=](const ir::QuantizedMatMul& matmul, DType type) {
                return has_tensor_core_kernel(matmul, type, architecture) ? 32 : 16;
              },
          .has_vendor_libraries = true,
          .chains_small_steps = true,
          .fuses_attention =
              [=](const plan::AttentionForm& form) {
                return architecture >= 80 && suits_tensor_cores(form, use_tf32);
              }};
}

GpuPlan::GpuPlan(const plan::Plan& plan) : plan_(plan), sizes_(plan), buffers_(plan.buffers) {
  const auto add_buffer = [&](DType type) {
    buffers_.push_back({plan::Buffer::Kind::Temporary, type});
    return static_cast<int>(buffers_.size()) - 1;
  };
  for (const plan::Step& step : plan.steps) {
    for (const plan::Step& leaf : leaves_of(step)) {
      const auto* call = std::get_if<plan::ConvCall>(&leaf.work);
      if (call == nullptr || (!call->epilogue.scale && lies_channels_last(*call))) continue;
      const bool is_constant = is_static(call->filters, plan) &&
                               std::ranges::all_of(call->filter_shape, &ir::Size::is_static) &&
                               (!call->epilogue.scale || is_static(*call->epilogue.scale, plan));
      filters_[call] = {add_buffer(buffers_[call->filters.buffer].type), is_constant};
    }
  }
  zeros_ = add_buffer(DType::U8);
}

int64_t GpuPlan::zero_bytes(ir::TapeValues values) const {
  int64_t bytes = 0;
  for (const plan::Step& step : plan_.steps) {
    const auto* call = std::get_if<plan::ConvCall>(&step.work);
    if (call == nullptr || call->epilogue.bias) continue;
    bytes = std::max(bytes,
                     call->output_shape[1].in(values)*byte_size(buffers_[call->out.buffer].type));
  }
  return bytes;
}

// Only the buffer and offset of the filters then mean anything; their layout is implied.
plan::ConvCall GpuPlan::with_prepared_filters(const plan::ConvCall& call) const {
  plan::ConvCall prepared = call;
  if (const auto found = filters_.find(&call); found != filters_.end()) {
    prepared.filters = {found->second.buffer};
    prepared.epilogue.scale.reset();
  }
  return prepared;
}

std::vector<int> GpuPlan::buffers_of(size_t step) const {
  plan::Step used = plan_.steps[step];
  auto* loop = std::get_if<plan::LoopCall>(&used.work);
  plan::Step* copy = loop != nullptr ? loop->body.data() : &used;
  for (const plan::Step& leaf : leaves_of(plan_.steps[step])) {
    const auto found = filters_.find(std::get_if<plan::ConvCall>(&leaf.work));
    if (found != filters_.end() && found->second.is_constant) {
      copy->work = with_prepared_filters(*found->first);
    }
    ++copy;
  }
  return plan::buffers_of(used);
}

std::vector<int> GpuPlan::moving_buffers(size_t first, size_t end) const {
  std::vector<bool> is_used(buffers_.size());
  for (size_t step = first; step < end; ++step) {
    for (const int id : plan::buffers_of(plan_.steps[step])) is_used[id] = true;
  }
  std::vector<int> used;
  for (int id = 0; id < std::ssize(buffers_); ++id) {
    const plan::Buffer::Kind kind = buffers_[id].kind;
    const bool may_move = kind != plan::Buffer::Kind::Weight && kind != plan::Buffer::Kind::Cursor;
    if (id >= std::ssize(plan_.buffers) || (is_used[id] && may_move)) used.push_back(id);
  }
  return used;
}

const plan::LoopCall* GpuPlan::host_loop(size_t step, ir::TapeValues values) const {
  const auto* loop = std::get_if<plan::LoopCall>(&plan_.steps[step].work);
  return loop != nullptr && !fits_one_block(plan_.steps[step], values) ? loop : nullptr;
}

std::vector<Action> GpuPlan::actions(size_t step, ir::TapeValues values, Card card,
                                     const Libraries& libraries) const {
  std::vector<Action> made;
  const auto* loop = std::get_if<plan::LoopCall>(&plan_.steps[step].work);
  if (loop == nullptr || host_loop(step, values) != nullptr) {
    for (const plan::Step& leaf : leaves_of(plan_.steps[step])) {
      append_actions(made, leaf, {buffers_, values, card}, libraries);
    }
    return made;
  }
  const Card one_block{card.architecture, 1};
  const auto none = [](const auto&) { return std::nullopt; };
  for (const plan::Step& leaf : loop->body) {
    append_actions(made, leaf, {buffers_, values, one_block, Target::Role::Part},
                   {none, none, none});
  }
  std::vector<KernelLaunch> parts;
  parts.reserve(made.size());
  for (Action& action : made) parts.push_back(std::get<KernelLaunch>(std::move(action)));
  return {generate(*loop, parts, sizes_.is_static(step),
                   {buffers_, values, one_block, Target::Role::Chain})};
}

void GpuPlan::append_actions(std::vector<Action>& actions, const plan::Step& leaf,
                             const Target& target, const Libraries& libraries) const {
  const Overloaded append{
      [&](const plan::MatMulCall& call) {
        append_library_actions(actions, call, target, [&](const plan::Epilogue& fused) {
          const std::optional<Gemm> gemm = gemm_of(call, fused, target);
          return gemm ? libraries.gemm(*gemm) : std::nullopt;
        });
      },
      [&](const plan::ConvCall& given) {
        const auto found = filters_.find(&given);
        if (found != filters_.end() && !found->second.is_constant) {
          actions.emplace_back(filter_kernel(given, found->second.buffer, target));
        }
        const plan::ConvCall call = with_prepared_filters(given);
        append_library_actions(actions, call, target, [&](const plan::Epilogue& fused) {
          const auto convolution = convolution_of(call, fused, zeros_, target);
          return convolution ? libraries.convolution(*convolution) : std::nullopt;
        });
      },
      [&](const plan::AttentionCall& call) {
        const std::optional<Attention> attention = attention_of(call, target);
        if (auto found = attention ? libraries.attention(*attention) : std::nullopt) {
          actions.emplace_back(std::move(*found));
        } else {
          actions.emplace_back(generate(call, target));
        }
      },
      [](const plan::LoopCall&) { fail("internal error: loops are nested"); },
      [&](const auto& work) { actions.emplace_back(generate(work, target)); },
  };
  std::visit(append, leaf.work);
}

}  // namespace strobe::cuda
