# How everything in this tree is compiled, and where it goes.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# Most of the time that a file takes goes to its headers, so a target's files are compiled several at
# a time. Their names must then differ even in unnamed namespaces.
option(CMAKE_UNITY_BUILD "Compile several files at a time" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
# Designated initialisers leave fields out on purpose.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

if(OPDOCK_SANITIZE)
  add_compile_options(-fsanitize=${OPDOCK_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${OPDOCK_SANITIZE})
endif()

# The stage is laid out as an installation is, so that programs find their plugins and headers in
# the same way in both. The layout is fixed, because they find them by relative paths.
set(OPDOCK_STAGE "${PROJECT_BINARY_DIR}/stage")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# Installs files to a folder of the prefix, and links them into the stage.
function(opdock_install_files destination)
  install(FILES ${ARGN} DESTINATION "${destination}")
  file(MAKE_DIRECTORY "${OPDOCK_STAGE}/${destination}")
  foreach(file IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH file)
    cmake_path(GET file FILENAME name)
    file(CREATE_LINK "${file}" "${OPDOCK_STAGE}/${destination}/${name}" SYMBOLIC)
  endforeach()
endfunction()

# Whatever is installed uses private copies of its libraries; see private-libraries.cmake. Sanitizers
# replace functions of the C++ runtime by name, so a build with them has no such copies.
if(NOT OPDOCK_SANITIZE)
  function(opdock_renames_symbols result program)
    execute_process(COMMAND "${program}" --help OUTPUT_VARIABLE help ERROR_VARIABLE help)
    if(NOT help MATCHES "--rename-dynamic-symbols")
      set(${result} FALSE PARENT_SCOPE)
    endif()
  endfunction()
  find_program(OPDOCK_PATCHELF patchelf VALIDATOR opdock_renames_symbols)
  if(OPDOCK_PATCHELF)
    install(DIRECTORY "${OPDOCK_STAGE}/lib/opdock/bundled" DESTINATION lib/opdock)
  else()
    message(WARNING "There is no patchelf 0.18 or later, so this build shares glog, oneDNN and the "
      "C++ runtime with its host. It will fail beside an engine that has other versions of them.")
  endif()
endif()

function(opdock_use_private_libraries target)
  if(OPDOCK_PATCHELF AND NOT OPDOCK_SANITIZE)
    set(script "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/private-libraries.cmake")
    list(JOIN CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES : system_folders)
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${script}")
    add_custom_command(TARGET ${target} POST_BUILD VERBATIM
      COMMAND "${CMAKE_COMMAND}" "-DFILE=$<TARGET_FILE:${target}>"
        "-DFOLDER=${OPDOCK_STAGE}/lib/opdock/bundled" "-DSYSTEM_FOLDERS=${system_folders}"
        "-DSTATE=${PROJECT_BINARY_DIR}/private-libraries" "-DPATCHELF=${OPDOCK_PATCHELF}"
        "-DNM=${CMAKE_NM}" "-DSTRIP=${CMAKE_STRIP}" -P "${script}")
  endif()
endfunction()

# Builds a program or library in a folder of the stage, and installs it to that folder of the prefix.
# Further arguments go to install(), such as EXPORT.
function(opdock_install_target target destination)
  file(RELATIVE_PATH to_lib "/${destination}" "/lib")
  file(RELATIVE_PATH to_bundled "/${destination}" "/lib/opdock/bundled")
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${OPDOCK_STAGE}/${destination}"
    LIBRARY_OUTPUT_DIRECTORY "${OPDOCK_STAGE}/${destination}"
    INSTALL_RPATH "$ORIGIN/${to_lib};$ORIGIN/${to_bundled}"
    # Otherwise CMake pads the path with empty entries, which stand for the working directory.
    BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS ${target} ${ARGN} DESTINATION "${destination}")
  opdock_use_private_libraries(${target})
endfunction()
