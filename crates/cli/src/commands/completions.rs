//! `culprit completions`.

use crate::arguments::Arguments;
use clap::{Args, CommandFactory};
use clap_complete::Shell;
use culprit_console as console;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  culprit completions bash > ~/.local/share/bash-completion/completions/culprit
  culprit completions zsh > ~/.zfunc/_culprit
  culprit completions fish > ~/.config/fish/completions/culprit.fish";

#[derive(Args)]
#[command(before_help = EXAMPLES)]
pub struct Completions {
    pub shell: Shell,
}

pub fn completions(Completions { shell }: Completions) -> ExitCode {
    // The generators would offer the hidden commands too.
    let all = Arguments::command();
    let visible = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("culprit").version(env!("CARGO_PKG_VERSION")).subcommands(visible);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "culprit", &mut script);
    console::answer(Ok(String::from_utf8_lossy(&script).into_owned()))
}
