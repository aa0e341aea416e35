// The commands that bin/opdock serves itself, each in a file of its name. They fail by throwing.
#pragma once

#include <string>

#include "hosts/command/command_line.h"

namespace opdock::cli {

// Calls an op on files.
void run(const RunOptions& options);
// Prints the shapes and dtypes of an op's outputs, without running it.
void infer(const InferOptions& options);
// Lists the ops in the plugin directories.
void list(const ListOptions& options);
// Prints all that is known of one op.
void show(const ShowOptions& options);
// Writes a small project with one op.
void new_project(const NewOptions& options);
// Says what became of each plugin directory and file. It fails at the end if any is rejected, and
// with --json also if a directory that somebody has named is missing.
void doctor(const DoctorOptions& options);
// Writes the plugin files in use, with their SHA-256.
void lock(const LockOptions& options);
// Prints the flags and paths with which to build against this installation.
void config(const ConfigOptions& options);

// The installation's directory.
std::string find_prefix();

}  // namespace opdock::cli
