# find_package(opdock), and the archive that CPack makes.
include(CMakePackageConfigHelpers)
write_basic_package_version_file(opdock-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT opdock NAMESPACE opdock:: FILE opdock-targets.cmake DESTINATION lib/cmake/opdock)
export(EXPORT opdock NAMESPACE opdock:: FILE "${OPDOCK_STAGE}/lib/cmake/opdock/opdock-targets.cmake")
opdock_install_files(lib/cmake/opdock
  cmake/opdock-config.cmake "${CMAKE_CURRENT_BINARY_DIR}/opdock-config-version.cmake")

set(CPACK_GENERATOR TGZ)
include(CPack)
