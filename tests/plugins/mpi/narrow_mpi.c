/* The mpi plugin, as if MPI could count only to 50. */

#include <dlfcn.h>
#include <opdock/ext/communicators.h>

enum { most = 50 };

static const OpdockHost* real_host;
static OpdockCommunicatorDef real;

static OpdockError* transfer(void* group, const OpdockHost* host, const OpdockTransfer* given) {
  if (given->count > most) return host->create_error(OPDOCK_ERROR_FAILED, "the count overflows");
  return real.transfer(group, host, given);
}

static void add_communicator(OpdockRegistrar* registrar, const OpdockCommunicatorDef* given) {
  OpdockCommunicatorDef narrow = real = *given;
  narrow.max_count = most;
  narrow.transfer = transfer;
  const OpdockCommunicatorsExtension* table =
      real_host->find_extension(OPDOCK_EXTENSION_COMMUNICATORS);
  table->add_communicator(registrar, &narrow);
}

static const void* find_extension(const char* name) {
  static const OpdockCommunicatorsExtension table = {sizeof table, add_communicator};
  (void)name;
  return &table;
}

OpdockError* opdock_plugin_init(const OpdockHost* host, OpdockRegistrar* registrar) {
  void* library = dlopen(MPI_PLUGIN, RTLD_NOW);
  if (library == NULL) return host->create_error(OPDOCK_ERROR_NOT_FOUND, dlerror());
  real_host = host;
  OpdockHost changed = *host;
  changed.find_extension = find_extension;
  return ((OpdockPluginEntry)dlsym(library, "opdock_plugin_init"))(&changed, registrar);
}
