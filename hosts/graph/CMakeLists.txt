# What the adapters for ONNX Runtime and XLA share.
add_library(opdock_graph STATIC EXCLUDE_FROM_ALL attributes.cc node.cc)
target_include_directories(opdock_graph PUBLIC "${PROJECT_SOURCE_DIR}")
target_compile_options(opdock_graph PUBLIC -fno-plt $<$<CONFIG:Release>:-O2>)
target_link_libraries(opdock_graph PUBLIC opdock)
