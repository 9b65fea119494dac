add_executable(profile_runs profile_runs.cpp)
target_link_libraries(profile_runs PRIVATE headers::onnxruntime-cpp Threads::Threads ${CMAKE_DL_LIBS})

add_library(gpu_example_ep SHARED gpu_device.cpp)
target_link_libraries(gpu_example_ep PRIVATE example_factory sim_cuda headers::onnxruntime-cpp)

add_library(nvtx_tool SHARED nvtx_tool.cpp)
target_link_libraries(nvtx_tool PRIVATE headers::cuda-nvtx)

add_library(other_gpu_ep SHARED other_gpu_provider.cpp)
target_link_libraries(other_gpu_ep PRIVATE strobe::kit sim_cuda headers::onnxruntime-cpp)
