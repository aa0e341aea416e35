find_package(Boost CONFIG REQUIRED)
find_package(CLI11 REQUIRED)
find_package(miniz 3 CONFIG REQUIRED)

# What all three programs share. It needs only the SDK's headers.
add_library(opdock_command STATIC command_line.cc draft_folder.cc output_files.cc printable.cc)
target_include_directories(opdock_command PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(opdock_command PUBLIC opdock::sdk Boost::headers PRIVATE CLI11::CLI11)
set_source_files_properties(command_line.cc PROPERTIES
  COMPILE_DEFINITIONS OPDOCK_VERSION="${PROJECT_VERSION}")
# In the programs, only the files that loop over elements are worth the time that optimising takes.
target_compile_options(opdock_command PUBLIC -O0)

# What the programs that call ops share.
file(GLOB sources CONFIGURE_DEPENDS runtime/*.cc)
add_library(opdock_command_runtime STATIC ${sources})
target_link_libraries(opdock_command_runtime PUBLIC opdock_command opdock_json opdock::opdock
  PRIVATE miniz::miniz)
set_source_files_properties(runtime/npy.cc PROPERTIES COMPILE_OPTIONS -O2)
