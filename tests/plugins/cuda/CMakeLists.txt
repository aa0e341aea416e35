if(OPDOCK_HAS_CUDA)
  opdock_add_test(cuda_indexing_test SOURCES indexing_test.cc LIBRARIES opdock::sdk CUDA::toolkit)
  target_include_directories(cuda_indexing_test PRIVATE "${PROJECT_SOURCE_DIR}/plugins")
endif()
