# Runs after FILE is linked, and gives it private copies of its shared libraries in FOLDER.
#
# Both the files and their symbols get new names. With a new file name alone, an engine's own glog,
# oneDNN or C++ runtime would still answer for ours. SYSTEM_FOLDERS are where the linker looks by
# default, STATE is a folder for what the runs share, and PATCHELF, NM and STRIP are programs.
cmake_minimum_required(VERSION 3.25)

# A process must have only one of each: glibc, a sanitizer, opdock, an engine, MPI and the GPU's driver.
set(shared ld-linux.* libc libdl libm libmvec libpthread librt libutil lib.+san libopdock.*
  libc10.* libtorch.* libmpi.* libcuda libnccl)
list(JOIN shared | shared)
# It must also have one unwinder. Our own files keep the system's, which so comes first in every
# search. The copy keeps its symbols' names, and serves libraries that need newer arithmetic from it.
set(unwinder libgcc_s.so.1)

function(run lines)
  execute_process(COMMAND ${ARGN}
    OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\n" ";" output "${output}")
  set(${lines} "${output}" PARENT_SCOPE)
endfunction()

# Points `file` at the copies of its libraries. `symbols` gains every name that they have changed.
function(use_copies file)
  run(names "${PATCHELF}" --print-needed "${file}")
  list(FILTER names EXCLUDE REGEX "^(${shared})\\.so")
  if(file STREQUAL FILE)
    list(REMOVE_ITEM names ${unwinder})
  endif()
  set(options)
  foreach(name IN LISTS names)
    string(REPLACE ".so" "-opdock.so" private_name "${name}")
    make_copy("${name}" "${private_name}")
    file(STRINGS "${STATE}/${name}.symbols" theirs)
    list(APPEND symbols ${theirs})
    list(APPEND options --replace-needed "${name}" "${private_name}")
  endforeach()
  if(options)
    run(ignored "${PATCHELF}" ${options} "${file}")
  endif()
  if(symbols)
    list(REMOVE_DUPLICATES symbols)
    # With a suffix after a dot, debuggers still demangle the name.
    list(TRANSFORM symbols REPLACE "(.+)" "\\1 \\1.opdock\n" OUTPUT_VARIABLE renames)
    file(WRITE "${STATE}/renames" ${renames})
    run(ignored "${PATCHELF}" --rename-dynamic-symbols "${STATE}/renames" "${file}")
  endif()
  return(PROPAGATE symbols)
endfunction()

function(make_copy name private_name)
  find_file(original_${name} "${name}" PATHS ${search_path} NO_DEFAULT_PATH NO_CACHE REQUIRED)
  set(original "${original_${name}}")
  if(EXISTS "${FOLDER}/${private_name}"
     AND NOT "${original}" IS_NEWER_THAN "${FOLDER}/${private_name}")
    return()
  endif()
  set(draft "${STATE}/${private_name}")
  run(ignored "${STRIP}" --strip-unneeded -o "${draft}" "${original}")
  run(ignored "${PATCHELF}" --set-soname "${private_name}" "${draft}")
  run(ignored "${PATCHELF}" --force-rpath --set-rpath "$ORIGIN" "${draft}")
  set(symbols)
  if(NOT name STREQUAL unwinder)
    run(symbols "${NM}" --dynamic --defined-only "${draft}")
    # The absolute symbols are the names of symbol versions.
    list(FILTER symbols EXCLUDE REGEX " A ")
    list(TRANSFORM symbols REPLACE "^[^ ]+ . ([^@]+).*" "\\1")
  endif()
  use_copies("${draft}")
  list(JOIN symbols "\n" symbols)
  file(WRITE "${STATE}/${name}.symbols" "${symbols}")
  file(RENAME "${draft}" "${FOLDER}/${private_name}")
endfunction()

file(MAKE_DIRECTORY "${FOLDER}")
file(LOCK "${STATE}" DIRECTORY)
run(search_path "${PATCHELF}" --print-rpath "${FILE}")
string(REPLACE ":" ";" search_path "${search_path}:${SYSTEM_FOLDERS}")
use_copies("${FILE}")
