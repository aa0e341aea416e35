find_package(yaml-cpp REQUIRED)

target_sources(opdock_cli PRIVATE
  api_code.cc
  api_types.cc
  compat.cc
  cpp_text.cc
  entry.cc
  gen.cc
  library.cc
  plugin_code.cc
  report.cc
  yaml_documents.cc
  yaml_file.cc)
target_link_libraries(opdock_cli PRIVATE opdock_schema yaml-cpp::yaml-cpp)
