// The communicators that come with opdock. They lie outside the plugin directories, since they link
// libraries that most machines lack, and are loaded when a job first needs them.
#pragma once

#include "hosts/api/runtime.h"

namespace opdock::api {

void provide_communicators(OpdockRuntime& runtime);

}  // namespace opdock::api
