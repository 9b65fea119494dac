#include "cpu/elementwise/pipelines.h"

#include <algorithm>
#include <cstring>

#include "cpu/elementwise/casts.h"
#include "cpu/elementwise/number_links.h"

namespace strobe::cpu {
namespace {

using ir::ScalarOp;

// The same function with the accumulator as its second operand.
Link::Op reversed(Link::Op op) {
  switch (op) {
    using enum Link::Op;
    case Sub: return SubFrom;
    case Div: return DivInto;
    case Less: return Greater;
    case AtMost: return AtLeast;
    default: return op;
  }
}

// A link whose patches are still operations.
struct Draft {
  Link::Op op;
  int patch = ir::kAbsent, otherwise = ir::kAbsent;
  DType type = DType::F32;
  std::optional<Link> whole;  // If it has no patch but a number.
};

// A condition is a float if a pipeline made it, and otherwise a byte.
DType stored_type(const Operation& operation) {
  if (operation.type != DType::Bool) return operation.type;
  return operation.is_piped ? DType::F32 : DType::U8;
}

Draft load_of(int patch, DType type) {
  return {is_narrow(type) ? Link::Op::Widen : Link::Op::Load, patch, ir::kAbsent, type};
}

Draft store_of(int patch, DType type) {
  return {is_narrow(type) ? Link::Op::Narrow : Link::Op::Store, patch, ir::kAbsent, type};
}

// Gathers operations, and turns them into links.
class OpenPipeline {
 public:
  explicit OpenPipeline(const std::vector<Operation>& operations)
      : operations_(operations), uses_(operations.size()) {
    for (const Operation& operation : operations) {
      for (const int operand : operation.operands) ++uses_[operand];
    }
  }

  void add(int index) { members_.push_back(index); }
  bool has(int index) const { return std::ranges::count(members_, index) != 0; }
  bool is_empty() const { return members_.empty(); }

  Pipeline close() {
    std::vector<int> unread = uses_;
    std::vector<std::vector<Draft>> drafts;
    int held = ir::kAbsent;
    for (const int index : members_) {
      draft(index, held, drafts.emplace_back(), unread);
      held = operations_[index].is_piped ? index : operations_[index].operands[0];
    }
    Pipeline pipeline;
    for (size_t at = 0; at < members_.size(); ++at) {
      const int index = members_[at];
      for (const Draft& link : drafts[at]) {
        for (const int patch : {link.patch, link.otherwise}) {
          if (patch != ir::kAbsent && !has(patch) &&
              std::ranges::count(pipeline.inputs, patch) == 0)
            pipeline.inputs.push_back(patch);
        }
      }
      if (!operations_[index].is_piped) {
        pipeline.stores.push_back(index);
      } else if (unread[index] > 0) {
        pipeline.kept.push_back(index);
        drafts[at].push_back(store_of(index, stored_type(operations_[index])));
      }
    }
    std::vector<int> patches = pipeline.inputs;
    patches.insert(patches.end(), pipeline.kept.begin(), pipeline.kept.end());
    patches.insert(patches.end(), pipeline.stores.begin(), pipeline.stores.end());
    const auto patch_of = [&](int index) {
      return static_cast<uint16_t>(
          index == ir::kAbsent ? 0 : std::ranges::find(patches, index) - patches.begin());
    };
    for (const std::vector<Draft>& some : drafts) {
      for (const Draft& link : some) {
        append_link(pipeline.links, link.whole.value_or(Link{link.op, patch_of(link.patch),
                                                             patch_of(link.otherwise), link.type}));
      }
    }
    pipeline.links.push_back({Link::Op::End});
    members_.clear();
    return pipeline;
  }

 private:
  // The links of one member, given the one whose result is in the accumulator. `unread` counts the
  // uses of each operation that must come from memory.
  void draft(int index, int held, std::vector<Draft>& drafts, std::vector<int>& unread) const {
    const Operation& operation = operations_[index];
    const std::vector<int>& operands = operation.operands;
    const bool swaps = operands.size() == 2 && operands[0] != held && operands[1] == held;
    const int first = operands[swaps ? 1 : 0];
    const bool squares = operation.op == ScalarOp::Mul && operands.front() == operands.back();
    const bool stores = operation.kind == Operation::Kind::Store;
    const DType type = stored_type(operations_[first]);
    // A narrowing cast happens only as its result is stored.
    if (first == held && (stores || !is_narrow(type))) {
      unread[held] -= squares ? 2 : 1;
    } else {
      drafts.push_back(load_of(first, type));
    }
    if (stores) return drafts.push_back(store_of(index, type));
    if (operation.op == ScalarOp::Cast) return;
    if (squares) return drafts.push_back({Link::Op::Square});
    const Link::Op op = link_for(operation.op).value_or(Link::Op::End);
    Draft link{swaps ? reversed(op) : op,
               operands.size() > 1 ? operands[swaps ? 0 : 1] : ir::kAbsent,
               operands.size() > 2 ? operands[2] : ir::kAbsent};
    if (link.patch != ir::kAbsent && operations_[link.patch].kind == Operation::Kind::Literal) {
      float number = 0;
      std::memcpy(&number, operations_[link.patch].block.data(), sizeof(number));
      link.whole = number_link(link.op, number);
      if (link.whole) link.patch = ir::kAbsent;
    }
    drafts.push_back(link);
  }

