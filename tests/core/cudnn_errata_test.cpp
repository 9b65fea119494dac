#include "cuda/libraries/cudnn_errata.h"

#include <gmock/gmock.h>

namespace strobe::cuda {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(CudnnErrata, DeniesAnEngineOnlyWhereItIsFaulty) {
  EXPECT_THAT(faulty_convolution_engines(90, 91400, 130000), ElementsAre(23));
  EXPECT_THAT(faulty_convolution_engines(90, 91500, 130000), IsEmpty());
  EXPECT_THAT(faulty_convolution_engines(86, 92301, 130000), ElementsAre(5));
  EXPECT_THAT(faulty_convolution_engines(89, 92301, 130000), IsEmpty());
  EXPECT_THAT(faulty_convolution_engines(120, 92900, 130600), ElementsAre(58));
  EXPECT_THAT(faulty_convolution_engines(120, 92900, 130601), IsEmpty());
}

}  // namespace
}  // namespace strobe::cuda
