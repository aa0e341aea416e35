// c_api/runtime.h: where plugins come from.
#include <opdock/c_api.h>

#include <utility>
#include <vector>

#include "core/base/error.h"
#include "hosts/api/runtime.h"

namespace {

using opdock::loader::FileKind;
using opdock::loader::FileStatus;
using opdock::loader::Status;

static_assert(static_cast<int>(FileKind::cache) == OPDOCK_FILE_CACHE);
static_assert(static_cast<int>(Status::library) == OPDOCK_STATUS_LIBRARY);

// An OpdockFileList that owns the strings and arrays that it points to.
class OwnedFileList : public OpdockFileList {
 public:
  explicit OwnedFileList(std::vector<FileStatus> statuses)
      : statuses_(std::move(statuses)), notes_(statuses_.size()), infos_(statuses_.size()) {
    for (size_t i = 0; i < statuses_.size(); ++i) {
      const FileStatus& file = statuses_[i];
      for (const std::string& note : file.notes) notes_[i].push_back(note.c_str());
      infos_[i] = {.struct_size = sizeof(OpdockFileInfo),
                   .kind = static_cast<int32_t>(file.kind),
                   .status = static_cast<int32_t>(file.status),
                   .is_open = file.is_open,
                   .path = file.path.c_str(),
                   .origin = file.origin.c_str(),
                   .plugin = file.plugin.c_str(),
                   .plugin_version = file.version.c_str(),
                   .cause = file.problem.cause.c_str(),
                   .remedy = file.problem.remedy.c_str(),
                   .notes = notes_[i].data(),
                   .note_count = notes_[i].size(),
                   .digest = file.digest.c_str()};
      pointers_.push_back(&infos_[i]);
    }
    struct_size = sizeof(OpdockFileList);
    files = pointers_.data();
    file_count = pointers_.size();
  }

 private:
  std::vector<FileStatus> statuses_;
  std::vector<std::vector<const char*>> notes_;
  std::vector<OpdockFileInfo> infos_;
  std::vector<const OpdockFileInfo*> pointers_;
};

}  // namespace

OpdockError* opdock_runtime_list_files(const OpdockRuntime* runtime, const OpdockFileList** list) {
  return opdock::core::catch_errors([&] { *list = new OwnedFileList(runtime->loader.files()); });
}

void opdock_file_list_release(const OpdockFileList* list) {
  delete static_cast<const OwnedFileList*>(list);
}