  const std::vector<Operation>& operations_;
  std::vector<int> uses_;
  std::vector<int> members_;
};

bool can_store_directly(const Operation& operation, const TiledKernel& tiled) {
  if (operation.kind != Operation::Kind::Store) return false;
  const auto [row, column] = operation.address.in_tile;
  const int64_t rows = tiled.steps[tiled.row_axis];
  const int64_t columns = tiled.steps[tiled.column_axis];
  if (operation.narrow) {
    return tiled.reduced == TiledKernel::Reduced::Rows ? column == 1 : row == 1 || rows == 1;
  }
  if (column != 1) return columns == 1 && rows == 1;
  return rows == 1 || !tiled.has_short_rows() ||
         (row == columns && columns == tiled.extents[tiled.column_axis]);
}

}  // namespace

std::optional<Link::Op> link_for(ScalarOp op) {
  switch (op) {
    case ScalarOp::Add: return Link::Op::Add;
    case ScalarOp::Mul: return Link::Op::Mul;
    case ScalarOp::Sub: return Link::Op::Sub;
    case ScalarOp::Div: return Link::Op::Div;
    case ScalarOp::Min: return Link::Op::Min;
    case ScalarOp::Max: return Link::Op::Max;
    case ScalarOp::Equal: return Link::Op::Equal;
    case ScalarOp::Less: return Link::Op::Less;
    case ScalarOp::LessEqual: return Link::Op::AtMost;
    case ScalarOp::Select: return Link::Op::Select;
    case ScalarOp::Neg: return Link::Op::Neg;
    case ScalarOp::Abs: return Link::Op::Abs;
    case ScalarOp::Floor: return Link::Op::Floor;
    case ScalarOp::Round: return Link::Op::Round;
    case ScalarOp::Sqrt: return Link::Op::Sqrt;
    case ScalarOp::Exp: return Link::Op::Exp;
    case ScalarOp::Erf: return Link::Op::Erf;
    case ScalarOp::Tanh: return Link::Op::Tanh;
    default: return std::nullopt;
  }
}

void mark_piped(std::vector<Operation>& operations) {
  const auto is_map_of_floats = [&](const Operation& each) {
    return each.kind == Operation::Kind::Map && link_for(each.op) &&
           operations[each.operands.back()].type == DType::F32;
  };
  // A comparison is piped only if all that it does is select among floats.
  std::vector<bool> needs_bytes(operations.size());
  for (const Operation& operation : operations) {
    if (is_map_of_floats(operation)) continue;
    for (const int operand : operation.operands) needs_bytes[operand] = true;
  }
  for (size_t index = 0; index < operations.size(); ++index) {
    Operation& operation = operations[index];
    operation.is_piped =
        is_map_of_floats(operation) && !(is_comparison(operation.op) && needs_bytes[index]);
    if (operation.is_piped) operation.element_bytes = sizeof(float);
    if (operation.kind == Operation::Kind::Map && operation.op == ScalarOp::Cast)
      operation.is_piped = is_piped_cast(operations[operation.operands[0]].type, operation.type);
  }
}

void form_pipelines(TiledKernel& tiled) {
  OpenPipeline open(tiled.operations);
  const auto close = [&] {
    tiled.pipelines.push_back(open.close());
    return ~static_cast<int>(tiled.pipelines.size() - 1);
  };
  // What does not depend on the open pipeline goes before it.
  const auto form = [&](std::vector<int>& order) {
    std::vector<int> formed;
    for (const int index : order) {
      const Operation& operation = tiled.operations[index];
      const bool follows =
          std::ranges::any_of(operation.operands, [&](int i) { return open.has(i); });
      if (operation.is_piped || (follows && can_store_directly(operation, tiled))) {
        open.add(index);
        continue;
      }
      if (follows) formed.push_back(close());
      formed.push_back(index);
    }
    if (!open.is_empty()) formed.push_back(close());
    order = std::move(formed);
  };
  for (plan::Traversal& traversal : tiled.traversals) {
    form(traversal.before);
    form(traversal.during);
  }
}

Pipeline as_one_pipeline(const std::vector<Operation>& operations) {
  OpenPipeline open(operations);
  for (int index = 0; index < std::ssize(operations); ++index) {
    if (operations[index].is_piped || operations[index].kind == Operation::Kind::Store)
      open.add(index);
  }
  return open.close();
}

}  // namespace strobe::cpu
