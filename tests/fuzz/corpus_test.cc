// The fuzzers' seeds and findings, run once each. A file's name says what must become of it.

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "tests/fuzz/targets.h"

namespace opdock::fuzz {
namespace {

void replay(void (*target)(std::string_view), const char* folder) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(text(CORPUS "/", folder))) {
    std::ostringstream input;
    input << std::ifstream(entry.path(), std::ios::binary).rdbuf();
    const std::string name = entry.path().filename();
    EXPECT_EQ(run(target, input.view()), !name.starts_with("refused-")) << name;
    ++count;
  }
  EXPECT_GT(count, 0);
}

TEST(Corpus, EquationsAreAcceptedOrRefusedAsNamed) { replay(equation, "equation"); }
TEST(Corpus, LocksAreAcceptedOrRefusedAsNamed) { replay(lock, "lock"); }
TEST(Corpus, MachinesAreAcceptedOrRefusedAsNamed) { replay(machine, "machine"); }
TEST(Corpus, ManifestsAreAcceptedOrRefusedAsNamed) { replay(manifest, "manifest"); }
TEST(Corpus, NpyFilesAreAcceptedOrRefusedAsNamed) { replay(npy, "npy"); }
TEST(Corpus, NpzFilesAreAcceptedOrRefusedAsNamed) { replay(npz, "npz"); }
TEST(Corpus, PropertiesAreAcceptedOrRefusedAsNamed) { replay(properties, "properties"); }
TEST(Corpus, RulesAreAcceptedOrRefusedAsNamed) { replay(rule, "rule"); }
TEST(Corpus, SafetensorsAreAcceptedOrRefusedAsNamed) { replay(safetensors, "safetensors"); }
TEST(Corpus, SchemasAreAcceptedOrRefusedAsNamed) { replay(schema, "schema"); }
TEST(Corpus, SizesAreAcceptedOrRefusedAsNamed) { replay(size_expression, "size_expression"); }

}  // namespace
}  // namespace opdock::fuzz
