# Plans are plain data, so this needs no CUDA toolkit.
opdock_add_test(gemm_plan_test
  SOURCES gemm_plan_test.cc "${PROJECT_SOURCE_DIR}/plugins/cuda/contraction/gemm_plan.cc"
  LIBRARIES opdock_einsum)
