opdock_add_plugin(graph_test_ops SOURCES ops.cc)
target_compile_options(graph_test_ops PRIVATE -O0)

find_library(OPDOCK_ONNXRUNTIME_LIBRARY onnxruntime)
if(TARGET opdock_onnxruntime AND OPDOCK_ONNXRUNTIME_LIBRARY)
  add_executable(onnxruntime_host onnxruntime_host.c)
  target_include_directories(onnxruntime_host SYSTEM PRIVATE "${OPDOCK_ONNXRUNTIME_INCLUDE}")
  target_link_libraries(onnxruntime_host PRIVATE "${OPDOCK_ONNXRUNTIME_LIBRARY}" opdock_onnxruntime)
endif()
