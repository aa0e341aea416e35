#include "hosts/python/native/runtime_handle.h"

#include <opdock/c_api/mapping.h>
#include <opdock/host.h>

#include <memory>
#include <vector>

namespace opdock::python {
namespace {

constinit Import report_messages("opdock._errors", "report_messages");

// The queue is bounded, because a program that calls ops only through an engine never drains it.
constexpr size_t most_messages = 10'000;

nb::list op_names(const RuntimeHandle& runtime) {
  Outputs holder(1);
  Value& list = holder.values()[0];
  check(opdock_runtime_op_names(runtime.raw(), &list));
  nb::list names;
  for (const OpdockValue& name : Span<OpdockValue>(list.as.list.data, list.as.list.size)) {
    names.append(to_str({name.as.string.data, name.as.string.size}));
  }
  return names;
}

nb::list mappings(const RuntimeHandle& runtime) {
  const OpdockMappingList* list = nullptr;
  check(opdock_runtime_list_mappings(runtime.raw(), &list));
  const std::shared_ptr<const OpdockMappingList> owned(list, opdock_mapping_list_release);
  nb::list pairs;
  for (size_t i = 0; i < list->mapping_count; ++i) {
    pairs.append(
        nb::make_tuple(to_str(list->mappings[i]->dialect), to_str(list->mappings[i]->type)));
  }
  return pairs;
}

// A tuple for each file, which opdock._files reads.
nb::list describe_files(const OpdockFileList* list) {
  nb::list files;
  for (const OpdockFileInfo* file : FileList(list)) {
    nb::list notes;
    for (size_t i = 0; i < file->note_count; ++i) notes.append(to_str(file->notes[i]));
    files.append(nb::make_tuple(file->kind, file->change, file->status,
                                own(PyUnicode_DecodeFSDefault(file->path)), to_str(file->plugin),
                                to_str(file->plugin_version), file->digest, to_str(file->cause),
                                to_str(file->remedy), nb::tuple(notes)));
  }
  return files;
}

nb::list list_files(const RuntimeHandle& runtime) {
  const OpdockFileList* list = nullptr;
  check(without_gil([&] { return opdock_runtime_list_files(runtime.raw(), &list); }));
  return describe_files(list);
}

nb::list reload(RuntimeHandle& runtime) {
  const OpdockFileList* list = nullptr;
  OpdockError* error =
      without_gil([&] { return opdock_runtime_reload_with_changes(runtime.raw(), &list); });
  nb::list changes = error == nullptr ? describe_files(list) : nb::list();
  runtime.finish(error);
  return changes;
}

}  // namespace

RuntimeHandle::RuntimeHandle(const nb::list& directories, int32_t threads, bool isolated,
                             nb::handle lock) {
  std::vector<const char*> paths;
  for (const nb::handle path : directories) paths.push_back(nb::cast<nb::bytes>(path).c_str());
  const OpdockRuntimeOptions options{
      .struct_size = sizeof options,
      .flags = isolated ? uint32_t{OPDOCK_RUNTIME_ISOLATED} : 0,
      .directories = paths.data(),
      .directory_count = paths.size(),
      .threads = threads,
      .log = log,
      .log_user = this,
      .lock = lock.is_none() ? nullptr : nb::cast<nb::bytes>(lock).c_str()};
  try {
    run([&] { return opdock_runtime_create(&options, &raw_); });
  } catch (const std::exception&) {
    opdock_runtime_destroy(raw_);  // it exists if a warning was raised as an error
    throw;
  }
}

RuntimeHandle::~RuntimeHandle() {
  if (Py_IsInitialized() == 0) return;  // the process is ending, and needs no help with that
  opdock_runtime_destroy(raw_);
  take_messages();
}

void RuntimeHandle::log(void* user, int32_t level, const char* text) noexcept {
  auto& self = *static_cast<RuntimeHandle*>(user);
  if (self.logged_++ >= most_messages) return;
  try {
    auto* message = new Message{level, text, self.newest_.load()};
    while (!self.newest_.compare_exchange_weak(message->older, message)) {
    }
  } catch (const std::bad_alloc&) {
    return;
  }
}

nb::list RuntimeHandle::take_messages() {
  nb::list messages;
  for (std::unique_ptr<Message> message(newest_.exchange(nullptr)); message != nullptr;
       message.reset(message->older)) {
    messages.append(nb::make_tuple(message->level, to_str(message->text)));
  }
  messages.reverse();
  if (const size_t logged = logged_.exchange(0); logged > most_messages) {
    const std::string note = text(logged - most_messages, " more messages were dropped");
    messages.append(nb::make_tuple(int32_t{OPDOCK_LOG_WARNING}, to_str(note)));
  }
  return messages;
}

void RuntimeHandle::report(OpdockError* error) {
  std::unique_ptr<OpdockError, void (*)(OpdockError*)> owned(error, opdock_error_release);
  report_messages(take_messages());
  check(owned.release());
}

void define_runtime(nb::module_& module) {
  nb::class_<RuntimeHandle>(module, "RuntimeHandle", nb::is_weak_referenceable())
      .def(nb::init<const nb::list&, int32_t, bool, nb::handle>(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("load",
           [](RuntimeHandle& self, const nb::bytes& path) {
             self.run([&, file = path.c_str()] { return opdock_runtime_load(self.raw(), file); });
           })
      .def("unload",
           [](RuntimeHandle& self, const nb::bytes& path) {
             self.run([&, file = path.c_str()] { return opdock_runtime_unload(self.raw(), file); });
           })
      .def("reload", reload)
      .def("generation",
           [](const RuntimeHandle& self) { return opdock_runtime_generation(self.raw()); })
      .def("address",
           [](const RuntimeHandle& self) { return reinterpret_cast<uintptr_t>(self.raw()); })
      .def("report_messages", [](RuntimeHandle& self) { self.finish(nullptr); })
      .def("files", list_files)
      .def("mappings", mappings)
      .def("op_names", op_names);
}

}  // namespace opdock::python
