#include "hosts/cli/destinations.h"

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <filesystem>
#include <set>

#include "hosts/command/runtime/op_info.h"
#include "hosts/command/runtime/tensor_files.h"
#include "hosts/command/runtime/words.h"

namespace opdock::cli {
namespace {

// Each tensor that goes there takes its own name.
bool is_whole_archive(const std::string& word) {
  const Location location = locate(word);
  return location.format != FileFormat::npy && !location.name;
}

}  // namespace

std::vector<std::optional<std::string>> assign_destinations(const OpdockOpInfo& op,
                                                            const std::vector<std::string>& words) {
  std::vector<std::optional<std::string>> destinations(op.output_count);
  std::vector<std::string> unnamed;
  for (const std::string& word : words) {
    if (const std::optional<Assignment> named = split_assignment(word)) {
      auto& slot = destinations[index_of(op, outputs_of(op), "output", named->name)];
      require(!slot, op.name, ": -o names ", named->name, " twice");
      slot = named->value;
    } else {
      unnamed.push_back(word);
    }
  }
  if (unnamed.empty()) return destinations;

  const bool is_for_all = unnamed.size() == 1 && is_whole_archive(unnamed[0]);
  size_t count = 0;
  std::string names;
  for (size_t i = 0; i < op.output_count; ++i) {
    if (destinations[i] || has_flag(*op.outputs[i], OPDOCK_ARG_INTERMEDIATE)) continue;
    names += text(count > 0 ? ", " : "", op.outputs[i]->name);
    if (is_for_all || count < unnamed.size()) destinations[i] = unnamed[is_for_all ? 0 : count];
    ++count;
  }
  require(count == unnamed.size() || (is_for_all && count > 0), op.name,
          ": expected one -o FILE for each of (", names, "), but got ", unnamed.size(),
          "; -o NAME=FILE writes only some, and one .npz or .safetensors file takes all");
  return destinations;
}

std::vector<std::string> list_destinations(const std::string& word, size_t count) {
  std::vector<std::string> files;
  if (word.find("{}") != std::string::npos) {
    for (size_t i = 0; i < count; ++i)
      files.push_back(boost::replace_all_copy(word, "{}", text(i)));
    return files;
  }
  files = split_list(word);
  if (files.size() == 1 && is_whole_archive(files[0])) files.resize(count, std::string(files[0]));
  require(files.size() == count, "the list has ", count, " tensors, but -o names ", files.size(),
          "; put commas between the files, or number them as in -o 'part{}.npy'");
  return files;
}

std::optional<std::string> other_format_of(const std::string& path) {
  static const std::set<std::string> formats = {
      // Tensors and models
      ".arrow", ".ckpt", ".feather", ".fits", ".gguf", ".h5", ".hdf5", ".joblib", ".mat",
      ".msgpack", ".nc", ".onnx", ".parquet", ".pb", ".pdparams", ".pdtensor", ".pickle", ".pkl",
      ".pt", ".pth", ".raw", ".zarr",
      // Text and tables
      ".csv", ".json", ".jsonl", ".mtx", ".tsv", ".txt", ".xlsx", ".xml", ".yaml", ".yml",
      // Archives, images and sound
      ".bz2", ".gz", ".lz4", ".tar", ".tgz", ".xz", ".zip", ".zst", ".bmp", ".gif", ".jpeg", ".jpg",
      ".png", ".tif", ".tiff", ".wav"};
  const std::string name = boost::to_lower_copy(std::filesystem::path(path).filename().native());
  // "weights.h5:w" is a common way to name one array of an archive.
  for (const std::string& file : {name, name.substr(0, name.find(':'))}) {
    std::string extension = std::filesystem::path(file).extension();
    if (formats.contains(extension)) return extension;
  }
  return std::nullopt;
}

}  // namespace opdock::cli
