"""The flags of `shrink`, `advise` and `check` that name the build and the link to measure."""

from absl import flags

from compiler_opt.build.user_corpus import BuildFlags
from compiler_opt.cli.command import Command


def define(command: Command) -> None:
    command.path("input", "A build folder, or its compile_commands.json.", required=True)
    text = "A program or library whose link is the measure. By default, all but tests and examples."
    command.define(flags.DEFINE_multi_string, "link_target", [], text)
    text = "A link command to measure by, as typed in the build folder."
    command.define(flags.DEFINE_multi_string, "link_command", [], text)
    text = "The make command of the build, as typed in its folder. By default, it is worked out."
    command.define(flags.DEFINE_string, "make_command", "", text)
    text = "Measure by the standard link of all objects, not by the build's own."
    command.define(flags.DEFINE_bool, "standard_link", False, text)


def read(options: flags.FlagValues) -> BuildFlags:
    if options.standard_link and (options.link_target or options.link_command):
        raise flags.Error("--standard_link leaves no use for --link_target or --link_command")
    links = (options.link_target, options.link_command, options.standard_link)
    return BuildFlags(options.input, *links, options.make_command)
