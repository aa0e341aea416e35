// `opdock run`: calls an op on files.

#include <opdock/host.h>

#include <iostream>
#include <memory>
#include <optional>

#include "hosts/cli/commands.h"
#include "hosts/cli/destinations.h"
#include "hosts/cli/summary.h"
#include "hosts/cli/tensor_writer.h"
#include "hosts/command/printable.h"
#include "hosts/command/runtime/arguments.h"
#include "hosts/command/runtime/op_info.h"
#include "hosts/command/runtime/plugins.h"

namespace opdock::cli {
namespace {

// One tensor among the outputs. It is empty if the op did not produce it.
struct Result {
  std::string name;        // "out", or "out[2]" in a list
  std::string array_name;  // in an archive, unless the user gives one: "out" or "out.2"
  Tensor tensor;
  std::string path;
};

// Gives the trace, if one is wanted.
std::string call(const Runtime& runtime, const Op& op, const Arguments& arguments, Outputs& outputs,
                 const RunOptions& options) {
  OpdockProfiler* raw = nullptr;
  if (options.profile || !options.trace.empty()) check(opdock_profiler_start(runtime.raw(), &raw));
  const std::unique_ptr<OpdockProfiler, void (*)(OpdockProfiler*)> profiler(
      raw, opdock_profiler_destroy);
  op.call(arguments.values(), outputs.values());
  if (options.profile) {
    const char* table = nullptr;
    check(opdock_profiler_table(raw, &table));
    std::cerr << printable_lines(table);
  }
  const char* trace = "";
  if (!options.trace.empty()) check(opdock_profiler_trace(raw, &trace));
  return trace;
}

// The tensors of one output, each with its file if the output has a destination.
void append_results(std::vector<Result>& results, const OpdockOpInfo& op, size_t index,
                    const Value& output, const std::optional<std::string>& destination) {
  const std::string name = op.outputs[index]->name;
  if (output.type != OPDOCK_VALUE_LIST) {
    results.push_back({name, name, Outputs::to_tensor(output), destination.value_or("")});
    return;
  }
  const std::vector<Tensor> tensors = Outputs::to_list(output);
  std::vector<std::string> paths(tensors.size());
  try {
    if (destination) paths = list_destinations(*destination, tensors.size());
  } catch (const Error& error) {
    fail(error.code(), op.name, ": ", name, ": ", error.what());
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    results.push_back({text(name, '[', i, ']'), text(name, '.', i), tensors[i], paths[i]});
  }
}

// Row-major, on the CPU, and copied only if it is not so already.
Tensor plain(const Runtime& runtime, const Tensor& tensor, DType dtype) {
  if (tensor.device().is_cpu() && tensor.is_contiguous() && tensor.dtype() == dtype) return tensor;
  Tensor copy = runtime.empty(tensor.shape(), dtype);
  runtime.copy(copy, tensor);
  return copy;
}

std::string summary_of(const Runtime& runtime, const Tensor& tensor) {
  if (!tensor) return "not produced\n";
  if (tensor.kind() == Kind::dense) return summarize(plain(runtime, tensor, tensor.dtype()));
  return text(tensor.dtype(), ' ', tensor.shape(), ", selected from ", tensor.height(), " rows\n");
}

PlacedTensor place(const Runtime& runtime, const OpdockOpInfo& op, const Result& result) {
  const Tensor& tensor = result.tensor;
  require(!result.path.empty(), op.name, ": the file name for ", result.name, " is empty");
  Location location = locate(result.path);
  require(location.name != "", op.name, ": the array's name is missing after '", result.path, '\'');
  if (!location.name) location.name = result.array_name;
  const std::optional<std::string> format =
      location.format == FileFormat::npy ? other_format_of(result.path) : std::nullopt;
  require(!format, op.name, ": ", result.name, " can't be written to '", result.path,
          "': opdock writes .npy, .npz and .safetensors files, not ", format.value_or(""));
  require(static_cast<bool>(tensor), op.name, ": this call does not produce ", result.name,
          "; choose the others with -o NAME=FILE");
  require(tensor.kind() == Kind::dense, op.name, ": ", result.name,
          " is selected rows, which a file of arrays can't hold");
  DType dtype = tensor.dtype();
  if (dtype == dtype_of<BFloat16>() && location.format != FileFormat::safetensors) {
    dtype = dtype_of<float>();
    std::cerr << "opdock: warning: NumPy has no bfloat16, so " << result.name
              << " is written as float32, with the same values\n";
  }
  return {location, plain(runtime, tensor, dtype)};
}

}  // namespace

void run(const RunOptions& options) {
  const Runtime runtime = open_runtime(options.plugins);
  const Op op = runtime.op(options.op);
  const Op::Info info = op.describe();
  const auto destinations = assign_destinations(*info, options.outputs);
  const Arguments arguments(*info, options.arguments);

  const bool is_summary = options.outputs.empty();
  Outputs outputs(info->output_count);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool is_shown = is_summary && !has_flag(*info->outputs[i], OPDOCK_ARG_INTERMEDIATE);
    if (!is_shown && !destinations[i]) outputs.values()[i] = Value::skip();
  }
  const std::string trace = call(runtime, op, arguments, outputs, options);

  std::vector<Result> results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Value& output = outputs.values()[i];
    if (output.type != OPDOCK_VALUE_SKIP)
      append_results(results, *info, i, output, destinations[i]);
  }
  std::string summary;
  std::vector<PlacedTensor> placed;
  for (const Result& result : results) {
    if (is_summary) {
      summary += text(result.name, ": ", summary_of(runtime, result.tensor));
    } else {
      placed.push_back(place(runtime, *info, result));
    }
  }
  std::vector<OutputFile> others;
  if (!options.trace.empty()) others.push_back({options.trace, trace});
  write_tensors(placed, others);
  std::cout << summary;
}

}  // namespace opdock::cli
