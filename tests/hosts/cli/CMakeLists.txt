opdock_add_plugin(cli_test_ops SOURCES cli_test_ops.cc)
target_compile_options(cli_test_ops PRIVATE -O0)
