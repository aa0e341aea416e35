// `opdock check`: finds the ops that a plugin has a part in, checks each, and prints the report.

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iostream>

#include "core/base/error.h"
#include "hosts/check/cases/given_call.h"
#include "hosts/check/commands.h"
#include "hosts/check/op_check.h"
#include "hosts/check/report/hazards.h"
#include "hosts/check/sandbox/child_process.h"
#include "hosts/command/printable.h"
#include "hosts/command/runtime/plugins.h"
#include "hosts/command/runtime/words.h"

namespace opdock::checker {
namespace {

using cli::shell_quoted;

constexpr int exit_fault = 1;
constexpr int exit_not_checked = 3;

// The file as the runtime knows it.
struct PluginFile {
  std::string path;
  std::vector<std::string> notes;
};

PluginFile find_file(const Runtime& runtime, const std::string& path) {
  std::string cause = "it is not a plugin file";
  for (const OpdockFileInfo* file : runtime.files()) {
    std::error_code ignored;
    if (file->kind != OPDOCK_FILE_PLUGIN || !std::filesystem::equivalent(file->path, path, ignored))
      continue;
    if (file->status == OPDOCK_STATUS_IN_USE)
      return {file->path, {file->notes, file->notes + file->note_count}};
    cause = file->cause;
  }
  fail(ErrorCode::bad_plugin, "can't check ", path, ": ", cause);
}

Stage stage_to_skip(std::string_view name) {
  const auto* const stage = std::find(stage_names.begin() + 1, stage_names.end(), name);
  require(stage != stage_names.end(), "can't skip ", name,
          "; the stages that can be are history, strides, threads, outputs, agreement, gradient, "
          "sharding and extremes");
  return static_cast<Stage>(stage - stage_names.begin());
}

std::vector<Stage> flagged_skips(const cli::CheckOptions& options) {
  std::vector<Stage> stages;
  try {
    std::ranges::transform(options.skipped_stages, std::back_inserter(stages), stage_to_skip);
  } catch (const Error& error) {
    throw cli::UsageError(error.what());
  }
  return stages;
}

std::vector<Stage> declared_skips(const OpUnderTest& op) {
  std::vector<Stage> stages;
  core::with_subject(op.name + ": skip_check", [&] {
    for (const std::string& names : op.properties("skip_check")) {
      for (core::Scanner scanner(names, "value"); !scanner.at_end(); scanner.take(",")) {
        stages.push_back(stage_to_skip(scanner.expect_name("a stage")));
      }
    }
  });
  return stages;
}

class PluginCheck {
 public:
  explicit PluginCheck(const cli::CheckOptions& options)
      : options_(options),
        skipped_(flagged_skips(options)),
        runtime_(open(options)),
        file_(find_file(runtime_, options.file)) {
    for (const std::string& name : runtime_.op_names()) {
      ops_.try_emplace(name, runtime_.op(name), file_.path);
    }
    for (auto& [name, op] : ops_) link(op);
    for (const cli::Reference& reference : options.references) {
      ops_.at(find(reference.op).name).python_reference = &reference;
    }
    for (const std::string& word : options.words) {
      (cli::split_assignment(word) ? assignments_ : names_).push_back(word);
    }
  }

  Report run() {
    Report report{options_.file, options_.seed};
    const std::vector<const OpUnderTest*> roots = choose_roots();
    require(roots.size() == 1 || (assignments_.empty() && options_.cases.empty()),
            "arguments and --case are for one op, so name it");
    size_t width = 0;
    for (const OpUnderTest* root : roots) {
      for (const OpUnderTest* op : root->chain()) width = std::max(width, op->name.size());
    }
    for (size_t i = 0; i < roots.size(); ++i) {
      show_progress(text('[', i + 1, '/', roots.size(), "] ", roots[i]->name));
      OpCheck op_check = prepare(*roots[i]);
      op_check.run(given_calls(*roots[i]));
      show_progress("");
      std::ranges::copy(op_check.findings(), std::back_inserter(report.findings));
      std::ranges::copy(op_check.warnings(), std::back_inserter(report.warnings));
      for (const OpUnderTest* op : roots[i]->chain()) {
        if (!op->is_in_scope()) continue;
        const OpReport op_report = op_check.report_on(*op);
        if (merge(report, op_report))
          (options_.json ? std::cerr : std::cout) << format_op(op_report, width) << std::flush;
      }
    }
    std::ranges::copy(find_hazards(options_.file), std::back_inserter(report.warnings));
    add_notes(report);
    return report;
  }

 private:
  // The runtime has one thread. The sandbox serves the loops of the kernels under check, and the
  // ops that those call need no threads.
  static Runtime open(const cli::CheckOptions& options) {
    cli::PluginOptions plugins = options.plugins;
    require(!std::filesystem::is_directory(options.file), options.file,
            " is a directory, not a plugin file");
    plugins.paths.insert(plugins.paths.begin(), options.file);
    plugins.threads = 1;
    return cli::open_runtime(plugins);
  }

  void link(OpUnderTest& op) {
    if (op.info->backward != nullptr) op.backward = &ops_.at(op.info->backward);
    const auto variant = ops_.find(op.name + '_');
    if (variant == ops_.end() || op.properties("inplace").empty()) return;
    if (std::string_view(variant->second.info->file) == op.info->file)
      op.in_place = &variant->second;
  }

