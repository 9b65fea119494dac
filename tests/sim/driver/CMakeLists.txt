file(GLOB driver_sources CONFIGURE_DEPENDS *.cpp ptx/*.cpp)
add_library(sim_cuda SHARED ${driver_sources})
target_include_directories(sim_cuda PUBLIC .. PRIVATE .)
target_link_libraries(sim_cuda PUBLIC headers::nvidia PRIVATE Threads::Threads)
# cuda.h marks nothing as exported, so exports.map decides. The library is preloaded, and -Bsymbolic
# keeps its own calls from reaching any other driver.
set_target_properties(sim_cuda PROPERTIES PREFIX "" OUTPUT_NAME libcuda SUFFIX .so.1
                      CXX_VISIBILITY_PRESET default
                      LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
target_link_options(sim_cuda PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
                    LINKER:-Bsymbolic LINKER:-z,nodelete LINKER:-z,defs)
target_compile_options(sim_cuda PRIVATE -O1 -fno-semantic-interposition)

# Only the loops over lanes are worth optimising hard. They must round exactly as written.
set(lane_options -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  list(APPEND lane_options -march=x86-64-v3)
endif()
set_source_files_properties(ptx/integers.cpp ptx/floats.cpp ptx/conversions.cpp ptx/warp.cpp
                            ptx/access.cpp ptx/matrices.cpp ptx/shared_memory.cpp ptx/traffic.cpp
                            PROPERTIES COMPILE_OPTIONS "${lane_options}")
