add_executable(startup_timer EXCLUDE_FROM_ALL startup_timer.cc)
target_link_libraries(startup_timer PRIVATE opdock opdock_core ${CMAKE_DL_LIBS})
add_dependencies(benchmarks startup_timer)
