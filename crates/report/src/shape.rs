//! Places in an array of some shape.

/// A last axis that is no longer than this holds a vector's components.
const MOST_COMPONENTS: u64 = 4;

/// The indices of the element that is `flat` places from the start.
pub fn unravel(mut flat: u64, shape: &[u64]) -> Vec<u64> {
    let mut indices = Vec::new();
    for extent in shape.iter().skip(1).rev().map(|extent| (*extent).max(1)) {
        indices.push(flat % extent);
        flat /= extent;
    }
    indices.extend(shape.first().map(|_| flat));
    indices.reverse();
    indices
}

/// The shape less a vector's components, and how many of those there are.
pub fn rows(shape: &[u64]) -> (&[u64], u64) {
    match shape.split_last() {
        Some((&last, rest)) if (1..=MOST_COMPONENTS).contains(&last) && !rest.is_empty() => (rest, last),
        _ => (shape, 1),
    }
}
