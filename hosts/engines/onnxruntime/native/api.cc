#include "hosts/engines/onnxruntime/native/api.h"

#include <cstring>

namespace opdock::onnxruntime {

// Asking for a version that is not there would print a complaint.
Api::Api(const OrtApiBase& base)
    : release_(base.GetVersionString()), table_(is_from("1.24") ? base.GetApi(version) : nullptr) {}

bool Api::is_from(const char* release) const { return strverscmp(release_, release) >= 0; }

bool Api::succeeds(OrtStatus* status) const {
  const Owned<OrtStatus> owned(status, table_->ReleaseStatus);
  return status == nullptr;
}

void Api::rethrow(OrtStatus* status) const {
  const Owned<OrtStatus> owned(status, table_->ReleaseStatus);
  const bool is_invalid = table_->GetErrorCode(status) == ORT_INVALID_ARGUMENT;
  throw Error(is_invalid ? ErrorCode::invalid_argument : ErrorCode::failed,
              table_->GetErrorMessage(status));
}

OrtStatus* Api::current_status() const noexcept {
  try {
    throw;
  } catch (const Error& error) {
    OrtErrorCode code = ORT_FAIL;
    if (error.code() == ErrorCode::invalid_argument) code = ORT_INVALID_ARGUMENT;
    if (error.code() == ErrorCode::unimplemented) code = ORT_NOT_IMPLEMENTED;
    return table_->CreateStatus(code, error.what());
  } catch (const std::exception& error) {
    return table_->CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace opdock::onnxruntime
