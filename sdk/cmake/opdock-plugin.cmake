# opdock_add_api(NAME YAML file... [VERSION v] [NAMESPACE ns | GLOBAL_NAMESPACE]
#                [API_NAMESPACE cpp::name] [FUSED] [COMPAT file... [DIALECT name]])
#
# Runs `opdock gen` whenever a file changes, and adds the target NAME_api. A program that links it
# can include "NAME_api.h" and call the ops of the plugin NAME.
function(opdock_add_api name)
  cmake_parse_arguments(PARSE_ARGV 1 arg
    "GLOBAL_NAMESPACE;FUSED" "VERSION;NAMESPACE;API_NAMESPACE;DIALECT" "YAML;COMPAT")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "${name}: unknown arguments ${arg_UNPARSED_ARGUMENTS}")
  elseif(NOT arg_YAML AND NOT arg_COMPAT)
    message(FATAL_ERROR "${name}: list the files that define its ops after YAML")
  endif()

  set(inputs)
  foreach(file IN LISTS arg_YAML)
    cmake_path(ABSOLUTE_PATH file NORMALIZE)
    list(APPEND inputs "${file}")
  endforeach()
  set(flags --name ${name})
  set(compat_inputs)
  foreach(file IN LISTS arg_COMPAT)
    cmake_path(ABSOLUTE_PATH file NORMALIZE)
    list(APPEND compat_inputs "${file}")
    list(APPEND flags --compat "${file}")
  endforeach()
  set(keywords VERSION NAMESPACE API_NAMESPACE DIALECT)
  set(options --plugin-version --namespace --api-namespace --dialect)
  foreach(keyword option IN ZIP_LISTS keywords options)
    if(DEFINED arg_${keyword})
      list(APPEND flags ${option} ${arg_${keyword}})
    endif()
  endforeach()
  if(arg_GLOBAL_NAMESPACE)
    list(APPEND flags --global-namespace)
  endif()
  if(arg_FUSED)
    list(APPEND flags --fused)
  endif()

  # The generator leaves a file alone if its text stays the same, so the rule's output is a stamp.
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.gen")
  add_custom_command(OUTPUT "${folder}/stamp"
    BYPRODUCTS "${folder}/${name}_api.h" "${folder}/${name}_ops.h" "${folder}/${name}_plugin.cc"
    COMMAND opdock::cli gen ${inputs} -o "${folder}" ${flags}
    COMMAND "${CMAKE_COMMAND}" -E touch "${folder}/stamp"
    DEPENDS opdock::cli ${inputs} ${compat_inputs}
    COMMENT "Generating code for ${name}" VERBATIM)
  add_custom_target(${name}_generated DEPENDS "${folder}/stamp")

  add_library(${name}_api INTERFACE)
  add_dependencies(${name}_api ${name}_generated)
  target_include_directories(${name}_api INTERFACE "$<BUILD_INTERFACE:${folder}>")
  target_compile_features(${name}_api INTERFACE cxx_std_17)
  target_link_libraries(${name}_api INTERFACE opdock::opdock)
endfunction()

# Makes a plugin that pip builds fit for other machines. It names no folder of this one, and has its
# own C++ runtime, since the compiler's may be newer than any that manylinux allows.
function(_opdock_prepare_for_wheel name)
  get_target_property(headers opdock::sdk INTERFACE_INCLUDE_DIRECTORIES)
  cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH programs)
  cmake_path(GET programs PARENT_PATH toolchain)
  foreach(folder IN LISTS toolchain headers CMAKE_SOURCE_DIR CMAKE_BINARY_DIR)
    if(IS_ABSOLUTE "${folder}")
      target_compile_options(${name} PRIVATE
        "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=>-ffile-prefix-map=${folder}=.")
    endif()
  endforeach()
  # Conda's compilers append their own folder to the search path. install() would keep it, even
  # with INSTALL_REMOVE_ENVIRONMENT_RPATH, so the path is first cut down to INSTALL_RPATH.
  set_property(TARGET ${name} PROPERTY BUILD_WITH_INSTALL_RPATH ON)
  install(CODE "file(RPATH_SET FILE [[$<TARGET_FILE:${name}>]]
    NEW_RPATH [[$<JOIN:$<TARGET_PROPERTY:${name},INSTALL_RPATH>,:>]])")
  if(CMAKE_CXX_COMPILER_LOADED)
    include(CheckLinkerFlag)
    check_linker_flag(CXX -static-libstdc++ OPDOCK_HAS_STATIC_LIBSTDCXX)
    if(OPDOCK_HAS_STATIC_LIBSTDCXX)
      target_link_options(${name} PRIVATE -static-libstdc++ LINKER:--gc-sections)
    endif()
  endif()
endfunction()

# opdock_add_plugin(NAME SOURCES file... [the arguments of opdock_add_api])
#
# Adds the target NAME, which builds the plugin NAME.so. With YAML or COMPAT its entry is generated,
# the sources define the functions that "NAME_ops.h" declares, and there is a target NAME_api too.
function(opdock_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 arg
    "GLOBAL_NAMESPACE;FUSED" "VERSION;NAMESPACE;API_NAMESPACE;DIALECT" "YAML;COMPAT;SOURCES")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "opdock_add_plugin(${name}): unknown arguments ${arg_UNPARSED_ARGUMENTS}")
  endif()
  add_library(${name} MODULE ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES PREFIX "")
  target_link_libraries(${name} PRIVATE opdock::plugin)
  if(CMAKE_CXX_COMPILER_LOADED)
    target_compile_features(${name} PRIVATE cxx_std_17)
  endif()
  if(SKBUILD)
    _opdock_prepare_for_wheel(${name})
  endif()

  set(api_arguments ${ARGN})
  list(REMOVE_ITEM api_arguments SOURCES ${arg_SOURCES})
  if(api_arguments)
    opdock_add_api(${name} ${api_arguments})
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.gen")
    add_dependencies(${name} ${name}_generated)
    target_sources(${name} PRIVATE "${folder}/${name}_plugin.cc")
    target_include_directories(${name} PRIVATE "${folder}")
  endif()
endfunction()

# opdock_add_check(NAME [OPS op...] [SEEDS seed...] [PLUGINS path...] [OPTIONS flag...])
#
# Adds a test that runs `opdock check` on the plugin target NAME: check.NAME, or check.NAME.SEED for
# each seed. PLUGINS are the targets, files or directories that have the ops which it needs.
function(opdock_add_check name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "OPS;SEEDS;PLUGINS;OPTIONS")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "opdock_add_check(${name}): unknown arguments ${arg_UNPARSED_ARGUMENTS}")
  endif()
  set(command opdock::cli check "$<TARGET_FILE:${name}>" ${arg_OPS} ${arg_OPTIONS})
  foreach(plugin IN LISTS arg_PLUGINS)
    if(TARGET "${plugin}")
      set(plugin "$<TARGET_FILE:${plugin}>")
    endif()
    list(APPEND command --plugin "${plugin}")
  endforeach()
  if(NOT DEFINED arg_SEEDS)
    add_test(NAME check.${name} COMMAND ${command})
  endif()
  foreach(seed IN LISTS arg_SEEDS)
    add_test(NAME check.${name}.${seed} COMMAND ${command} --seed ${seed})
  endforeach()
endfunction()
