// .safetensors: the size of a header in 8 bytes, the header in JSON, and then the tensors'
// elements. Numbers are little-endian, as they are on this machine.

#include <algorithm>
#include <bit>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_to.hpp>
#include <cstring>
#include <ranges>

#include "hosts/command/runtime/archive.h"
#include "hosts/command/runtime/npy.h"

namespace opdock::cli {
namespace {

namespace json = boost::json;

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view metadata_key = "__metadata__";
constexpr uint64_t header_size_limit = 100'000'000;  // the format's own

// "F32" for float32. It is empty for complex128.
std::string safetensors_code(DType dtype) {
  if (dtype.is_bool()) return "BOOL";
  if (dtype.code == OPDOCK_TYPE_BFLOAT) return "BF16";
  if (dtype.is_complex()) return dtype.size() == 8 ? "C64" : "";
  const char integer = dtype.code == OPDOCK_TYPE_INT ? 'I' : 'U';
  return text(dtype.is_float() ? 'F' : integer, 8 * dtype.size());
}

struct StoredTensor {
  std::string dtype;
  std::vector<int64_t> shape;
  std::string_view elements;
};

template <class T>
T field_of(const json::key_value_pair& entry, const char* key, const char* expected) {
  const json::object* fields = entry.value().if_object();
  const json::value* field = fields != nullptr ? fields->if_contains(key) : nullptr;
  auto value = json::try_value_to<T>(field != nullptr ? *field : json::value());
  require(value.has_value(), "its header is damaged: the ", key, " of '",
          std::string_view(entry.key()), "' must be ", expected);
  return *std::move(value);
}

StoredTensor parse_entry(const json::key_value_pair& entry, std::string_view data) {
  const std::string_view name = entry.key();
  const auto [begin, end] = field_of<std::array<uint64_t, 2>>(entry, "data_offsets", "two offsets");
  require(begin <= end, "its header is damaged: '", name, "' ends before it begins");
  require(end <= data.size(), "it is cut off: '", name, "' ends after ", end,
          " bytes of data, but only ", data.size(), " are there");
  return {field_of<std::string>(entry, "dtype", "a string"),
          field_of<std::vector<int64_t>>(entry, "shape", "a list of sizes"),
          data.substr(begin, end - begin)};
}

class Safetensors : public Archive {
 public:
  explicit Safetensors(std::string_view bytes) {
    if (bytes.empty()) return;
    uint64_t size = 0;
    require(bytes.size() > sizeof size, "it is cut off: it ends before its header");
    std::memcpy(&size, bytes.data(), sizeof size);
    bytes.remove_prefix(sizeof size);
    require(bytes.starts_with('{'), "it is not a .safetensors file, as it has no header in JSON");
    require(size <= header_size_limit, "its header claims ", size, " bytes, but the limit is ",
            header_size_limit);
    require(size <= bytes.size(), "it is cut off: the header takes ", size, " bytes, but only ",
            bytes.size(), " are there");
    boost::system::error_code error;
    const json::value header = json::parse(bytes.substr(0, size), error);
    require(!error, "its header is damaged: ", error.message());

    const std::string_view data = bytes.substr(size);
    for (const json::key_value_pair& entry : header.as_object()) {
      if (entry.key() == metadata_key) {
        metadata_ = entry.value();
      } else {
        tensors_[entry.key()] = parse_entry(entry, data);
      }
    }
    require_no_gaps(data);
  }

  std::vector<std::string> names() const override {
    const auto keys = std::views::keys(tensors_);
    return {keys.begin(), keys.end()};
  }

  Tensor read(const std::string& name) override {
    const StoredTensor& stored = tensors_.at(name);
    NpyHeader header{.shape = stored.shape};
    AllTypes::for_each([&]<class T>(T /*type*/) {
      if (safetensors_code(dtype_of<T>()) == stored.dtype) header.dtype = dtype_of<T>();
    });
    require(header.dtype && !stored.dtype.empty(), "its dtype is '", stored.dtype,
            "', which opdock doesn't have");
    require(stored.shape.size() <= OPDOCK_MAX_RANK, "it has rank ", stored.shape.size(),
            ", but the limit is ", OPDOCK_MAX_RANK);
    const Span<const int64_t> shape = stored.shape;
    require(std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }), "its shape ", shape,
            " has a negative size");
    std::string_view rest = stored.elements;
    const auto take = [&](char* buffer, size_t size) {
      const size_t count = rest.copy(buffer, size);
      rest.remove_prefix(count);
      return count;
    };
    ByteSource source(take, rest.size());
    Tensor tensor = read_elements(source, header);
    require(rest.empty(), "its header is damaged: it gives ", stored.elements.size(), " bytes to ",
            header.dtype, ' ', shape);
    return tensor;
  }

  OutputFile with(const NamedTensors& tensors) override {
    std::map<std::string, StoredTensor> all = tensors_;
    for (const auto& [name, tensor] : tensors) {
      require(name != metadata_key, '\'', name, "' can't be the name of a tensor; it is reserved");
      const std::string code = safetensors_code(tensor.dtype());
      require(!code.empty(), "a .safetensors file can't hold ", tensor.dtype(),
              "; write it to .npy or .npz");
      all[name] = {code, {tensor.shape().begin(), tensor.shape().end()}, bytes_of(tensor)};
    }
    // In this order every tensor is aligned to the size of its elements, with no padding.
    std::vector<std::pair<std::string, StoredTensor>> ordered(all.begin(), all.end());
    std::ranges::stable_sort(ordered, std::greater(), [](const auto& entry) {
      return std::countr_zero(entry.second.elements.size() | 8);
    });

    OutputFile file;
    json::object header;
    if (!metadata_.is_null()) header[metadata_key] = metadata_;
    size_t offset = 0;
    for (const auto& [name, stored] : ordered) {
      const size_t begin = std::exchange(offset, offset + stored.elements.size());
      header[name] = json::object{{"dtype", stored.dtype},
                                  {"shape", json::array(stored.shape.begin(), stored.shape.end())},
                                  {"data_offsets", json::array{begin, offset}}};
      file.body.push_back(stored.elements);
    }
    std::string serialized = json::serialize(header);
    const uint64_t size = (serialized.size() + 7) / 8 * 8;
    serialized.resize(size, ' ');
    file.head = std::string(reinterpret_cast<const char*>(&size), sizeof size) + serialized;
    return file;
  }

 private:
  void require_no_gaps(std::string_view data) const {
    std::vector<std::pair<size_t, size_t>> ranges{{data.size(), data.size()}};
    for (const auto& [name, tensor] : tensors_) {
      const size_t begin = tensor.elements.data() - data.data();
      ranges.emplace_back(begin, begin + tensor.elements.size());
    }
    std::ranges::sort(ranges);
    size_t covered = 0;
    for (const auto& [begin, end] : ranges) {
      require(begin == covered, "it is damaged: byte ", std::min(begin, covered),
              " of its data belongs to ", begin < covered ? "two tensors" : "no tensor");
      covered = end;
    }
  }

  std::map<std::string, StoredTensor> tensors_;
  json::value metadata_;
};

}  // namespace

std::unique_ptr<Archive> open_safetensors(std::string_view bytes) {
  return std::make_unique<Safetensors>(bytes);
}

}  // namespace opdock::cli
