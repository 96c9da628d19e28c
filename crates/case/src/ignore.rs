//! The `.gitignore` that keeps a case out of the user's repository, and hides no file of theirs.

pub const FILE: &str = ".gitignore";
/// For a folder that holds nothing but the case.
pub const EVERYTHING: &str = "# Written by culprit.\n*\n";

/// For a folder that holds others' files too. culprit's names have none of git's special characters.
pub fn only<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let rules = [FILE].into_iter().chain(names.filter(|name| *name != FILE)).map(|name| format!("/{name}\n"));
    EVERYTHING.replace("*\n", &rules.collect::<String>())
}
