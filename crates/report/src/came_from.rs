//! The data that a bad address or value was computed from.

use crate::{Array, Finding};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An array's element, or one of the launch's arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Datum {
    /// The name of the array, or of the argument.
    pub array: String,
    /// Empty for an argument.
    pub index: Vec<u64>,
    /// A number, or the components of a vector. A NaN or an Inf is a string.
    pub value: Value,
    /// In an array of structs, where the member is in its struct.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member_offset: Option<u64>,
    /// The range that holds 99% of the array's other finite values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usual: Option<[f64; 2]>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_argument: bool,
    /// It is a NaN or an Inf, or lies far outside that range.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_outlier: bool,
}

impl Datum {
    pub fn is_float(&self) -> bool {
        let first = self.value.get(0).unwrap_or(&self.value);
        first.is_f64() || first.is_string()
    }
}

impl Finding {
    /// The names of the arrays that have a part in it, the most telling first.
    pub fn arrays_involved(&self) -> Vec<&String> {
        let data = || self.details.came_from.iter().chain(&self.details.beside).filter(|datum| !datum.is_argument);
        let buffer = self.details.buffer.iter().filter(|_| data().next().is_some()).map(|buffer| &buffer.name);
        let changed = self.details.changes.iter().map(|change| &change.array);
        data().map(|datum| &datum.array).chain(buffer).chain(changed).collect()
    }

    /// Puts those first. Of the rest, the ones with a NaN come next, and then those that have an element for each of its own.
    pub fn rank_arrays(&self, arrays: &mut [Array]) {
        let names = self.arrays_involved();
        let Some(first) = names.first() else { return };
        let rows = arrays.iter().find(|array| array.name == **first).and_then(|array| array.shape.first().copied());
        arrays.sort_by_cached_key(|array| {
            let place = names.iter().position(|name| **name == array.name).unwrap_or(names.len());
            (place, array.is_constant(), array.non_finite().is_none(), array.shape.first().copied() != rows)
        });
    }
}
