// MPI's start and end in this process, whether the program sees to those or leaves them to us.
#pragma once

#include "mpi/world.h"

namespace opdock::mpi {

// Starts MPI if nobody has. The world lasts until MPI is finalized.
World& join(const OpdockJoining& joining);

}  // namespace opdock::mpi
