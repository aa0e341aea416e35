if(NOT TARGET nccl OR NOT TARGET mpi OR NOT TARGET cuda_emulator)
  return()
endif()

# The plugin's own objects, on the emulated GPU and a stand-in for NCCL.
find_package(MPI REQUIRED QUIET COMPONENTS C)
opdock_add_plugin(nccl_emulated SOURCES stand_in.cc)
set_target_properties(nccl_emulated PROPERTIES
  OUTPUT_NAME nccl LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/emulated/communicators")
target_compile_definitions(nccl_emulated PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_compile_options(nccl_emulated PRIVATE -O0)
target_link_libraries(nccl_emulated PRIVATE nccl_code opdock_watchdog cuda_emulator MPI::MPI_C)
target_link_options(nccl_emulated PRIVATE LINKER:--no-undefined)
