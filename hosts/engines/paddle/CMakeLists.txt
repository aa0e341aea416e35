opdock_install_python()
