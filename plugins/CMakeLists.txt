add_subdirectory(common/einsum)
add_subdirectory(standard)
add_subdirectory(cpu)
add_subdirectory(cuda)
