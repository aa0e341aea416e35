add_library(opdock_substitution STATIC EXCLUDE_FROM_ALL
  decisions.cc evidence.cc kinds.cc layout.cc mapping_context.cc report.cc route.cc substitution.cc
  trial.cc)
target_include_directories(opdock_substitution PUBLIC "${PROJECT_SOURCE_DIR}")
target_compile_options(opdock_substitution PRIVATE -fno-plt $<$<CONFIG:Release>:-O2>)
target_link_libraries(opdock_substitution PUBLIC opdock opdock_json)
opdock_install_python()
