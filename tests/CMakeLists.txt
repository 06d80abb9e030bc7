find_package(GTest REQUIRED)
include(GoogleTest)

# GoogleTest's headers and templates cost more than most files of tests, so a dozen files are compiled as one unit.
# Private names must therefore differ among the files of a target.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 13)

# What the tests and the fuzzer share.
add_library(trainctl_parsers STATIC fuzz/parsers.cpp fuzz/wire.cpp support/sandbox.cpp)
target_link_libraries(trainctl_parsers PUBLIC trainctl_check trainctl_report GTest::gmock)

# The tests that a GPU can run, and what all tests share. trainctl_tests has them with the real CUDA back end, and
# trainctl_sim_tests with simulated cards.
add_library(trainctl_device_tests OBJECT
  backend/finite_differences.cpp
  backend/gpu_tensor_ops_test.cpp
  backend/graphs_test.cpp
  backend/ops_test.cpp
  backend/transfers_test.cpp
  compress/codec_test.cpp
  kvstore/codec_arithmetic_test.cpp
  kvstore/server_test.cpp
  optim/row_sparse_test.cpp
  plan/plain_model.cpp
  plan/pytorch_gradients_test.cpp
  plan/random_graph_test.cpp
  support/backends.cpp
  support/jobs.cpp
  support/plugins.cpp
  support/process.cpp
  train/airbench_test.cpp
  train/cards_test.cpp
  train/fine_tuning_test.cpp
  train/local_steps_test.cpp
  train/pytorch_parity_test.cpp
  train/replicas_test.cpp
  train/sampled_classes_test.cpp
  train/shares_test.cpp
  train/update_test.cpp)
target_link_libraries(trainctl_device_tests PUBLIC
  trainctl_check trainctl_cpu trainctl_experiment trainctl_explain trainctl_parsers GTest::gtest_main)

add_executable(trainctl_tests
  backend/cpu_work_test.cpp
  bench/bench_test.cpp
  doctor/doctor_test.cpp
  explain/explain_test.cpp
  launch/failures_test.cpp
  launch/hosts_test.cpp
  launch/lost_hosts_test.cpp
  launch/signals_test.cpp
  launch/slurm_test.cpp
  comm/group_test.cpp
  comm/link_test.cpp
  compress/plugin_test.cpp
  record/recorder_test.cpp
  data/skipped_test.cpp
  data/fetch_test.cpp
  record/format_test.cpp
  evaluate/inference_test.cpp
  evaluate/photos_test.cpp
  cli/layouts_test.cpp
  cli/limits_test.cpp
  cli/many_classes_test.cpp
  cli/mxnet_test.cpp
  experiment/sweep_test.cpp
  cli/terminal_test.cpp
  cli/train_test.cpp
  checkpoint/safetensors_test.cpp
  os/files_test.cpp
  os/machine_test.cpp
  text/text_test.cpp
  tools/gpu_check_test.cpp
  tools/results_test.cpp
  data/data_test.cpp
  data/downloads_test.cpp
  data/images_test.cpp
  kvstore/staleness_test.cpp
  launch/hostfile_test.cpp
  launch/job_output_test.cpp
  launch/mpirun_test.cpp
  experiment/experiment_test.cpp
  explain/step_model_test.cpp
  fuzz/findings_test.cpp
  models/zoo_test.cpp
  plan/plan_test.cpp
  report/compare_test.cpp
  report/page_test.cpp
  report/study_test.cpp
  support/real_cards.cpp
  checkpoint/snapshot_test.cpp
  checkpoint/weights_test.cpp
  config/options_test.cpp
  config/table_test.cpp
  cli/trust_test.cpp
  comm/sealing_test.cpp
  compress/residuals_test.cpp
  launch/exposure_test.cpp
  train/defaults_test.cpp
  layers/stored_graph_test.cpp
  cli/own_network_test.cpp
  data/mixing_test.cpp
  import/import_test.cpp
  compress/plugin_class_test.cpp
  optim/rounds_test.cpp
  train/automatic_test.cpp
  train/saves_test.cpp
  checkpoint/weight_files_test.cpp
  data/formats_test.cpp
  evaluate/scores_test.cpp)
target_link_libraries(trainctl_tests PRIVATE trainctl_device_tests trainctl_cuda trainctl_evaluate)
# Most of the tests' time goes into compiling them.
target_compile_options(trainctl_parsers PUBLIC $<$<CONFIG:Release>:-O1>)
add_dependencies(trainctl_tests trainctl)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/fixtures ${CMAKE_CURRENT_BINARY_DIR}/fixtures SYMBOLIC)

file(CREATE_LINK ${PROJECT_SOURCE_DIR}/tools/netlab ${PROJECT_BINARY_DIR}/netlab SYMBOLIC)

