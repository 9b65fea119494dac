#pragma once

#include "onnx/graph/inlining.h"
#include "onnx/partition/partition.h"

// What ORT can save of a main graph as EPContext nodes. The rest stays ONNX, and is claimed when
// the compiled model is loaded.
namespace strobe::ort {

// Before partitioning. Gives `provider` as the owner to the nodes that must stay, and takes the Ifs
// that must from `fused_ifs`.
void leave_what_bodies_need(onnx::Model& model, std::map<int, onnx::Branches>& fused_ifs,
                            const char* provider);

// Removes the groups that no EPContext node can stand for.
void drop_unsavable(const onnx::Model& model, std::vector<std::vector<int>>& groups);

// What a partition's node must list besides its own inputs. ORT 1.26 wants at least one. And ORT
// saves an initializer that only bodies use only if some node has it, so the first does.
std::vector<std::string> further_inputs(const onnx::Model& model, const onnx::Model& partition,
                                        bool is_first);

}  // namespace strobe::ort
