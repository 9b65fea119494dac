#include "cuda/libraries/gemm.h"

#include <algorithm>
#include <array>

#include "cuda/api/cublaslt.h"

namespace strobe::cuda {
namespace {

constexpr const char* kDescribe = "describe a matmul";
constexpr int kCandidates = 4;

cudaDataType_t cuda_type(DType type) {
  if (type == DType::F16) return CUDA_R_16F;
  if (type == DType::BF16) return CUDA_R_16BF;
  return type == DType::F32 ? CUDA_R_32F : CUDA_R_64F;
}

// The size of `value` must be exactly the attribute's.
template <typename Setter, typename Handle, typename Name, typename T>
void set(Setter setter, const Handle& handle, Name name, const T& value) {
  check(setter(handle.get(), name, static_cast<const void*>(&value), sizeof(T)), kDescribe);
}

Owned<cublasLtMatrixLayout_t> layout_of(const Gemm& gemm, const Gemm::Operand& operand,
                                        int64_t rows, int64_t columns) {
  const CublasLt& api = cublaslt();
  cublasLtMatrixLayout_t raw = nullptr;
  check(api.MatrixLayoutCreate(&raw, cuda_type(gemm.type), rows, columns, operand.leading),
        kDescribe);
  Owned<cublasLtMatrixLayout_t> layout(raw, api.MatrixLayoutDestroy);
  if (gemm.batch > 1) {
    set(api.MatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(gemm.batch));
    set(api.MatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        operand.batch_stride);
  }
  return layout;
}

Owned<cublasLtMatmulDesc_t> operation_of(const Gemm& gemm, bool use_tf32) {
  const CublasLt& api = cublaslt();
  cublasComputeType_t compute =
      gemm.accumulator == DType::F64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
  if (gemm.type == DType::F32 && use_tf32) compute = CUBLAS_COMPUTE_32F_FAST_TF32;
  cublasLtMatmulDesc_t raw = nullptr;
  check(api.MatmulDescCreate(&raw, compute, cuda_type(gemm.accumulator)), kDescribe);
  Owned<cublasLtMatmulDesc_t> operation(raw, api.MatmulDescDestroy);
  const int32_t transpose = gemm.transposes_a ? CUBLAS_OP_T : CUBLAS_OP_N;
  set(api.MatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA, transpose);
  uint32_t epilogue = gemm.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
  if (gemm.bias) {
    epilogue = gemm.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
    // The heuristic reads the bias's alignment from this pointer, and does not follow it.
    set(api.MatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        from_device(kBufferAlignment));
  }
  set(api.MatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
  return operation;
}

Owned<cublasLtMatmulPreference_t> preference_of(const Gemm& gemm, const Gpu& gpu) {
  const CublasLt& api = cublaslt();
  cublasLtMatmulPreference_t raw = nullptr;
  check(api.MatmulPreferenceCreate(&raw), kDescribe);
  Owned<cublasLtMatmulPreference_t> preference(raw, api.MatmulPreferenceDestroy);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    set(api.MatmulPreferenceSetAttribute, preference, name, value);
  };
  // The sizes that the cuBLAS manual advises.
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
         uint64_t{gpu.architecture >= 90 ? 32U : 4U} << 20);
  // The other schemes sum the parts of a split depth in the output's type, or in any order.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  // Unless told, the heuristic assumes 256 bytes.
  const auto alignment = [&](const Place& start, const Gemm::Operand& operand) {
    int64_t elements = operand.leading | operand.batch_stride;
    for (const int64_t offset : operand.repeats) elements |= offset;
    return static_cast<uint32_t>(alignment_of({start.bytes, elements * byte_size(gemm.type)}));
  };
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(gemm.a.start, gemm.a));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(gemm.b.start, gemm.b));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
         alignment(gemm.c ? gemm.c : gemm.d.start, gemm.d));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(gemm.d.start, gemm.d));
  return preference;
}

struct BoundGemm {
  void operator()(const Launch& launch) {
    const CublasLt& api = cublaslt();
    if (gemm.bias) {
      set(api.MatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
          gemm.bias.in(launch));
    }
    static constexpr std::array<float, 2> kFloats{0, 1};
    static constexpr std::array<double, 2> kDoubles{0, 1};
    const auto scalar = [&](bool one) -> const void* {
      return gemm.accumulator == DType::F64 ? static_cast<const void*>(&kDoubles[one ? 1 : 0])
                                            : &kFloats[one ? 1 : 0];
    };
    for (size_t repeat = 0; repeat < gemm.d.repeats.size(); ++repeat) {
      const auto at = [&](const Place& start, const Gemm::Operand& operand) {
        return start.in(launch) + operand.repeats[repeat] * byte_size(gemm.type);
      };
      const auto multiply = [&] {
        return api.Matmul(
            handle.get(), operation.get(), scalar(true), at(gemm.a.start, gemm.a), a.get(),
            at(gemm.b.start, gemm.b), b.get(), scalar(static_cast<bool>(gemm.c)),
            at(gemm.c ? gemm.c : gemm.d.start, gemm.d), d.get(), at(gemm.d.start, gemm.d), d.get(),
            &choices[0].algo, launch.workspace, choices[0].workspaceSize, launch.stream);
      };
      // What the heuristic has accepted may still be refused.
      cublasStatus_t status = multiply();
      for (; status == CUBLAS_STATUS_NOT_SUPPORTED && choices.size() > 1; status = multiply()) {
        choices.erase(choices.begin());
      }
      check(status, "multiply matrices");
    }
  }

  Gemm gemm;
  std::shared_ptr<cublasLtContext> handle;
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> a, b, d;
  std::vector<cublasLtMatmulHeuristicResult_t> choices;  // Best first.
};

}  // namespace

std::shared_ptr<cublasLtContext> GemmLibrary::handle() {
  const std::scoped_lock lock(mutex_);
  if (!handle_) {
    cublasLtHandle_t raw = nullptr;
    check(cublaslt().Create(&raw), "start");
    handle_ = own(gpu_, raw, cublaslt().Destroy);
  }
  return handle_;
}

std::optional<LibraryCall> GemmLibrary::find(const Gemm& gemm) {
  BoundGemm bound{gemm,
                  handle(),
                  operation_of(gemm, use_tf32_),
                  gemm.transposes_a ? layout_of(gemm, gemm.a, gemm.k, gemm.m)
                                    : layout_of(gemm, gemm.a, gemm.m, gemm.k),
                  layout_of(gemm, gemm.b, gemm.k, gemm.n),
                  layout_of(gemm, gemm.d, gemm.m, gemm.n)};
  std::array<cublasLtMatmulHeuristicResult_t, kCandidates> candidates{};
  int count = 0;
  const cublasStatus_t status = cublaslt().MatmulAlgoGetHeuristic(
      bound.handle.get(), bound.operation.get(), bound.a.get(), bound.b.get(), bound.d.get(),
      bound.d.get(), preference_of(gemm, gpu_).get(), kCandidates, candidates.data(), &count);
  size_t workspace = 0;
  for (int i = 0; status == CUBLAS_STATUS_SUCCESS && i < count; ++i) {
    if (candidates[i].state != CUBLAS_STATUS_SUCCESS) continue;
    bound.choices.push_back(candidates[i]);
    workspace = std::max(workspace, candidates[i].workspaceSize);
  }
  if (bound.choices.empty()) return std::nullopt;
  return LibraryCall{std::move(bound), static_cast<int64_t>(workspace), std::ssize(gemm.d.repeats)};
}

}  // namespace strobe::cuda
