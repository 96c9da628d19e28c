//! Reads what a case holds for a replay, and judges what the replay found. It runs nothing: the CLI does.

mod case;
pub mod code;
mod fields;
mod translate;
mod unguarded;
mod verdict;

pub use case::{Case, Memory};
pub use verdict::{Attempt, NOT_REPLAYED, is_about_an_address};

/// What the kernel depends on that no case can hold.
pub fn lacks(survey: &code::Survey) -> Vec<String> {
    let variable = |name| format!("the kernel uses the device variable `{name}`, which could not be saved");
    let heap = survey.uses_heap.then(|| "the kernel uses the device heap, which could not be saved".to_owned());
    let textures =
        survey.uses_textures.then(|| "the kernel uses a texture or surface, which could not be saved".to_owned());
    survey.variables.iter().map(variable).chain(heap).chain(textures).collect()
}
