# Readies the tree that CPack has just made for other machines.
execute_process(COMMAND python -B -m dev.bundle "${CPACK_TEMPORARY_INSTALL_DIRECTORY}"
  WORKING_DIRECTORY "${CMAKE_CURRENT_LIST_DIR}/.." COMMAND_ERROR_IS_FATAL ANY)
