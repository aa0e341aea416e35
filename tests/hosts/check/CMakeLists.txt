opdock_add_plugin(faulty SOURCES
  faulty/device.cc faulty/faulty.cc faulty/gradients.cc faulty/values.cc faulty/vectors.cc)
opdock_add_plugin(tricky SOURCES tricky.cc)
opdock_add_plugin(conditional SOURCES conditional.cc)
target_compile_options(conditional PRIVATE -O0)
target_compile_options(faulty PRIVATE -O1 -w)
target_compile_options(tricky PRIVATE -O1)
