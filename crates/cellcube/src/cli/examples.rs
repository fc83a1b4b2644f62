//! Ends each command's help with the lines of `examples.txt` that begin with it.

use clap::Command;

const EXAMPLES: &str = include_str!("examples.txt");

/// `path` is what is typed to reach the command.
pub fn add(command: Command, path: &str) -> Command {
    command.mut_subcommands(|command| {
        let path = format!("{path} {}", command.get_name());
        let is_own = |line: &&str| format!("{line} ").starts_with(&format!("{path} "));
        let lines =
            String::from_iter(EXAMPLES.lines().filter(is_own).flat_map(|own| ["\n  ", own]));
        add(command, &path).after_help(format!("Examples:{lines}"))
    })
}

#[test]
fn every_command_has_an_example_and_accepts_it() {
    fn check(command: &Command) {
        let help = command.get_after_help().unwrap().to_string();
        assert!(help.contains("\n  cellcube "), "`{}` has no example", command.get_name());
        command.get_subcommands().for_each(check);
    }
    check(&super::command());
    for line in EXAMPLES.lines() {
        let words = shlex::split(line.split(" > ").next().unwrap()).unwrap();
        super::command().try_get_matches_from(words).unwrap_or_else(|why| panic!("{line}: {why}"));
    }
}
