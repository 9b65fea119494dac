// com.microsoft.GroupQueryAttention.

#include <cmath>

#include "ir/limits.h"
#include "ir/quantization.h"
#include "ir/routines.h"
#include "onnx/ops/attention/attention.h"

namespace strobe::onnx {
namespace {

enum GroupQueryInput : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,  // seqlens_k
  kTotalLength,
  kCos,
  kSin,
  kPositions,
  kBias,
  kSinks,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kGroupQueryInputs,
};

// Each is [batch, heads, length, head size].
struct QueryKeyValue {
  Tensor q, k, v;
};

QueryKeyValue query_key_value(Call& x) {
  const int64_t heads = x.node().integer("num_heads");
  const int64_t shared = x.node().integer("kv_num_heads");
  require(x.has(kKey) == x.has(kValue) && x.has(kPastKey) == x.has(kPastValue),
          "keys and values must be given together");
  if (!x.has(kKey)) {
    const Tensor all = split_heads(x[kQuery], heads + 2 * shared);
    return {slice(all, 1, 0, heads), slice(all, 1, heads, shared),
            slice(all, 1, heads + shared, shared)};
  }
  const Tensor q = split_heads(x[kQuery], heads);
  const Shape shape{q.extent(0), q.extent(2), q.extent(3) * shared};
  require_shape(x[kKey], shape, "key");
  require_shape(x[kValue], shape, "value");
  return {q, split_heads(x[kKey], shared), split_heads(x[kValue], shared)};
}

// Queries and keys go through one kernel. `starts` is a vector over the batch.
void rotate_heads(Call& x, QueryKeyValue& heads, Tensor starts, bool is_first) {
  const Size length = heads.q.extent(2);
  const Tensor steps = indices_along(x.builder(), length, 1, 2);
  Tensor positions = along_axis(cast(starts, DType::I64), 0, 2) + steps;
  if (x.has(kPositions) && is_first) {
    require_rank(x[kPositions], 2, "position_ids");
    require(!x[kPositions].is_empty(), "position_ids is empty");
    positions = slice(slice(x[kPositions], 0, 0, 1), 1, 0, 1) + steps;
  } else if (x.has(kPositions)) {
    require_shape(x[kPositions], positions.shape(), "position_ids");
    positions = x[kPositions];
  }
  const Tensor joined = ir::concat({heads.q, heads.k}, 1);
  const Tensor both =
      rotate(joined, x[kCos], x[kSin], x.node().flag("rotary_interleaved"), positions);
  heads.k = slice(both, 1, heads.q.extent(1), heads.k.extent(1));
  heads.q = slice(both, 1, 0, heads.q.extent(1));
}

// ORT's CPU kernel takes any value but 1 as false, and its default is -1.
bool smooths(const Call& x) { return x.has(kSinks) || x.node().integer("smooth_softmax") == 1; }

Tensor sinks_of(Call& x, Size heads) {
  if (!x.has(kSinks)) return x.builder().number(DType::F32, 0, {heads});
  require_shape(x[kSinks], {heads}, "head_sink");
  return widen(x[kSinks]);
}

void normalise_heads(Call& x, QueryKeyValue& heads) {
  const auto normalised = [&](Tensor each, int weight, const char* name, const char* epsilon) {
    require_shape(x[weight], {each.extent(3)}, name);
    const float least = x.node().real(epsilon, x.node().real("qk_norm_epsilon", 1e-6F));
    const Tensor wide = widen(each);
    return narrow(wide * (1 / sqrt(mean(wide * wide, {3}) + least)) * widen(x[weight]),
                  each.type());
  };
  heads.q = normalised(heads.q, kQueryNorm, "q_norm_weight", "q_norm_epsilon");
  heads.k = normalised(heads.k, kKeyNorm, "k_norm_weight", "k_norm_epsilon");
}

// A quantised cache's scale, as what broadcasts to [batch, heads, length, head size]. Each of the
// cache's heads serves a run of those.
Tensor cache_scale(Call& x, int input, Size heads, Size size) {
  const Tensor scale = x[input];
  const int64_t shared = x.node().integer("kv_num_heads");
  const bool by_channel =
      x.node().text(input == kKeyScale ? "k_quant_type" : "v_quant_type", "") == "PER_CHANNEL";
  const Size count = by_channel ? size * shared : 1;
  require(element_count(scale.shape()) == count, "{} has the shape {} and must have {} elements",
          input == kKeyScale ? "k_scale" : "v_scale", describe(scale.shape()), count.sample());
  if (!by_channel) return reshape(scale, {});
  const Tensor repeated =
      broadcast(reshape(scale, {shared, 1, size}), {shared, floor_div(heads, shared), size});
  return reshape(repeated, {heads, 1, size});
}

// The inverse of ir::numbers_in_cache.
Tensor as_codes(Tensor numbers, DType type) {
  if (type != DType::U8) return saturate(numbers, numbers.builder().number(type, 0));
  const auto field = [&](int first) {
    const Tensor some = slice(numbers, 3, first, floor_div(numbers.extent(3), 2), 2);
    return clamp(round_even(some), -8, 7) + 8;
  };
  return cast(field(0) + field(1) * 16, DType::U8);
}

// One of the two caches, after this Run's rows. `seen` is what the attention reads.
struct Cache {
  Tensor present, seen;
};

// What several new rows make of a cache that slides. They are first staged after all that it holds,
// since the earliest of them still see rows that the latest displace. The others are vectors over
// the batch: how many rows it holds, and how many of the staged rows it drops.
Cache slid_cache(Tensor past, Tensor rows, Tensor held, Tensor dropped) {
  ir::Builder& builder = past.builder();
  const Shape& shape = past.shape();
  Shape longer = shape;
  longer[2] = shape[2] + rows.extent(2);
  const Tensor staged =
      builder.add(ir::Append{}, {past, rows, cast(held, DType::I32)}, past.type(), longer);
  const Tensor places = along_axis(dropped, 0, 4) + indices_along(builder, shape[2], 2, 4);
  IndexMap map = identity_map(shape);
  map[2] = {};
  const Tensor kept =
      gather(staged, map, shape, {2}, {minimum(places, builder.iota({longer[2] - 1}))});
  // As an Append, so that it may take the past's buffer.
  const Tensor none = builder.number(DType::I32, 0, {shape[0]});
  return {builder.add(ir::Append{}, {past, kept, none}, past.type(), shape), staged};
}

// Where a Run's tokens lie in their sequences. The tensors are vectors over the batch.
struct Positions {
  Tensor starts, lasts;
  bool is_first, decodes;
};

// The caches of keys and of values.
class Caches {
 public:
  Caches(Call& x, Tensor keys, Size total, const Positions& at)
      : x_(x),
        at_(at),
        total_(total),
        type_(x.has(kPastKey) ? x[kPastKey].type() : keys.type()),
        window_(std::min(x.node().integer("local_window_size", -1), ir::kMaxElements)),
        slides_(x.node().flag("sliding_window_cache")),
        shape_(checked_shape(keys)),
        held_(slides_ && !at.decodes ? tokens_in_cache(at.starts, shape_[2], window_) : at.starts),
        places_(cast(held_, DType::I32)) {}

