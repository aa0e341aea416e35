find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_executable(opdock_check ${sources})
set_target_properties(opdock_check PROPERTIES OUTPUT_NAME opdock-check)
# The parsers of rules and examples, and no other part of the core.
target_link_libraries(opdock_check PRIVATE
  opdock_command_runtime opdock_schema opdock_elf Threads::Threads rt ${CMAKE_DL_LIBS})
# These loop over elements, or have a part in each of the many runs of a kernel.
set_source_files_properties(
  call/array.cc call/call.cc cases/extremes.cc cases/values.cc sandbox/guarded_buffer.cc
  sandbox/guarded_run.cc sandbox/runner.cc stages/baseline.cc stages/gradient.cc
  PROPERTIES COMPILE_OPTIONS -O2)
opdock_install_target(opdock_check libexec/opdock)
