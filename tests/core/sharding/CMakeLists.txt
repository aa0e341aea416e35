opdock_add_plugin(sharding_test_ops SOURCES ops.cc)
target_compile_options(sharding_test_ops PRIVATE -O0)
