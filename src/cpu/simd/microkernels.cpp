// Compiled once for each instruction set. Whatever this file emits may use that set, so it must
// share no inline function with the rest of the library: the linker keeps only one copy of those.
// Hence the unnamed namespaces in these headers, and no containers or algorithms from std.

#include "cpu/simd/cache_codes.h"
#include "cpu/simd/copy.h"
#include "cpu/simd/depthwise.h"
#include "cpu/simd/finish.h"
#include "cpu/simd/interleave.h"
#include "cpu/simd/map.h"
#include "cpu/simd/narrow.h"
#include "cpu/simd/pipeline.h"
#include "cpu/simd/quantized.h"
#include "cpu/simd/reduce.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/scan.h"
#include "cpu/simd/softmax.h"
#include "cpu/simd/state.h"
#include "cpu/simd/tile.h"
#include "cpu/simd/weighted.h"
#include "cpu/simd/windows.h"
#include "cpu/simd/winograd.h"

namespace strobe::cpu {

constinit const Microkernels STROBE_SIMD_TABLE{
    .lanes = kLanes,
    .panel_width = kLanes * kTileVectors,
    .map = find_map,
    .reduction = find_reduction,
    .reduce_columns = find_column_reduction,
    .reduce_windows = reduce_windows,
    .reduce_small_planes = reduce_small_planes,
    .list_terms = list_terms,
    .reduce_weighted = reduce_weighted,
    .scan_rows = scan_rows,
    .copy = find_copy,
    .run_pipeline = run_pipeline,
    .dense = {DType::F32, kTileRows, kLanes * kTileVectors, Packing::Panels,
              run_tile<TileKind::Dense>},
    .grouped = {DType::F32, kTileRows, kLanes * kTileVectors, Packing::Panels,
                run_tile<TileKind::Grouped>},
    .narrow = {DType::F32, kTileRows, kNarrowColumns, Packing::Columns, multiply_narrow<>},
    .finish = finish,
    .find_extremes = find_extremes,
    .look_up = look_up,
    .interleave = interleave_words,
    .depthwise = find_depthwise<FloatTaps<DType::F32>>,
    .winograd = find_winograd,
    .weigh = weigh<ExactWeights>,
    .dequantize = dequantize,
    .multiply_quantized = multiply_quantized<>,
    .round_to_bytes = round_to_bytes,
    .dot_rows = dot_rows,
    .add_rows = add_rows,
    .update_state = update_state,
    .widen_codes = widen_codes,
};

}  // namespace strobe::cpu
