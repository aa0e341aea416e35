# Adds the target TARGET_generated, which runs `opdock gen` when a YAML file changes, and has TARGET
# wait for it. The generator leaves a file alone if its text stays the same, so the rule's output
# is a stamp.
function(_opdock_generate target folder)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "YAML;FILES;FLAGS")
  set(inputs)
  foreach(file IN LISTS arg_YAML)
    get_filename_component(file "${file}" ABSOLUTE)
    list(APPEND inputs "${file}")
  endforeach()
  list(TRANSFORM arg_FILES PREPEND "${folder}/")
  add_custom_command(OUTPUT "${folder}/stamp" BYPRODUCTS ${arg_FILES}
    COMMAND opdock::cli gen ${inputs} -o "${folder}" ${arg_FLAGS}
    COMMAND "${CMAKE_COMMAND}" -E touch "${folder}/stamp"
    DEPENDS opdock::cli ${inputs}
    COMMENT "Generating code for ${target}" VERBATIM)
  add_custom_target(${target}_generated DEPENDS "${folder}/stamp")
  add_dependencies(${target} ${target}_generated)
endfunction()

# opdock_add_plugin(NAME SOURCES file...)
# opdock_add_plugin(NAME [VERSION v] [NAMESPACE ns | GLOBAL_NAMESPACE] YAML file... SOURCES file...)
#
# Adds the target NAME, which builds the plugin NAME.so. With YAML its entry is generated, and the
# sources define the functions that "NAME_ops.h" declares.
function(opdock_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "GLOBAL_NAMESPACE" "VERSION;NAMESPACE" "YAML;SOURCES")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "opdock_add_plugin(${name}): unknown arguments ${arg_UNPARSED_ARGUMENTS}")
  endif()
  add_library(${name} MODULE ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES PREFIX "")
  target_link_libraries(${name} PRIVATE opdock::plugin)
  if(CMAKE_CXX_COMPILER_LOADED)
    target_compile_features(${name} PRIVATE cxx_std_17)
  endif()
  if(NOT arg_YAML)
    return()
  endif()

  set(flags --name ${name})
  if(DEFINED arg_VERSION)
    list(APPEND flags --plugin-version ${arg_VERSION})
  endif()
  if(DEFINED arg_NAMESPACE)
    list(APPEND flags --namespace ${arg_NAMESPACE})
  endif()
  if(arg_GLOBAL_NAMESPACE)
    list(APPEND flags --global-namespace)
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.gen")
  _opdock_generate(${name} "${folder}" YAML ${arg_YAML} FLAGS ${flags}
    FILES ${name}_ops.h ${name}_plugin.cc)
  target_sources(${name} PRIVATE "${folder}/${name}_plugin.cc")
  target_include_directories(${name} PRIVATE "${folder}")
endfunction()
