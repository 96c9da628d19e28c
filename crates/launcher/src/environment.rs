//! The variables that put a program under culprit. `crates/inject/preload` gives them again to each program that it starts.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

const FOLLOW_VARIABLE: &str = "CULPRIT_FOLLOW";

#[derive(Default)]
pub struct Environment {
    variables: Vec<(&'static str, OsString)>,
    /// As `crates/inject/preload/src/environment.rs` reads them.
    rules: Vec<OsString>,
}

/// An empty entry would mean the working folder.
fn theirs(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn list(entries: impl IntoIterator<Item = impl Into<OsString>>) -> OsString {
    Vec::from_iter(entries.into_iter().map(Into::into)).join(OsStr::new(culprit_os::names::LIST_SEPARATOR))
}

impl Environment {
    fn rule(&mut self, sign: char, name: &str, value: &OsStr) {
        self.rules.push([format!("{sign}{name}=").as_ref(), value].join(OsStr::new("")));
    }

    pub fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        let value = value.into();
        self.rule('=', name, &value);
        self.variables.push((name, value));
    }

    /// Puts these ahead of the user's own entries.
    pub fn prepend(&mut self, name: &'static str, ours: &[PathBuf]) {
        self.rule('<', name, &list(ours));
        self.variables.push((name, list([list(ours)].into_iter().chain(theirs(name)))));
    }

    pub fn append(&mut self, name: &'static str, ours: &[PathBuf]) {
        self.rule('>', name, &list(ours));
        self.variables.push((name, list(theirs(name).into_iter().chain([list(ours)]))));
    }

    /// A program that chooses another driver than this one keeps its choice.
    pub fn name_driver(&mut self, driver: &Path) {
        self.rule('?', "driver", driver.as_os_str());
    }

    pub fn apply(self, command: &mut Command) {
        command.envs(self.variables).env(FOLLOW_VARIABLE, self.rules.join(OsStr::new("\n")));
    }
}
