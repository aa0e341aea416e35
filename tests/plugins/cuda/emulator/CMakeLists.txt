find_package(Boost CONFIG QUIET COMPONENTS context)
if(NOT TARGET cuda OR NOT Boost_FOUND)
  message(STATUS "Leaving out the emulated GPU: it needs the cuda plugin and Boost.Context")
  return()
endif()
set(folder "${PROJECT_BINARY_DIR}/emulated")

# It stands in for libcudart, and the tests call it too.
add_library(cuda_emulator SHARED devices.cc memory.cc streams.cc)
set_target_properties(cuda_emulator PROPERTIES
  CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY "${folder}")
target_compile_options(cuda_emulator PRIVATE -O1)
target_include_directories(cuda_emulator PUBLIC .)
target_link_libraries(cuda_emulator PUBLIC CUDA::toolkit)
target_link_options(cuda_emulator PRIVATE LINKER:-Bsymbolic)

add_library(cuda_emulator_threads OBJECT threads.cc)
target_compile_options(cuda_emulator_threads PRIVATE -O1)
target_link_libraries(cuda_emulator_threads PUBLIC cuda_emulator Boost::context)

# Builds the plugin NAME.so for the emulated GPU, with its .cu files compiled as C++.
function(add_emulated_plugin name)
  set(device_sources ${ARGN})
  list(FILTER device_sources INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${device_sources} PROPERTIES
    LANGUAGE CXX COMPILE_OPTIONS "-include;language.h")
  opdock_add_plugin(${name}_emulated SOURCES ${ARGN})
  set_target_properties(${name}_emulated PROPERTIES
    OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY "${folder}/plugins")
  # A GPU faults on an access that is not aligned, and so must this.
  target_compile_options(${name}_emulated PRIVATE
    -O1 -fno-strict-aliasing -Wno-unknown-pragmas
    -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error)
  target_link_libraries(${name}_emulated PRIVATE cuda_emulator_threads)
  target_link_options(${name}_emulated PRIVATE LINKER:--no-undefined)
endfunction()

get_target_property(device_sources cuda SOURCES)
add_emulated_plugin(cuda ${device_sources} open_cublaslt.cc)
target_link_libraries(cuda_emulated PRIVATE cuda_host_code)

add_library(cublaslt_emulator MODULE cublaslt.cc)
set_target_properties(cublaslt_emulator PROPERTIES
  CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY "${folder}")
target_compile_options(cublaslt_emulator PRIVATE -O2 -fcx-limited-range)
target_link_libraries(cublaslt_emulator PRIVATE cuda_emulator opdock::sdk CUDA::cublasLt)
add_dependencies(cuda_emulated cublaslt_emulator)
set_source_files_properties(open_cublaslt.cc PROPERTIES
  COMPILE_DEFINITIONS CUBLASLT_STAND_IN="$<TARGET_FILE:cublaslt_emulator>")
target_link_options(cuda_emulated PRIVATE LINKER:--wrap=dlopen)

set(sample "${PROJECT_SOURCE_DIR}/samples/rms_norm/rms_norm")
add_emulated_plugin(rms_norm "${sample}.cc" "${sample}.cu")
target_compile_definitions(rms_norm_emulated PRIVATE WITH_CUDA)

add_emulated_plugin(functor "${PROJECT_SOURCE_DIR}/tests/sdk/swiglu.cu")
