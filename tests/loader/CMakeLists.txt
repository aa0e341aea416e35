# Its calls take a while, so that most reloads meet some that are under way.
opdock_add_plugin(slow_marker SOURCES marker.c)
target_compile_definitions(slow_marker PRIVATE SLOW)

opdock_add_test(reload_test SOURCES reload_test.cc LIBRARIES opdock)
target_compile_definitions(reload_test PRIVATE MARKER_PLUGIN="$<TARGET_FILE:slow_marker>")
add_dependencies(reload_test slow_marker)
