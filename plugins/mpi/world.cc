#include "mpi/world.h"

#include <opdock/error.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>
#include <utility>

#include "common/watchdog/watchdog.h"

namespace opdock::mpi {
namespace {

// Paces a loop that polls. A short wait spins; a long one sleeps, and so leaves the core to the
// ranks that are late.
class Patience {
 public:
  explicit Patience(double timeout) : timeout_(timeout) {}

  // False once the time is up.
  bool wait() {
    if (++polls_ < free_polls) return true;
    const auto now = Clock::now();
    // A long gap means that this process was suspended, and perhaps the whole job.
    if (polls_ > free_polls) waited_ += std::min(Seconds(now - last_), Seconds(1));
    last_ = now;
    if (waited_ > Seconds(2e-3)) std::this_thread::sleep_for(std::min(waited_ / 64, Seconds(2e-3)));
    return waited_ < timeout_;
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  static constexpr int64_t free_polls = 64;  // reading the clock takes as long as a poll

  Seconds timeout_;
  Seconds waited_{};
  Clock::time_point last_;
  int64_t polls_ = 0;
};

}  // namespace

void check(int status, const char* function) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> message{};
  int length = 0;
  MPI_Error_string(status, message.data(), &length);
  fail(ErrorCode::failed, function, ": ", std::string_view(message.data(), length));
}

bool has_finalized() {
  int flag = 0;
  MPI_Finalized(&flag);
  return flag != 0;
}

World::World(MPI_Comm parent, double timeout) : timeout_(timeout), requests_(1) {
  const watchdog::Deadline deadline("MPI_Comm_dup", timeout);
  check(MPI_Comm_dup(parent, &comm_), "MPI_Comm_dup");
  check(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  check(MPI_Comm_rank(comm_, &rank_), "MPI_Comm_rank");
  check(MPI_Comm_size(comm_, &size_), "MPI_Comm_size");
  has_left_.resize(size_);
  check(MPI_Irecv(other_cause_.data(), static_cast<int>(other_cause_.size()) - 1, MPI_BYTE,
                  MPI_ANY_SOURCE, abandon_tag, comm_, requests_.data()),
        "MPI_Irecv");
}

void World::call_roll(const OpdockRollCall& roll_call) {
  if (has_finalized()) fail(ErrorCode::failed, "MPI has been finalized");
  timeout_ = roll_call.timeout;
  note_.assign(roll_call.note.data, roll_call.note.size);
  requests_.resize(1);
  requests_.resize(1 + 2 * roll_call.rank_count, MPI_REQUEST_NULL);
  try {
    for (size_t i = 0; i < roll_call.rank_count; ++i) {
      const int other = roll_call.ranks[i];
      char* place = roll_call.notes + i * roll_call.capacity;
      if (other == rank_) {
        note_.copy(place, note_.size());
        continue;
      }
      // The receive comes first. In the other order, an exchange of 1 MiB that follows the roll
      // call takes a quarter longer on Open MPI's shared memory.
      check(MPI_Irecv(place, static_cast<int>(roll_call.capacity), MPI_BYTE, other, note_tag, comm_,
                      &requests_[1 + 2 * i]),
            "MPI_Irecv");
      check(MPI_Isend(note_.data(), static_cast<int>(note_.size()), MPI_BYTE, other, note_tag,
                      comm_, &requests_[2 + 2 * i]),
            "MPI_Isend");
    }
    await_notes(roll_call);
  } catch (const Error&) {
    give_up_requests(roll_call.rank_count);
    throw;
  }
}

void World::await_notes(const OpdockRollCall& roll_call) {
  statuses_.resize(requests_.size());
  completed_.resize(requests_.size());
  Patience patience(roll_call.timeout);
  for (size_t pending = 2 * (roll_call.rank_count - 1); pending > 0;) {
    int count = 0;
    check(MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count,
                       completed_.data(), statuses_.data()),
          "MPI_Testsome");
    int leaver = -1;
    for (int i = 0; i < count; ++i) {
      if (completed_[i] % 2 == 1 && is_farewell(statuses_[i])) leaver = statuses_[i].MPI_SOURCE;
    }
    // Even with all notes in: a rank that has sent its own may have stopped waiting since.
    if (requests_[0] == MPI_REQUEST_NULL) {
      has_failed_ = true;
      fail(ErrorCode::failed, other_cause_.data());
    }
    if (leaver >= 0) fail(ErrorCode::failed, "rank ", leaver, " has left the job");
    pending -= count;
    if (count > 0 || patience.wait()) continue;

    std::string missing;
    for (size_t i = 0; i < roll_call.rank_count; ++i) {
      if (requests_[1 + 2 * i] == MPI_REQUEST_NULL && requests_[2 + 2 * i] == MPI_REQUEST_NULL)
        continue;
      missing += text(missing.empty() ? "" : ", ", "rank ", roll_call.ranks[i]);
    }
    fail(ErrorCode::failed, missing, " did not come within the time limit of ", roll_call.timeout,
         " s; a rank may be dead, stopped, or in another collective");
  }
}

bool World::is_farewell(const MPI_Status& status) {
  int size = 0;
  MPI_Get_count(&status, MPI_BYTE, &size);
  if (size == 0) has_left_[status.MPI_SOURCE] = true;
  return size == 0;
}

void World::give_up_requests(size_t rank_count) {
  for (size_t i = 0; i < rank_count; ++i) {
    if (MPI_Request& receive = requests_[1 + 2 * i]; receive != MPI_REQUEST_NULL) {
      MPI_Status status;
      int was_cancelled = 1;
      MPI_Cancel(&receive);
      if (MPI_Wait(&receive, &status) == MPI_SUCCESS) MPI_Test_cancelled(&status, &was_cancelled);
      if (was_cancelled == 0) is_farewell(status);
    }
    if (MPI_Request& send = requests_[2 + 2 * i]; send != MPI_REQUEST_NULL) MPI_Request_free(&send);
  }
}

void World::send_to_all(const std::string& message, int tag) {
  for (int other = 0; other < size_; ++other) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (other != rank_ && MPI_Isend(message.data(), static_cast<int>(message.size()), MPI_BYTE,
                                    other, tag, comm_, &request) == MPI_SUCCESS) {
      MPI_Request_free(&request);
    }
  }
}

