#include "mpi/session.h"

#include <opdock/error.h>
#include <unistd.h>

#include <cstdlib>
#include <list>
#include <mutex>

#include "common/watchdog/watchdog.h"

namespace opdock::mpi {
namespace {

struct Session {
  std::mutex mutex;
  std::list<World> worlds;
  pid_t process = getpid();
  int exit_status = 0;
};

// Never destroyed: MPI may be finalized by any exit handler.
Session& session() {
  static auto* const instance = new Session();
  return *instance;
}

// MPI_Finalize first deletes the attributes of MPI_COMM_SELF, while all of MPI still works.
int before_finalize(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*extra*/) {
  for (World& world : session().worlds) world.leave();
  for (World& world : session().worlds) world.await_others(session().exit_status != 0);
  return MPI_SUCCESS;
}

void finalize_at_exit(int status, void* /*user*/) {
  if (getpid() != session().process || has_finalized()) return;
  session().exit_status = status;
  MPI_Finalize();
}

MPI_Comm adopted_communicator(int64_t number) {
  MPI_Comm comm = MPI_Comm_f2c(static_cast<MPI_Fint>(number));
  require(comm != MPI_COMM_NULL && comm != MPI_Comm{},
          "the communicator to adopt is null or freed");
  int is_inter = 0;
  check(MPI_Comm_test_inter(comm, &is_inter), "MPI_Comm_test_inter");
  require(is_inter == 0, "an intercommunicator can't be adopted");
  return comm;
}

}  // namespace

World& join(const OpdockJoining& joining) {
  const std::scoped_lock lock(session().mutex);
  if (has_finalized()) fail(ErrorCode::failed, "MPI has been finalized, and can't start again");
  int has_started = 0;
  MPI_Initialized(&has_started);
  if (has_started == 0) {
    require(joining.adopted == nullptr,
            "there is no communicator to adopt: MPI has not been started, or the program uses "
            "another MPI library than opdock was built with");
    const watchdog::Deadline deadline("MPI_Init", joining.timeout);
    int provided = 0;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided), "MPI_Init_thread");
    on_exit(finalize_at_exit, nullptr);
  }
  MPI_Comm parent =
      joining.adopted != nullptr ? adopted_communicator(*joining.adopted) : MPI_COMM_WORLD;
  if (session().worlds.empty()) {
    int key = 0;
    check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, before_finalize, &key, nullptr),
          "MPI_Comm_create_keyval");
    check(MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr), "MPI_Comm_set_attr");
  }
  return session().worlds.emplace_back(parent, joining.timeout);
}

}  // namespace opdock::mpi
