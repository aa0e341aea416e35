// Checks an op and its backward ops to the end: each fault is shrunk and noted, and the search goes
// on for others that it can't explain.
#pragma once

#include <string>
#include <vector>

#include "hosts/cli/check/examination.h"
#include "hosts/cli/check/report.h"

namespace opdock::checker {

class Investigation {
 public:
  // `command` checks the op again, with `given_words` after it for the cases that the user gave.
  Investigation(Examination examination, std::string command, std::string given_words);

  // With cases of its own making, unless some are given.
  void run(const std::vector<Call>& given);

  const std::vector<Finding>& findings() const { return findings_; }
  std::vector<Warning> warnings() const;
  // For an op of the chain, once it has run.
  OpReport report_on(const Subject& subject) const;

 private:
  std::vector<Case> plan();
  void conclude(const Incident& first, const std::vector<Case>& cases);
  std::vector<Call> isolate(Incident& incident, const std::vector<Case>& cases) const;
  void omit_symptoms(const Incident& incident);
  std::string explain_absence(const Subject& subject) const;

  Examination examination_;
  std::string command_;
  std::string given_words_;
  bool has_given_cases_ = false;
  std::string refusal_;
  std::map<int32_t, std::string> device_problems_;
  std::vector<Finding> findings_;
};

}  // namespace opdock::checker
