# The op of ../call_peers, written natively for the engines of engines.py.
if(NOT (TARGET opdock_onnxruntime AND TARGET opdock_xla))
  return()
endif()
set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL ON)

foreach(engine onnxruntime xla)
  string(TOUPPER ${engine} capitals)
  add_library(native_in_${engine} MODULE in_${engine}.cc)
  target_include_directories(native_in_${engine} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_include_directories(native_in_${engine} SYSTEM PRIVATE "${OPDOCK_${capitals}_INCLUDE}")
  add_dependencies(benchmarks native_in_${engine})
endforeach()
