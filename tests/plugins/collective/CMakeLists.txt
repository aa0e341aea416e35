# ctest runs it as a world of one, and test_collectives.py under mpirun.
opdock_add_test(collectives_test SOURCES collectives_test.cc LIBRARIES opdock)
add_dependencies(collectives_test collective)
