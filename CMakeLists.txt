cmake_minimum_required(VERSION 3.25)

project(strobe LANGUAGES CXX)

option(STROBE_TESTS "Build the core's tests, and treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${STROBE_TESTS})
# The hot loops ask for -O3 themselves; elsewhere it only costs build time and size.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
                    -ffunction-sections -fdata-sections)

if(WIN32)
  # The last makes fseeko take 64 bits.
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN _FILE_OFFSET_BITS=64)
  set(other_system posix)
else()
  set(other_system windows)
endif()

include(cmake/dependencies.cmake)
include(cmake/sanitizers.cmake)
include(cmake/unity.cmake)
include(cmake/version.cmake)
find_package(Threads REQUIRED)

# Everything that needs no ONNX Runtime.
file(GLOB_RECURSE core_sources RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "^src/(ort|report|cpu/simd|base/${other_system})/")
add_library(strobe_core STATIC ${core_sources} "${PROJECT_BINARY_DIR}/generated/version.cpp")
target_include_directories(strobe_core PUBLIC src include)
target_link_libraries(strobe_core PUBLIC headers::fmt headers::nvidia Threads::Threads
                      PRIVATE headers::nlohmann_json headers::xsimd headers::xxhash ${CMAKE_DL_LIBS})

# Device code is kept as real files, and built into the library as text.
# kernels/scan.cuh becomes kScanSource.
file(GLOB device_files CONFIGURE_DEPENDS src/cuda/kernels/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_files})
foreach(file IN LISTS device_files)
  cmake_path(GET file STEM name)
  string(SUBSTRING ${name} 0 1 initial)
  string(SUBSTRING ${name} 1 -1 rest)
  string(TOUPPER ${initial} initial)
  file(READ "${file}" text)
  string(APPEND device_sources
         "inline constexpr const char* k${initial}${rest}Source = R\"cuda(${text})cuda\";\n")
endforeach()
configure_file(src/cuda/device_sources.h.in generated/cuda/device_sources.h @ONLY)

# Each file NAME.cpp under src/onnx/ops defines NAME_operators().
file(GLOB_RECURSE operator_files CONFIGURE_DEPENDS src/onnx/ops/*.cpp)
foreach(file IN LISTS operator_files)
  cmake_path(GET file STEM name)
  string(APPEND family_declarations "Operators ${name}_operators();\n")
  string(APPEND families "${name}_operators, ")
endforeach()
configure_file(src/onnx/families.h.in generated/onnx/families.h @ONLY)
target_include_directories(strobe_core PRIVATE "${PROJECT_BINARY_DIR}/generated")

# A source of src/cpu/simd, compiled for one instruction set. cpu/instruction_set.cpp picks at run time.
function(strobe_simd_source source table architecture)
  add_library(strobe_${table} OBJECT src/cpu/simd/${source}.cpp)
  target_include_directories(strobe_${table} PRIVATE src)
  target_link_libraries(strobe_${table} PRIVATE headers::xsimd)
  target_compile_definitions(strobe_${table} PRIVATE STROBE_SIMD_TABLE=${table}
                             STROBE_SIMD_ARCHITECTURE=${architecture})
  target_compile_options(strobe_${table} PRIVATE ${hot_loop_level} -fno-math-errno
                         -fno-trapping-math -fopenmp-simd
                         -Wno-uninitialized ${ARGN})  # GCC 12 warns inside its own AVX-512 header.
  target_sources(strobe_core PRIVATE $<TARGET_OBJECTS:strobe_${table}>)
endfunction()

function(strobe_instruction_set name)
  strobe_simd_source(microkernels ${name}_microkernels ${ARGN})
  strobe_simd_source(dot_products ${name}_dots ${ARGN})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  strobe_instruction_set(neon xsimd::neon64)
  strobe_simd_source(dot_products neon_dot_dots xsimd::neon64 -DSTROBE_HAS_BYTE_DOT)
else()
  set(avx2 xsimd::fma3<xsimd::avx2> -mavx2 -mfma -mf16c)
  set(avx512 xsimd::avx512bw -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c
             -mprefer-vector-width=512)
  strobe_instruction_set(sse xsimd::sse2)
  strobe_instruction_set(avx2 ${avx2})
  strobe_instruction_set(avx512 ${avx512})
  strobe_simd_source(dot_products avx_vnni_dots ${avx2} -DSTROBE_HAS_BYTE_DOT)
  strobe_simd_source(dot_products avx512_vnni_dots ${avx512} -DSTROBE_HAS_BYTE_DOT)
  strobe_simd_source(dot_products avx512_bf16_dots ${avx512} -DSTROBE_HAS_BYTE_DOT
                     -DSTROBE_HAS_BFLOAT16_DOT)
endif()

file(GLOB_RECURSE plugin_sources CONFIGURE_DEPENDS src/ort/*.cpp)
add_library(onnxruntime_ep_strobe SHARED ${plugin_sources})
target_include_directories(onnxruntime_ep_strobe INTERFACE include)
target_compile_definitions(onnxruntime_ep_strobe PRIVATE STROBE_BUILDING
                           STROBE_OLDEST_ORT=${STROBE_OLDEST_ORT})
target_link_libraries(onnxruntime_ep_strobe PRIVATE strobe_core headers::onnxruntime-cpp
                      headers::nlohmann_json)
target_link_options(onnxruntime_ep_strobe PRIVATE LINKER:--gc-sections)
if(WIN32)
  set_target_properties(onnxruntime_ep_strobe PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)
else()
  # nodelete: ONNX Runtime unloads an unregistered library even while its sessions are alive.
  target_link_options(onnxruntime_ep_strobe PRIVATE LINKER:-z,nodelete LINKER:-z,defs
                      "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
  set_target_properties(onnxruntime_ep_strobe PROPERTIES
                        LINK_DEPENDS "${PROJECT_SOURCE_DIR}/cmake/exports.map")
endif()
if(EXISTS "${PROJECT_SOURCE_DIR}/src/report")
  add_subdirectory(src/report)
endif()

install(TARGETS onnxruntime_ep_strobe DESTINATION onnxruntime_ep_strobe)
install(DIRECTORY include DESTINATION onnxruntime_ep_strobe)
install(FILES cmake/strobe-config.cmake DESTINATION onnxruntime_ep_strobe/cmake)

if(STROBE_TESTS)
  # The examples find Strobe as its users do, but get the library of this build.
  add_library(strobe::strobe ALIAS onnxruntime_ep_strobe)
  set(strobe_DIR "${PROJECT_SOURCE_DIR}/cmake")
  get_target_property(ONNXRUNTIME_INCLUDE_DIR headers::onnxruntime-cpp INTERFACE_INCLUDE_DIRECTORIES)
  add_subdirectory(examples)

  add_subdirectory(tests/core)
  add_subdirectory(tests/host)
  add_subdirectory(tests/sim)
elseif(STROBE_GOOGLETEST_SOURCE)  # The core's tests for another platform.
  add_subdirectory(tests/core EXCLUDE_FROM_ALL)
endif()

strobe_unite_folders("${PROJECT_SOURCE_DIR}")