void World::abandon(const char* cause) {
  // If another rank has given up first, it has told all.
  if (std::exchange(has_failed_, true) || has_finalized()) return;
  own_cause_ = text("rank ", rank_, " has given up: ", cause).substr(0, other_cause_.size() - 1);
  send_to_all(own_cause_, abandon_tag);
}

void World::leave() {
  if (has_left_[rank_] || has_finalized()) return;
  has_left_[rank_] = true;
  send_to_all({}, note_tag);
}

void World::await_others(bool is_urgent) {
  constexpr double time_to_report = 5;
  const double limit = is_urgent ? time_to_report : has_failed_ ? timeout_ : INFINITY;
  Patience patience(limit);
  std::vector<char> unread;
  while (std::ranges::count(has_left_, false) > 0) {
    int has_come = 0;
    MPI_Status status;
    if (MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_, &has_come, &status) != MPI_SUCCESS) return;
    if (has_come != 0) {
      unread.resize(other_cause_.size());
      MPI_Recv(unread.data(), static_cast<int>(unread.size()), MPI_BYTE, status.MPI_SOURCE,
               status.MPI_TAG, comm_, MPI_STATUS_IGNORE);
      is_farewell(status);
    } else if (!patience.wait()) {
      const auto other = std::ranges::find(has_left_, false) - has_left_.begin();
      watchdog::end_process(text("rank ", rank_, " is exiting after an error, and rank ", other,
                                 " has not followed within ", limit, " s"));
    }
  }
  if (requests_[0] == MPI_REQUEST_NULL) return;
  MPI_Cancel(requests_.data());
  MPI_Wait(requests_.data(), MPI_STATUS_IGNORE);
}

}  // namespace opdock::mpi
