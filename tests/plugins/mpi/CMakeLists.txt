if(NOT TARGET mpi)
  return()
endif()

opdock_add_plugin(narrow_mpi SOURCES narrow_mpi.c)
target_compile_definitions(narrow_mpi PRIVATE MPI_PLUGIN="$<TARGET_FILE:mpi>")
target_link_libraries(narrow_mpi PRIVATE ${CMAKE_DL_LIBS})
