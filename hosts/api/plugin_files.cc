// c_api/runtime.h: where plugins come from.
#include <opdock/c_api.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/error.h"
#include "hosts/api/runtime.h"

namespace {

using opdock::loader::FileKind;
using opdock::loader::FileStatus;
using opdock::loader::Status;

static_assert(static_cast<int>(FileKind::lock) == OPDOCK_FILE_LOCK);
static_assert(static_cast<int>(Status::library) == OPDOCK_STATUS_LIBRARY);

// An OpdockFileList that owns the strings and arrays that it points to.
class OwnedFileList : public OpdockFileList {
 public:
  explicit OwnedFileList(std::vector<FileStatus> statuses, const std::vector<int64_t>& changes = {})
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
                   .digest = file.digest.c_str(),
                   .change = changes.empty() ? int64_t{OPDOCK_CHANGE_NONE} : changes[i]};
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

// The plugin of that name which is serving, or null.
const FileStatus* find_serving(const std::vector<FileStatus>& files, const std::string& name) {
  const auto found = std::ranges::find_if(files, [&](const FileStatus& file) {
    return file.plugin == name &&
           (file.status == Status::in_use || file.status == Status::outdated);
  });
  return found != files.end() && !name.empty() ? &*found : nullptr;
}

OwnedFileList* list_changes(const std::vector<FileStatus>& before,
                            const std::vector<FileStatus>& after) {
  std::vector<FileStatus> files;
  std::vector<int64_t> changes;
  const auto add = [&](const FileStatus& file, int64_t change) {
    files.push_back(file);
    changes.push_back(change);
  };
  for (const FileStatus& file : after) {
    if (file.is_rejected()) add(file, OPDOCK_CHANGE_REJECTED);
    if (find_serving(after, file.plugin) != &file) continue;
    const FileStatus* old = find_serving(before, file.plugin);
    if (old == nullptr) add(file, OPDOCK_CHANGE_ADDED);
    if (old != nullptr && old->digest != file.digest) add(file, OPDOCK_CHANGE_REPLACED);
  }
  for (const FileStatus& file : before) {
    if (find_serving(before, file.plugin) == &file && find_serving(after, file.plugin) == nullptr) {
      add(file, OPDOCK_CHANGE_REMOVED);
    }
  }
  return new OwnedFileList(std::move(files), changes);
}

}  // namespace

OpdockError* opdock_runtime_reload_with_changes(OpdockRuntime* runtime,
                                                const OpdockFileList** changes) {
  return opdock::core::catch_errors([&] {
    const auto [before, after] = runtime->loader.reload_and_list_files();
    *changes = list_changes(before, after);
  });
}

OpdockError* opdock_runtime_list_files(const OpdockRuntime* runtime, const OpdockFileList** list) {
  return opdock::core::catch_errors([&] { *list = new OwnedFileList(runtime->loader.files()); });
}

void opdock_file_list_release(const OpdockFileList* list) {
  delete static_cast<const OwnedFileList*>(list);
}
