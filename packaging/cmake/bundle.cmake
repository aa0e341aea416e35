# Bundles libraries into the tree that CPack, or else the installation of a wheel, has just made.
if(CPACK_TEMPORARY_INSTALL_DIRECTORY)
  set(tree "${CPACK_TEMPORARY_INSTALL_DIRECTORY}")
else()
  set(tree "${CMAKE_INSTALL_PREFIX}")
endif()
execute_process(COMMAND python -B -m dev.bundle "${tree}"
  WORKING_DIRECTORY "${CMAKE_CURRENT_LIST_DIR}/.." COMMAND_ERROR_IS_FATAL ANY)
