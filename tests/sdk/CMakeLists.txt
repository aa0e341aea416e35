opdock_add_test(math_test SOURCES math_test.cc LIBRARIES opdock::sdk)
# It tests what the vectoriser makes of the functions.
target_compile_options(math_test PRIVATE -O2)

opdock_add_plugin(sdk_test_formulas SOURCES formulas.cc)
set_target_properties(sdk_test_formulas PROPERTIES CXX_STANDARD 17)
