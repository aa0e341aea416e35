#include "loader/probe/load_check.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "core/registry/plugin.h"
#include "loader/base/permissions.h"
#include "loader/cache/private_copy.h"
#include "loader/elf/dynamic_linker.h"

namespace opdock::loader {
namespace {

namespace fs = std::filesystem;

constexpr const char* check_constructors =
    "fix its constructors: a plugin's static objects should do no work";

bool has_other_threads() {
  std::error_code error;
  return std::distance(fs::directory_iterator("/proc/self/task", error), {}) > 1;
}

// If every library that the plugin needs is already loaded, a crash while loading must be the
// plugin's own fault.
bool needs_nothing_new(const ElfImage& image) {
  return std::ranges::none_of(image.needed(),
                              [](const std::string& name) { return loaded_file(name).empty(); });
}

// Every file that the linker consults to find the library `name`. Installing the library changes
// one of them, which makes the report out of date.
std::vector<Library> search_locations(const std::string& name, const ElfImage& image) {
  std::vector<std::string> paths = {name.find('/') == std::string::npos ? "/etc/ld.so.cache"
                                                                        : name};
  for (const auto& directories : {image.search_path(), common_search_path()}) {
    for (const std::string& directory : directories) paths.push_back(text(directory, '/', name));
  }
  std::vector<Library> locations;
  locations.reserve(paths.size());
  for (const std::string& path : paths) locations.push_back({path, stamp_of(path)});
  return locations;
}

// Each step first sets the verdict that applies if the step fails, and then adds to the report.
class LoadCheck {
 public:
  LoadCheck(const ProbeRequest& request, const Cache& cache, const Checkpoint& checkpoint)
      : file_(request.path),
        locked_digest_(request.sha256),
        cache_(cache),
        checkpoint_(checkpoint) {}

  Report run() {
    try {
      const PrivateCopy copy = make_copy(read());
      load(copy);
      run_entry();
      unload();
      report_.verdict = Verdict::accepted;
      report_.problem = {};
    } catch (const Rejection& rejection) {
      report_.problem = rejection.problem();
    } catch (const std::exception& error) {
      report_.verdict = Verdict::rejected_for_now;
      report_.problem = {text("it can't be examined: ", error.what())};
    }
    return report_;
  }

 private:
  void begin_phase(Verdict verdict, const char* phase, const char* remedy) {
    report_.verdict = verdict;
    report_.problem = {phase, remedy};
    checkpoint_(report_);
  }

  std::string read() try {
    const Stamp stamp = stamp_of(file_);
    const bool was_settled = is_settled(stamp);
    std::string bytes = read_file(file_).bytes;
    if (stamp_of(file_) != stamp) reject("it is still being written", "reload when it is whole");
    report_.stamp = stamp;
    if (!was_settled) report_.unsettled_digest = digest(bytes);
    report_.sha256 = sha256(bytes);
    if (Problem problem = check_locked_digest(locked_digest_, report_.sha256)) {
      throw Rejection(std::move(problem));
    }
    return bytes;
  } catch (const std::system_error& error) {
    reject("it can't be read: " + error.code().message());
  }

  PrivateCopy make_copy(std::string bytes) {
    report_.verdict = Verdict::rejected;
    PrivateCopy copy(file_, std::move(bytes));
    const ElfImage& image = copy.image();
    if (!image.exports(entry_symbol)) {
      report_.verdict = Verdict::no_entry;
      reject(text("it has no entry symbol ", entry_symbol),
             "define the plugin with OPDOCK_PLUGIN, or move the file out of the plugin directory");
    }
    report_.copy_digest = copy.digest();
    report_.has_thread_destructors =
        image.imports("__cxa_thread_atexit") || image.imports("__cxa_thread_atexit_impl");
    return copy;
  }

  void load(const PrivateCopy& copy) {
    const ElfImage& image = copy.image();
    begin_phase(needs_nothing_new(image) ? Verdict::rejected : Verdict::rejected_for_now,
                "while it was being loaded", check_constructors);
    const size_t known = loaded_files().size();
    const bool had_other_threads = has_other_threads();
    try {
      library_ = copy.open(cache_, /*never_unload=*/false);
    } catch (const Rejection& rejection) {
      // Copying and linking also fail for want of disk space, memory or descriptors.
      report_.verdict = Verdict::rejected_for_now;
      for (const std::string& name : image.needed()) {
        if (rejection.problem() != missing_library(name)) continue;
        report_.verdict = Verdict::rejected;
        report_.libraries = search_locations(name, image);
      }
      throw;
    }
    report_.starts_threads = has_other_threads() && !had_other_threads;

    // The first new file is the copy itself, and the rest are the libraries that were loaded for
    // it.
    const std::vector<std::string> files = loaded_files();
    const std::vector<std::string> own_directories = image.search_path();
    for (size_t i = known + 1; i < files.size(); ++i) {
      const Stamp directory = stamp_of(std::string(directory_name(files[i])));
      const bool is_bundled = std::ranges::any_of(own_directories, [&](const std::string& own) {
        return stamp_of(own).identity() == directory.identity();
      });
      report_.libraries.push_back({files[i], stamp_of(files[i]), is_bundled});
    }
  }

  void run_entry() {
    begin_phase(Verdict::rejected, "while it was registering its ops", "fix its entry function");
    try {
      core::Manifest manifest = core::run_entry(library_.entry).manifest;
      report_.manifest = core::Plugin(std::move(manifest), file_, "", nullptr).manifest();
    } catch (const Error& error) {
      reject(error.what());
    }
  }

  // A reload unloads the plugin in the host, so its destructors must be safe too.
  void unload() {
    if (report_.starts_threads) return;
    begin_phase(Verdict::rejected, "while it was being unloaded", "fix its destructors");
    library_ = {};
  }

  const std::string& file_;
  const std::string& locked_digest_;
  const Cache& cache_;
  const Checkpoint& checkpoint_;
  Report report_;
  core::OpenLibrary library_;
};

}  // namespace

Report check_load(const ProbeRequest& request, const Cache& cache, const Checkpoint& checkpoint) {
  // Static, so that a rejected plugin is never unloaded. A crash in its destructors would hide the
  // original cause.
  static LoadCheck check(request, cache, checkpoint);
  return check.run();
}

}  // namespace opdock::loader
