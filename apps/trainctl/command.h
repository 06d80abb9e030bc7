#pragma once

#include <functional>
#include <string>
#include <vector>

#include "lib/core/flag.h"

namespace trainctl {

/// A subcommand. `run` keeps the variables behind the flags alive, and returns the exit status.
struct Command {
  std::string name;
  std::string summary;
  std::string examples;
  std::vector<Flag> flags;
  std::function<int()> run;
};

/// `arguments` is the command line, which the launcher passes on to the ranks.
Command train_command(const std::vector<std::string>& arguments);
Command compare_command();

void print_error(const std::exception& error);

}  // namespace trainctl