  int64_t window() const { return window_; }
  // Of the first new row, among those that the attention reads.
  Tensor places() const { return places_; }

  // Sets one of the two outputs, and returns what the attention reads: for one token, any codes.
  Tensor add(int index, Tensor rows) const {
    const DType real = rows.type();
    std::optional<Tensor> step;
    if (type_ != real) step = cache_scale(x_, kKeyScale + index, shape_[1], rows.extent(3));
    if (step) rows = as_codes(widen(rows) * (1 / *step), type_);
    const Tensor past = x_.has(kPastKey) ? x_[kPastKey + index] : slice(rows, 2, 0, 0);
    const auto [present, cached] = updated(past, rows);
    x_.set(1 + index, present);
    const Tensor seen = at_.is_first ? rows : cached;
    return step && !at_.decodes ? narrow(numbers_in_cache(seen) * *step, real) : seen;
  }

 private:
  Shape checked_shape(Tensor keys) const {
    const int64_t size = keys.extent(3).pin();
    require(type_ != DType::U8 || size % 2 == 0,
            "a cache of 4 bits needs an even head size, not {}", size);
    Shape shape{keys.extent(0), keys.extent(1), 0, type_ == DType::U8 ? size / 2 : size};
    if (x_.has(kPastKey)) {
      require_rank(x_[kPastKey], 4, "past_key");
      shape[2] = x_[kPastKey].extent(2);
      require_shape(x_[kPastKey], shape, "past_key");
      require_shape(x_[kPastValue], shape, "past_value");
    }
    require(!slides_ || shape[2] >= window_,
            "a sliding cache of {} tokens must hold local_window_size, which is {}",
            shape[2].sample(), window_);
    if (!slides_) shape[2] = larger(shape[2], total_);
    return ir::specialise(shape);
  }

