find_package(MPI 3 QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "Leaving out the mpi plugin: it needs MPI 3 or later")
  return()
endif()

opdock_add_plugin(mpi SOURCES library.cc plugin.cc session.cc world.cc)
target_compile_definitions(mpi PRIVATE OPDOCK_VERSION="${PROJECT_VERSION}"
  OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(mpi PRIVATE opdock_watchdog MPI::MPI_C ${CMAKE_DL_LIBS})
# Some wrappers name MPI's inner libraries too, of which the plugin must not get private copies.
target_link_options(mpi PRIVATE LINKER:--as-needed)
# Apart from the other plugins, so that only a job of several ranks needs MPI to be installed.
opdock_install_target(mpi lib/opdock/communicators)
