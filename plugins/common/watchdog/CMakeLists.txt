find_package(Threads REQUIRED)
add_library(opdock_watchdog STATIC EXCLUDE_FROM_ALL watchdog.cc)
target_include_directories(opdock_watchdog PUBLIC "${PROJECT_SOURCE_DIR}/plugins")
target_link_libraries(opdock_watchdog PUBLIC opdock::sdk Threads::Threads)
