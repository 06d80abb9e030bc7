#include <CLI/CLI.hpp>
#include <iostream>

#include "apps/trainctl/command.h"
#include "lib/core/error.h"
#include "lib/core/text.h"
#include "lib/dist/host.h"
#include "lib/dist/job_output.h"
#include "lib/train/version.h"

namespace trainctl {
namespace {

void add_flag(CLI::App& parser, const Flag& flag) {
  CLI::Option* option = nullptr;
  if (flag.arity == Flag::Arity::none) {
    option = parser.add_flag_function(
        flag.names, [&flag](int64_t count) { flag.set(count > 0 ? "1" : "0"); }, flag.help);
  } else {
    const auto set_each = [&flag](const std::vector<std::string>& values) {
      for (const std::string& value : values) flag.set(value);
      return true;
    };
    option = parser.add_option(flag.names, set_each, flag.help)
                 ->type_name(flag.placeholder)
                 ->default_str(to_text(flag.get()));
    // As in MXNet's scripts, the last of a repeated flag wins.
    option->multi_option_policy(flag.arity == Flag::Arity::one ? CLI::MultiOptionPolicy::TakeLast
                                                               : CLI::MultiOptionPolicy::TakeAll);
    if (flag.arity == Flag::Arity::many && !flag.names.starts_with('-'))
      option->expected(1, -1)->allow_extra_args();
  }
  if (!flag.group.empty()) option->group(flag.group);
}

[[noreturn]] void refuse_unknown(const std::string& word, const Command& command) {
  std::vector<std::string> known;
  for (const Flag& flag : command.flags) {
    for (const std::string& name : split(flag.names, ",")) known.push_back(name);
  }
  refuse("{} is not {} of `trainctl {}`.{} See `trainctl {} --help`", word,
         word.starts_with('-') ? "a flag" : "an argument", command.name,
         word.starts_with('-') ? suggestion(word.substr(0, word.find('=')), known) : "", command.name);
}

int run(const std::vector<std::string>& arguments) {
  const std::vector<Command> commands{train_command(),
                                      explain_command(),
                                      eval_command(),
                                      predict_command(),
                                      sweep_command(),
                                      compare_command(),
                                      models_command(),
                                      data_fetch_command(),
                                      data_check_command(),
                                      bench_step_command(),
                                      bench_sparse_adam_command()};
  CLI::App app("Trains image classifiers, and measures what compression and more devices gain and cost.",
               "trainctl");
  app.set_version_flag("--version", "trainctl " + version());
  app.allow_extras()->require_subcommand(0, 1)->get_formatter()->column_width(38);
  struct Group {
    const char* summary;
    const char* members;
    CLI::App* parser = nullptr;
  };
  std::map<std::string, Group> groups{
      {"data", {"Fetch or check a data set", "fetch or check"}},
      {"bench", {"Time a training step, or sparse Adam", "step or sparse-adam"}}};
  std::vector<std::string> names;
  std::vector<const CLI::App*> parsers;
  for (const Command& command : commands) {
    const std::vector<std::string> words = split(names.emplace_back(command.name), " ");
    CLI::App* parent = &app;
    if (words.size() > 1) {
      Group& group = groups.at(words.front());
      if (group.parser == nullptr) group.parser = app.add_subcommand(words.front(), group.summary);
      parent = group.parser;
    }
    CLI::App* parser = parent->add_subcommand(words.back(), command.summary);
    for (const Flag& flag : command.flags) add_flag(*parser, flag);
    parsers.push_back(parser->footer("Examples:\n" + command.examples));
  }
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    refuse("{}. See --help", error.what());
  }
  const std::vector<std::string> unknown = app.remaining(true);
  for (size_t i = 0; i < commands.size(); ++i) {
    if (!parsers[i]->parsed()) continue;
    if (!unknown.empty()) refuse_unknown(unknown.front(), commands[i]);
    return commands[i].run();
  }
  for (const auto& [name, group] : groups) {
    if (group.parser->parsed())
      refuse("`trainctl {0}` is followed by {1}. See `trainctl {0} --help`", name, group.members);
  }
  if (!unknown.empty())
    refuse("{} is not a command.{} See `trainctl --help`", unknown.front(),
           suggestion(unknown.front(), names));
  std::cerr << app.help();
  return kExitUsage;
}

}  // namespace

void print_note(const std::string& text) { std::cerr << "note: " + printable(text) + '\n'; }

void print_error(const std::exception& error) {
  std::cerr << std::string(kErrorPrefix) + printable(error.what()) + '\n';
}

}  // namespace trainctl

int main(int argc, char** argv) {
  try {
    return trainctl::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    // All ranks meet the same bad flag. One says so; were the others to fail too, mpirun might kill it first.
    const int status = trainctl::exit_status_of(error);
    if (status == trainctl::kExitUsage && trainctl::launched_rank().value_or(0) != 0) return 0;
    trainctl::print_error(error);
    return status;
  }
}
