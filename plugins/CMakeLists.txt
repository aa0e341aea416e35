add_subdirectory(standard)
add_subdirectory(cpu)
