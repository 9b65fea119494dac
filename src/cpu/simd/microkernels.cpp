// Compiled once for each instruction set. Whatever this file emits may use that set, so it must
// share no inline function with the rest of the library: the linker keeps only one copy of those.
// Hence the unnamed namespaces in these headers, and no containers or algorithms from std.

#include "cpu/simd/copy.h"
#include "cpu/simd/map.h"
#include "cpu/simd/narrow.h"
#include "cpu/simd/pipeline.h"
#include "cpu/simd/quantized.h"
#include "cpu/simd/reduce.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/softmax.h"
#include "cpu/simd/tile.h"
#include "cpu/simd/winograd.h"

namespace strobe::cpu {

constinit const Microkernels STROBE_SIMD_MICROKERNELS{
    .name = STROBE_SIMD_NAME,
    .lanes = kLanes,
    .panel_width = kLanes * kTileVectors,
    .map = find_map,
    .reduction = find_reduction,
    .reduce_columns = find_column_reduction,
    .copy = find_copy,
    .run_pipeline = run_pipeline,
    .dense = {DType::F32, kTileRows, kLanes * kTileVectors, Packing::Panels,
              run_tile<TileKind::Dense>},
    .grouped = {DType::F32, kTileRows, kLanes * kTileVectors, Packing::Panels, run_grouped_tile},
    .narrow = {DType::F32, kTileRows, kNarrowColumns, Packing::Columns, multiply_narrow<>},
    .winograd = find_winograd,
    .weigh = weigh,
    .dequantize = dequantize,
    .multiply_quantized = multiply_quantized<>,
    .dot_rows = dot_rows,
    .add_rows = add_rows,
};

}  // namespace strobe::cpu
