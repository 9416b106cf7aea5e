add_executable(test_api test_api.c)
target_link_libraries(test_api PRIVATE ricci::ricci m Threads::Threads)
add_test(NAME api COMMAND test_api)

add_executable(test_fit test_fit.c)
target_link_libraries(test_fit PRIVATE ricci::ricci m)
add_test(NAME fit COMMAND test_fit)

add_executable(test_ragged test_ragged.c)
target_link_libraries(test_ragged PRIVATE ricci::ricci)
add_test(NAME ragged COMMAND test_ragged)

# The library and the command line are linked in, so that their allocations can be made to fail.
add_library(command_line OBJECT ${cli_sources})
target_compile_definitions(command_line PRIVATE main=command_line)
target_link_libraries(command_line PRIVATE ricci_objects)
add_executable(test_allocations test_allocations.c failing.c)
target_include_directories(test_allocations PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_allocations PRIVATE ricci_objects command_line)
foreach(name malloc calloc aligned_alloc strdup realpath fdopen allocate list_reserve cuda_allocate cuda_allocate_pinned)
  target_link_options(test_allocations PRIVATE LINKER:--wrap=${name})
endforeach()
add_test(NAME allocations COMMAND test_allocations)

add_executable(test_threads test_threads.c)
target_link_libraries(test_threads PRIVATE ricci::ricci m Threads::Threads)
add_test(NAME threads COMMAND test_threads)

add_executable(example_distances ${PROJECT_SOURCE_DIR}/examples/distances.c)
target_link_libraries(example_distances PRIVATE ricci::ricci)
add_test(NAME example COMMAND example_distances)
set_tests_properties(example PROPERTIES PASS_REGULAR_EXPRESSION "^0,5,10\n5,0,5\n$")

add_executable(example_training ${PROJECT_SOURCE_DIR}/examples/train_blstm.c)
target_link_libraries(example_training PRIVATE ricci::ricci m)
add_test(NAME training COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_training $<TARGET_FILE:example_training> --epochs 4)

add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_install ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR}
                              ${PROJECT_SOURCE_DIR}/examples/distances.c "${RICCI_SANITIZE}")

find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
  add_executable(test_mpi test_mpi.c)
  target_link_libraries(test_mpi PRIVATE ricci::ricci MPI::MPI_C m)
  add_test(NAME mpi COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:test_mpi>)
  # MPI keeps memory of its own to the end.
  set_tests_properties(mpi PROPERTIES TIMEOUT 300
    ENVIRONMENT "ASAN_OPTIONS=detect_leaks=0;OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")
else()
  add_test(NAME mpi COMMAND ${CMAKE_COMMAND} -E echo "there is no MPI")
  set_tests_properties(mpi PROPERTIES SKIP_REGULAR_EXPRESSION "no MPI")
endif()