# Plugins run under the python3 on the PATH. The first one there may not be the one that tools/setup gave NumPy.
string(REPLACE ":" ";" folders "$ENV{PATH}")
file(REMOVE_RECURSE ${CMAKE_CURRENT_BINARY_DIR}/python)
foreach(folder IN LISTS folders)
  execute_process(COMMAND ${folder}/python3 -c "import numpy" RESULT_VARIABLE failed ERROR_QUIET)
  if(failed EQUAL 0)
    file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/python/python3 "#!/bin/sh\nexec '${folder}/python3' \"$@\"\n")
    file(CHMOD ${CMAKE_CURRENT_BINARY_DIR}/python/python3 PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
    break()
  endif()
endforeach()

# The op cases alone, for tools/check-systems to cross-build.
add_executable(trainctl_op_tests EXCLUDE_FROM_ALL
  backend/finite_differences.cpp backend/ops_test.cpp support/backends.cpp support/real_cards.cpp)
target_link_libraries(trainctl_op_tests PRIVATE
  trainctl_check trainctl_cpu trainctl_cuda GTest::gmock GTest::gtest_main $<TARGET_NAME_IF_EXISTS:hwy>)

if(TRAINCTL_SANITIZE)
  set_source_files_properties(cli/limits_test.cpp PROPERTIES COMPILE_DEFINITIONS TRAINCTL_SANITIZED)
  target_sources(trainctl PRIVATE support/sanitizers.cpp)
  target_sources(trainctl_tests PRIVATE support/sanitizers.cpp)
endif()
if(TRAINCTL_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  include(fuzz/Fuzzer.cmake)
endif()
if(HAVE_CPU)
  # On one file alone, so that ccache serves the rest to a build without the CPU back end.
  set_source_files_properties(backend/ops_test.cpp PROPERTIES COMPILE_DEFINITIONS TRAINCTL_HAVE_CPU)
  target_link_libraries(trainctl_device_tests PUBLIC hwy)
endif()
if(HAVE_CUDA)
  target_sources(trainctl_tests PRIVATE backend/cudnn_plans_test.cpp)
  target_link_libraries(trainctl_tests PRIVATE CUDA::cudart_static)
endif()

set(discovery NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 600)
gtest_discover_tests(trainctl_tests TEST_FILTER -OverMpi.*:*gpu* ${discovery})
if(HAVE_CUDA)
  add_subdirectory(sim)
  add_executable(trainctl_sim_tests sim/cublas_test.cpp sim/engines_test.cpp sim/faults_test.cpp sim/first_use_test.cpp sim/rules_test.cpp
    sim/work_test.cpp support/simulated_cards.cpp)
  target_link_libraries(trainctl_sim_tests PRIVATE trainctl_bench trainctl_device_tests trainctl_sim)
  target_compile_definitions(trainctl_sim_tests PRIVATE TRAINCTL_C_COMPILER="${CMAKE_C_COMPILER}")
  set_source_files_properties(sim/rules_test.cpp PROPERTIES COMPILE_OPTIONS -fsanitize=alignment)
  add_dependencies(trainctl_sim_tests trainctl trainctl-sim)
  add_dependencies(trainctl_tests trainctl_sim_tests)
  gtest_discover_tests(trainctl_sim_tests TEST_FILTER *gpu*:Sim* ${discovery})

  add_test(NAME Configuring.ACompilerThatNvccRejectsLeavesTheCpu COMMAND ${CMAKE_COMMAND} -E env CUDAHOSTCXX=false
           ${CMAKE_COMMAND} -S ${PROJECT_SOURCE_DIR} -B rejected-compiler -G ${CMAKE_GENERATOR}
           -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
           "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}" -DCUDAToolkit_ROOT=${CUDAToolkit_BIN_DIR}/..)
  set_tests_properties(Configuring.ACompilerThatNvccRejectsLeavesTheCpu PROPERTIES
    PASS_REGULAR_EXPRESSION "rejects[ \n]+the[ \n]+compiler.*CUDA OFF.*Build files have been written")

  # The same tests on a real card. One test, so that a machine without one has a single skip.
  add_test(NAME OnARealCard COMMAND trainctl_tests --gtest_filter=*gpu* --gtest_brief=1)
  set_tests_properties(OnARealCard PROPERTIES SKIP_REGULAR_EXPRESSION "PASSED  \\] 0 tests" TIMEOUT 3600)
endif()
if(HAVE_MPI)
  add_library(tamper MODULE launch/tamper.cpp)
  target_link_libraries(tamper PRIVATE MPI::MPI_C)
  target_compile_definitions(tamper PRIVATE OMPI_SKIP_MPICXX)
  add_dependencies(trainctl_tests tamper)
  foreach(ranks 3 4)
    add_test(NAME OverMpi.${ranks}Ranks COMMAND ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe -n ${ranks}
             $<TARGET_FILE:trainctl_tests> --gtest_filter=OverMpi.*)
  endforeach()
endif()
if(HAVE_MPI AND HAVE_CPU)
  add_test(NAME Guides COMMAND ${PROJECT_SOURCE_DIR}/tools/check-guides $<TARGET_FILE:trainctl>)
  set_tests_properties(Guides PROPERTIES ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/python)
endif()

add_test(NAME Folders.AnIncludeFromAnUnusedOneFailsTheBuild COMMAND ${CMAKE_COMMAND} -DALLOWED=lib/engine/plan
         -DFILES=${PROJECT_SOURCE_DIR}/lib/engine/plan/program.h -P ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake)
set_tests_properties(Folders.AnIncludeFromAnUnusedOneFailsTheBuild PROPERTIES
  PASS_REGULAR_EXPRESSION "CMake Error.*may[ \n]+not[ \n]+use[ \n]+lib/engine/backend")