  // By its full name, or without its namespace.
  const OpUnderTest& find(const std::string& name) const {
    // A full name may be another plugin's forward op, if this plugin has kernels for its backward
    // op.
    const auto exact = ops_.find(name);
    if (exact != ops_.end() && leads_into_scope(exact->second)) return exact->second;
    std::vector<std::string_view> names;
    for (const auto& [full, op] : ops_) {
      if (!op.is_in_scope()) continue;
      if (full.ends_with('.' + name)) return op;
      names.push_back(full);
    }
    fail(ErrorCode::not_found, options_.file, " has no op or kernel for ", name,
         core::suggest(name, names));
  }

  static bool leads_into_scope(const OpUnderTest& root) {
    return std::ranges::any_of(root.chain(), &OpUnderTest::is_in_scope);
  }

  // The ops that start a check. A backward op is not among them unless it has an example, because
  // it gets its inputs from its forward op. An in-place variant is checked with its original.
  std::vector<const OpUnderTest*> choose_roots() const {
    std::set<const OpUnderTest*> named;
    std::set<const OpUnderTest*> variants;
    for (const std::string& name : names_) named.insert(&find(name));
    for (const auto& [name, op] : ops_) variants.insert(op.in_place);
    const auto is_root = [&](const OpUnderTest* op) {
      const bool is_backward = (op->info->flags & OPDOCK_OP_BACKWARD) != 0;
      return !variants.contains(op) && (!is_backward || !op->properties("example").empty());
    };
    std::vector<const OpUnderTest*> roots;
    for (const auto& [name, op] : ops_) {
      const auto is_named = [&](const OpUnderTest* member) {
        return (named.contains(member) && (member == &op || !is_root(member))) ||
               named.contains(member->in_place);
      };
      if (is_root(&op) && leads_into_scope(op) &&
          (named.empty() || std::ranges::any_of(op.chain(), is_named))) {
        roots.push_back(&op);
      }
    }
    return roots;
  }

  OpCheck prepare(const OpUnderTest& root) const {
    TestRun test_run{runtime_, root, options_.seed, options_.time_limit};
    std::string command = text("opdock check ", shell_quoted(options_.file), ' ', root.name,
                               " --seed ", options_.seed);
    for (const std::string& path : options_.plugins.paths) command += " -p " + shell_quoted(path);
    if (options_.plugins.isolated) command += " --isolated";
    if (options_.time_limit != cli::CheckOptions().time_limit)
      command += text(" --timeout ", options_.time_limit);
    for (const std::string& name : options_.skipped_stages) command += " --skip " + name;
    for (const OpUnderTest* op : root.chain()) {
      for (const Stage stage : declared_skips(*op)) {
        test_run.skipped.emplace(op, stage);
      }
      for (const Stage stage : skipped_) test_run.skipped.emplace(op, stage);
    }
    std::string given;
    for (const std::string& word : assignments_) given += ' ' + shell_quoted(word);
    for (const std::string& each : options_.cases) given += " --case " + shell_quoted(each);
    return {test_run, command, given};
  }

  std::vector<Call> given_calls(const OpUnderTest& root) const {
    std::vector<Call> calls;
    core::with_subject(root.name + ": --case", [&] {
      for (const std::string& each : options_.cases) calls.push_back(parse_call(root, each));
    });
    if (!assignments_.empty()) calls.push_back(GivenCall(runtime_, root, assignments_).call());
    return calls;
  }

  // A backward op that several forward ops share is checked several times. A failure outranks a
  // pass, and a pass outranks "not checked". Gives whether this result has become the op's report.
  static bool merge(Report& report, const OpReport& op) {
    const auto known = std::ranges::find(report.ops, op.name, &OpReport::name);
    if (known == report.ops.end()) {
      report.ops.push_back(op);
      return true;
    }
    if (known->status == op.status || known->status == Status::failed ||
        op.status == Status::not_checked)
      return false;
    *known = op;
    return true;
  }

  // The loader's own remarks, such as on a kernel that is shadowed or whose op is missing.
  void add_notes(Report& report) const {
    for (const std::string& note : file_.notes) {
      if (note.find("thread_local") == std::string::npos)
        report.warnings.push_back({"loading", note});
    }
  }

  static void show_progress(const std::string& line) {
    if (isatty(STDERR_FILENO) != 0) std::cerr << "\r\033[K" << line << std::flush;
  }

  const cli::CheckOptions& options_;
  std::vector<Stage> skipped_;
  Runtime runtime_;
  PluginFile file_;
  std::map<std::string, OpUnderTest> ops_;
  std::vector<std::string> names_;
  std::vector<std::string> assignments_;
};

}  // namespace

int check_plugin(const cli::CheckOptions& options) {
  if (options.no_fork) stop_forking();
  const Report report = PluginCheck(options).run();
  std::cout << (options.json ? format_json(report) : format_conclusion(report));
  const Status status = report.status();
  return status == Status::passed ? 0 : status == Status::failed ? exit_fault : exit_not_checked;
}

}  // namespace opdock::checker
