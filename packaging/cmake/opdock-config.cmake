# opdock::plugin and opdock_add_plugin() are for plugins, and opdock::opdock is for hosts.
include("${CMAKE_CURRENT_LIST_DIR}/opdock-targets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/opdock-plugin.cmake")