  Cache updated(Tensor past, Tensor rows) const {
    if (slides_ && !at_.decodes) {
      const Tensor ends = at_.lasts + 1;
      const Tensor staged = held_ + (ends - at_.starts);
      return slid_cache(past, rows, held_, staged - tokens_in_cache(ends, shape_[2], window_));
    }
    const Tensor present =
        x_.builder().add(ir::Append{slides_ ? window_ : 0}, {past, rows, places_}, type_, shape_);
    return {present, at_.decodes ? present : slice(present, 2, 0, total_)};
  }

  Call& x_;
  Positions at_;
  Size total_;
  DType type_;
  int64_t window_;
  bool slides_;
  Shape shape_;
  Tensor held_, places_;
};

Tensor group_query_attention(Call& x) {
  ir::Builder& builder = x.builder();
  const Node& node = x.node();
  QueryKeyValue heads = query_key_value(x);
  const DType type = heads.q.type();
  const Size batch = heads.q.extent(0);
  const Size length = heads.q.extent(2);
  const int64_t size = heads.q.extent(3).pin();
  const Size total = x.size(kTotalLength);
  require(length > 0 && total >= length && size > 0,
          "query has the shape {}, but total_sequence_length is {}", describe(x[kQuery].shape()),
          total.sample());
  require(element_count(x[kLastPositions].shape()) == batch,
          "seqlens_k has the shape {} and must have an element for each of {} sequences",
          describe(x[kLastPositions].shape()), batch.sample());

  // Prompts that start a batch are padded on the right, and all begin at 0.
  const bool is_one_token = length.is(1);
  const bool is_first = !is_one_token && length == total;
  // The length of one token's past is read on the device, so nothing changes while a cache fills.
  const bool decodes = is_one_token && !x.has(kBias);
  Tensor starts = reshape(x[kLastPositions], {batch});
  Tensor lasts = starts;
  if (!decodes) {
    lasts = check_range(starts, is_first ? 0 : length - 1, total - 1, "seqlens_k");
    starts = is_first ? builder.number(DType::I64, 0, {batch}) : lasts - builder.iota({length - 1});
  }
  if (x.has(kQueryNorm) || x.has(kKeyNorm)) normalise_heads(x, heads);
  if (node.flag("do_rotary")) rotate_heads(x, heads, starts, is_first);
  float scale = node.real("scale", 0);
  if (scale == 0) scale = 1 / std::sqrt(static_cast<float>(size));

  const Caches caches(x, heads.k, total, {starts, lasts, is_first, decodes});
  const Tensor keys = caches.add(0, heads.k);
  const Tensor values = caches.add(1, heads.v);

  // One token reads the codes themselves, and has the scales in its query and its result.
  const bool reads_codes = keys.type() != type;
  const auto scale_of = [&](int input) { return cache_scale(x, input, heads.q.extent(1), size); };
  ir::Attending all = attending(heads.q, heads.k, heads.v, scale);
  if (reads_codes) all.q = widen(all.q) * scale_of(kKeyScale);
  all.k = move_axis(keys, 2, 3);
  all.v = values;
  all.how.softcap = std::max(node.real("softcap", 0), 0.0F);
  all.how.highest = 0;
  if (caches.window() > 0) all.how.lowest = 1 - caches.window();
  all.how.has_cache = !is_first;
  all.how.slides = node.flag("sliding_window_cache") && decodes;
  if (!is_first) all.starts = along_axis(caches.places(), 0, 4);
  if (x.has(kBias)) {
    require_rank(x[kBias], 4, "attention_bias");
    all.bias = widen(x[kBias]);
  }
  if (smooths(x)) all.sinks = sinks_of(x, heads.q.extent(1));
  const Tensor result =
      all.sinks && !decodes ? all.mix(all.weights(all.scores().masked)) : all.as_primitive();
  return merge_heads(reads_codes ? narrow(result * scale_of(kValueScale), type) : result);
}

std::string refuse_other_caches(const Model& model, const Node& node) {
  const auto type_of = [&](int input) { return model.values[node.input(input)].type; };
  const bool has_past = node.input(kPastKey) != kAbsent;
  if (node.flag("sliding_window_cache")) {
    if (node.integer("local_window_size", -1) < 1 || !has_past)
      return "sliding_window_cache lacks its window or its cache; give local_window_size and "
             "past_key";
    if (node.input(kBias) != kAbsent)
      return "a sliding cache with attention_bias is not supported; build the model with "
             "windowed_kv_cache=false";
  }
  const std::optional<DType> cache = type_of(has_past ? kPastKey : kQuery);
  const bool is_quantized = cache != type_of(kQuery);
  for (const char* name : {"k_quant_type", "v_quant_type"}) {
    const std::string kind = node.text(name, "NONE");
    if (is_quantized ? kind != "PER_TENSOR" && kind != "PER_CHANNEL" : kind != "NONE")
      return fmt::format(
          "{} does not fit past_key; use PER_TENSOR or PER_CHANNEL for codes, and else NONE", name);
  }
  const int64_t bits = node.integer("kv_cache_bit_width");
  const bool has_bytes = (cache == DType::I8 || cache == DType::F8E4M3) && (bits == 0 || bits == 8);
  if (is_quantized ? has_bytes || (cache == DType::U8 && bits == 4) : bits == 0) return "";
  return "the cache's type and kv_cache_bit_width do not fit; use 8 with int8 or float8e4m3fn, and "
         "4 with uint8";
}

std::string refuse_other_forms(const Model& model, const Node& node) {
  const int64_t shared = node.integer("kv_num_heads");
  if (shared < 1 || node.integer("num_heads") < 1 || node.integer("num_heads") % shared != 0) {
    return "num_heads is not a positive multiple of kv_num_heads; correct them";
  }
  if (node.integer("qk_output") != 0)
    return "qk_output is not supported; use ai.onnx's Attention to get scores";
  if (!node.flag("causal", true)) return "causal=0 is not supported; use ai.onnx's Attention";
  if (node.integer("local_window_size", -1) == 0)
    return "local_window_size is 0; use -1 for no window";
  return refuse_other_caches(model, node);
}

}  // namespace

Operators group_query_attention_operators() {
  return {
      {.name = "com.microsoft.GroupQueryAttention",
       .lower = group_query_attention,
       .attributes = {"causal", "do_rotary", "k_norm_epsilon", "k_quant_type", "kv_cache_bit_width",
                      "kv_num_heads", "local_window_size", "num_heads", "q_norm_epsilon",
                      "qk_norm_epsilon", "qk_output", "rotary_interleaved", "scale",
                      "sliding_window_cache", "smooth_softmax", "softcap", "v_quant_type"},
       .reads = {kTotalLength},
       .refuse = refuse_other_forms,
       .declines = "a sliding cache with attention_bias; causal=0; qk_output",
       .inputs = kGroupQueryInputs,
       .outputs = 3},
  };
}

}  // namespace strobe::onnx
