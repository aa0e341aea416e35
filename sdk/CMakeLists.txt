# opdock::sdk is the headers. opdock::plugin adds what makes a library a plugin.
add_library(opdock_sdk INTERFACE)
target_include_directories(opdock_sdk INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)

add_library(opdock_plugin INTERFACE)
target_link_libraries(opdock_plugin INTERFACE opdock_sdk)
target_compile_options(opdock_plugin INTERFACE
  $<$<COMPILE_LANGUAGE:C,CXX>:-fvisibility=hidden>)
target_link_options(opdock_plugin INTERFACE
  "$<BUILD_INTERFACE:LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plugin.map>"
  "$<INSTALL_INTERFACE:LINKER:--version-script=$<INSTALL_PREFIX>/share/opdock/plugin.map>")

foreach(name sdk plugin)
  add_library(opdock::${name} ALIAS opdock_${name})
  set_target_properties(opdock_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS opdock_${name} EXPORT opdock)
endforeach()

foreach(folder include/opdock include/opdock/detail include/opdock/ext)
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/*.h)
  opdock_install_files(${folder} ${headers})
endforeach()
opdock_install_files(share/opdock plugin.map)
opdock_install_files(lib/cmake/opdock cmake/opdock-plugin.cmake)

include(cmake/opdock-plugin.cmake)
