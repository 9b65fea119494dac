# The simulated GPU. Its libraries all land in <build>/sim, and none is installed.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/sim")

add_subdirectory(driver)
add_subdirectory(libraries)

add_library(sim_sysfs SHARED sysfs.cpp)
target_link_libraries(sim_sysfs PRIVATE ${CMAKE_DL_LIBS})
