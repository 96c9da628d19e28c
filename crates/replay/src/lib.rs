//! Reads what a case holds for a replay, and judges what the replay found. It runs nothing: the supervisor does.

#![forbid(unsafe_code)]

mod came_from;
mod case;
pub mod code;
mod fields;
mod heap;
mod translate;

pub mod variables;
mod verdict;

pub use came_from::explain_origin;
pub use case::{Case, Memory};
pub use heap::HeapUse;
pub use verdict::{Attempt, is_about_an_address};

/// What the kernel depends on that the recipe does not hold.
pub fn lacks(code: &code::Code, recipe: &culprit_report::recipe::Recipe) -> Vec<String> {
    let variable = |symbol: &String| {
        let name = culprit_images::signature::short_name(symbol);
        format!("the kernel uses the device variable `{name}`, which could not be saved")
    };
    let textures =
        code.needs().uses_textures.then(|| "the kernel uses a texture or surface, which could not be saved".to_owned());
    code.variables().iter().filter(|it| !recipe.variables.contains_key(*it)).map(variable).chain(textures).collect()
}
