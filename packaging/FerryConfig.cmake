# Ferry::Ferry    the headers and Ferry's own C interfaces
# Ferry::OpenMP   those, and OpenMP offloading to FERRY_OFFLOAD_FLAGS on Ferry instead of the stock runtime
# Ferry::command  the `ferry` program

if(TARGET Ferry::Ferry)
  return()
endif()

get_filename_component(Ferry_HOME "${CMAKE_CURRENT_LIST_DIR}/../../ferry" REALPATH)
set(FERRY_OFFLOAD_FLAGS "-fopenmp -fopenmp-targets=x86_64-pc-linux-gnu"
    CACHE STRING "The compiler's flags for OpenMP offloading, such as -fopenmp --offload-arch=sm_90")

add_executable(Ferry::command IMPORTED)
set_target_properties(Ferry::command PROPERTIES IMPORTED_LOCATION "${Ferry_HOME}/bin/ferry")

# The run path is a link option so that it survives `cmake --install`. Without it, the stock runtime would load.
add_library(Ferry::Ferry INTERFACE IMPORTED)
set_target_properties(Ferry::Ferry PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES "${Ferry_HOME}/include"
  INTERFACE_LINK_DIRECTORIES "${Ferry_HOME}/lib"
  INTERFACE_LINK_OPTIONS "LINKER:-rpath,${Ferry_HOME}/lib"
  INTERFACE_LINK_LIBRARIES "${Ferry_HOME}/include/ferry/api.ld")

add_library(Ferry::OpenMP INTERFACE IMPORTED)
set_target_properties(Ferry::OpenMP PROPERTIES
  INTERFACE_COMPILE_OPTIONS "SHELL:${FERRY_OFFLOAD_FLAGS}"
  INTERFACE_LINK_OPTIONS "SHELL:${FERRY_OFFLOAD_FLAGS}"
  INTERFACE_LINK_LIBRARIES Ferry::Ferry)
