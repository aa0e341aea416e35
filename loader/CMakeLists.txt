find_package(Boost CONFIG REQUIRED)

add_library(opdock_loader STATIC loader.cc settings.cc)
target_link_libraries(opdock_loader PUBLIC opdock_core opdock_schema PRIVATE Boost::headers ${CMAKE_DL_LIBS})
target_compile_definitions(opdock_loader PRIVATE BOOST_DLL_USE_STD_FS)
