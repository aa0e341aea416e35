# find_package(opdock), and the archive that CPack makes.
include(CMakePackageConfigHelpers)
write_basic_package_version_file(opdock-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT opdock NAMESPACE opdock:: FILE opdock-targets.cmake DESTINATION lib/cmake/opdock)
install(FILES cmake/opdock-config.cmake "${CMAKE_CURRENT_BINARY_DIR}/opdock-config-version.cmake"
        DESTINATION lib/cmake/opdock)

set(CPACK_GENERATOR TGZ)
include(CPack)
