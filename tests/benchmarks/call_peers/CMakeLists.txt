# The compiled sides of calls.py and pytorch.py: one op, written for each system.
find_package(Python REQUIRED COMPONENTS Interpreter)
find_library(TORCH_LIBRARY torch_cpu)
find_library(C10_LIBRARY c10)
find_library(TVM_FFI_LIBRARY tvm_ffi HINTS "${Python_SITEARCH}/tvm_ffi/lib")
if(NOT (TORCH_LIBRARY AND C10_LIBRARY AND TVM_FFI_LIBRARY))
  message(STATUS "Leaving out the benchmark of calls: it needs libtorch and TVM FFI")
  return()
endif()
set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL ON)

opdock_add_plugin(calls_plugin SOURCES plugin.cc)
set_target_properties(calls_plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY plugins)
add_dependencies(benchmarks calls_plugin)

function(add_side name)
  add_library(calls_${name} MODULE in_${name}.cc)
  target_link_libraries(calls_${name} PRIVATE ${ARGN})
  add_dependencies(benchmarks calls_${name})
endfunction()

add_side(opdock opdock::opdock)
add_side(torch "${TORCH_LIBRARY}" "${C10_LIBRARY}")
add_side(tvm_ffi "${TVM_FFI_LIBRARY}")
# Not as a system directory, so that its dlpack.h comes before the environment's.
target_include_directories(calls_tvm_ffi PRIVATE "${Python_SITEARCH}/tvm_ffi/include")
