find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
target_sources(opdock_cli PRIVATE ${sources})
# The parsers of rules and examples, and no other part of the core.
target_link_libraries(opdock_cli PRIVATE opdock_schema Threads::Threads rt)
# These loop over elements, or have a part in each of the many runs of a kernel.
set_source_files_properties(
  array.cc call.cc gradient_stage.cc guarded_run.cc placement.cc runner.cc trial.cc values.cc
  TARGET_DIRECTORY opdock_cli PROPERTIES COMPILE_OPTIONS -O2)
