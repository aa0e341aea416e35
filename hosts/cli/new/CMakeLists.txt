target_sources(opdock_cli PRIVATE new.cc)

file(GLOB templates CONFIGURE_DEPENDS template/*.in)
opdock_install_files(share/opdock/template ${templates})
