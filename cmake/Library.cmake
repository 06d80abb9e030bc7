find_program(CCACHE ccache)
if(CCACHE)
  # In this mode a miss costs no separate run of the preprocessor.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_DEPEND=1 ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

# Include paths and warnings for every target. Ops are aggregates whose unnamed members are meant to be empty.
add_library(trainctl_settings INTERFACE)
target_include_directories(trainctl_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(trainctl_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
if(TRAINCTL_SANITIZE)
  target_compile_options(trainctl_settings INTERFACE -fsanitize=${TRAINCTL_SANITIZE} -fno-sanitize-recover=all
    $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
  target_link_options(trainctl_settings INTERFACE -fsanitize=${TRAINCTL_SANITIZE})
endif()
if(TRAINCTL_WERROR)
  target_compile_options(trainctl_settings INTERFACE
    $<$<COMPILE_LANGUAGE:CXX>:-Werror> $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()

# Compiles each folder of TARGET's C++ sources as one unit, because most of a file's time goes into the headers and
# templates that it shares with its neighbours. Private names must therefore differ within a folder. CMake leaves out
# a file that has flags of its own.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    get_filename_component(path ${source} ABSOLUTE)
    get_filename_component(folder ${path} DIRECTORY)
    get_filename_component(folder ${folder} NAME)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
  endforeach()
endfunction()

# The executable carries its Python scripts as text, so that no host needs a file of ours. For each NAME.py of the
# current folder, the sources of TARGET can include NAME.inc, which is a string literal.
function(embed_python target)
  foreach(name IN LISTS ARGN)
    file(READ ${name}.py script)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name}.py)
    file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"python(@script@)python\"\n" @ONLY)
  endforeach()
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# trainctl_library(NAME [SOURCES file...] [SUBFOLDERS folder...] [USES library...] [PRIVATE vendor-target...])
#
# The library of the current folder, made of all its .cpp files unless SOURCES chooses. It may use only libraries that
# were declared before it, so they form no cycle, and its build fails if it includes a header of one that it does not
# use, directly or through another.
function(trainctl_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;SUBFOLDERS;USES;PRIVATE" ${ARGN})
  list(TRANSFORM ARG_USES PREPEND trainctl_)
  if(NOT ARG_SOURCES)
    file(GLOB ARG_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  foreach(folder . ${ARG_SUBFOLDERS})
    file(GLOB own CONFIGURE_DEPENDS ${folder}/*.h ${folder}/*.inc ${folder}/*.cpp ${folder}/*.cu)
    list(APPEND files ${own})
    get_filename_component(folder ${folder} ABSOLUTE)
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
    list(APPEND allowed ${folder})
  endforeach()
  foreach(used IN LISTS ARG_USES)
    if(NOT TARGET ${used})
      message(FATAL_ERROR "trainctl_${name} may not use ${used}, which does not come before it")
    endif()
    get_target_property(theirs ${used} TRAINCTL_FOLDERS)
    list(APPEND allowed ${theirs})
  endforeach()
  list(REMOVE_DUPLICATES allowed)

  set(script ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake)
  add_custom_command(OUTPUT includes.checked DEPENDS ${files} ${script} COMMENT "Checking what ${name} includes" VERBATIM
    COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" "-DALLOWED=${allowed}" -P ${script}
    COMMAND ${CMAKE_COMMAND} -E touch includes.checked)
  # As one of the library's own sources, the check would make it wait until all that it uses had been linked.
  add_custom_target(trainctl_${name}_includes DEPENDS includes.checked)
  if(ARG_SOURCES)
    add_library(trainctl_${name} STATIC ${ARG_SOURCES})
    target_link_libraries(trainctl_${name} PUBLIC trainctl_settings ${ARG_USES} PRIVATE ${ARG_PRIVATE})
    compile_by_folder(trainctl_${name})
  else()
    add_library(trainctl_${name} INTERFACE)
    target_link_libraries(trainctl_${name} INTERFACE ${ARG_USES})
  endif()
  add_dependencies(trainctl_${name} trainctl_${name}_includes)
  set_target_properties(trainctl_${name} PROPERTIES TRAINCTL_FOLDERS "${allowed}")
endfunction()
