cmake_minimum_required(VERSION 3.18)
project(ricci VERSION 0.1.0 LANGUAGES C DESCRIPTION "Formulas in index notation, compiled to fused CPU and GPU kernels")
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

option(RICCI_BUILD_TESTS "Build the C tests and the example" OFF)
option(RICCI_BUILD_PYTHON "Also build the Python extension, without installing it" OFF)
option(RICCI_WARNINGS_AS_ERRORS "Stop at a compiler warning" OFF)
set(RICCI_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra $<$<BOOL:${RICCI_WARNINGS_AS_ERRORS}>:-Werror>)
if(RICCI_SANITIZE)
  add_compile_options(-fsanitize=${RICCI_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${RICCI_SANITIZE})
endif()
find_package(Threads REQUIRED)

function(embed table key)
  set(output ${PROJECT_BINARY_DIR}/${table}.c)
  add_custom_command(OUTPUT ${output} DEPENDS ${ARGN} cmake/embed.cmake VERBATIM
    COMMAND ${CMAKE_COMMAND} -DTABLE=${table} -DKEY=${key} "-DFILES=${ARGN}" -DOUTPUT=${output}
            -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  target_sources(ricci_objects PRIVATE ${output})
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
list(FILTER sources EXCLUDE REGEX "/kernels/[^/]*$")
file(GLOB skeletons CONFIGURE_DEPENDS src/backend/*/kernels/* src/data/kernels/* src/solve/kernels/*)
file(GLOB formulas CONFIGURE_DEPENDS formulas/*.ricci)

add_library(ricci_objects OBJECT ${sources})
embed(embedded_kernels NAME ${skeletons})
embed(embedded_formulas NAME_WE ${formulas})
target_include_directories(ricci_objects PUBLIC include PRIVATE src)
target_compile_definitions(ricci_objects PUBLIC _GNU_SOURCE PRIVATE _REENTRANT RICCI_VERSION="${PROJECT_VERSION}")
target_link_libraries(ricci_objects PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})
# The solver's loops are marked for vector code. This needs no OpenMP library, and NaN keeps its meaning.
# Some of them stay scalar, which Clang would warn of.
file(GLOB_RECURSE solver_sources CONFIGURE_DEPENDS src/solve/*.c)
set_source_files_properties(${solver_sources} PROPERTIES COMPILE_OPTIONS
  "-fopenmp-simd;-fno-math-errno;-fno-trapping-math;$<$<C_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>")

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(ricci_cli ${cli_sources})
set_target_properties(ricci_cli PROPERTIES OUTPUT_NAME ricci)
target_link_libraries(ricci_cli PRIVATE ricci_objects)

if(SKBUILD OR RICCI_BUILD_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)
  file(GLOB python_sources CONFIGURE_DEPENDS bindings/python/native/*.c)
  python_add_library(_native MODULE USE_SABI 3.11 WITH_SOABI ${python_sources})
  target_link_libraries(_native PRIVATE ricci_objects)
endif()
if(SKBUILD)
  install(TARGETS _native DESTINATION ricci)
  install(TARGETS ricci_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

add_library(ricci SHARED $<TARGET_OBJECTS:ricci_objects>)
add_library(ricci::ricci ALIAS ricci)
target_link_libraries(ricci PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
# Worker threads run its code for the life of the process.
target_link_options(ricci PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)
target_include_directories(ricci INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(ricci PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

install(TARGETS ricci EXPORT ricci)
install(TARGETS ricci_cli)
install(DIRECTORY include/ricci TYPE INCLUDE)
install(FILES ${formulas} DESTINATION ${CMAKE_INSTALL_DATADIR}/ricci/formulas)
install(EXPORT ricci NAMESPACE ricci:: FILE ricci-config.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/ricci)
write_basic_package_version_file(ricci-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/ricci-config-version.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/ricci)
# Relative paths let the installed tree move, and `cmake --install --prefix` choose its place.
file(RELATIVE_PATH RICCI_PREFIX_FROM_PKGCONFIG ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH RICCI_HEADERS_FROM_PKGCONFIG ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/ricci.pc.in ricci.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ricci.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(RICCI_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
  add_subdirectory(tests/fuzz)
endif()
