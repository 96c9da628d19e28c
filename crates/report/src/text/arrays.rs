//! The table of saved arrays.

use super::{Page, Style};
use crate::{Array, Unsaved, words};

/// Lists at most `most` saved arrays, and as many unsaved ones.
pub fn arrays(saved: &[Array], unsaved: &[Unsaved], folder: Option<&str>, most: usize, colour: bool) -> String {
    let mut page = Page::new(colour);
    if !saved.is_empty() {
        let total = saved.iter().fold(0, |total: u64, array| total.saturating_add(array.bytes));
        let amount = format!("{} ({})", words::counted(saved.len() as u64, "array"), words::bytes(total));
        let heading = folder.map_or(format!("holds {amount}"), |folder| format!("saved {amount} in {folder}"));
        page.line(&[(Style::Strong, &heading)]);
        // In a long list, the first few may have a part in a finding. After those, one value throughout says little.
        let is_telling = |(place, array): &(usize, &Array)| saved.len() <= most || *place < 2 || !array.is_constant();
        let rows: Vec<[String; 3]> =
            saved.iter().enumerate().filter(is_telling).take(most).map(|(_, it)| row(it)).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count().min(60)).max().unwrap_or(0);
        let (names, types) = (width(0), width(1));
        for [name, kind, contents] in &rows {
            page.plain(format!("  {name:names$}  {kind:types$}  {contents}").trim_end());
        }
        more(&mut page, saved.len(), rows.len());
    }
    for array in unsaved.iter().take(most) {
        let text = format!(": {} ({}): {}", array.name, words::bytes(array.bytes), array.why);
        page.line(&[(Style::Strong, "not saved"), (Style::Plain, &text)]);
    }
    more(&mut page, unsaved.len(), most);
    page.text
}

fn more(page: &mut Page, count: usize, most: usize) {
    if count > most {
        page.plain(&format!("  and {} more", words::grouped((count - most) as u64)));
    }
}

fn row(array: &Array) -> [String; 3] {
    let mut contents = Vec::from_iter(array.range().map(|(min, max)| format!("{} to {}", brief(min), brief(max))));
    contents.extend(array.non_finite());
    contents.extend(array.widened_from.as_ref().map(|dtype| format!("widened from {dtype}")));
    [array.name.clone(), format!("{}{:?}", array.dtype, array.shape), contents.join(", ")]
}

/// A float to six significant digits.
pub fn brief(number: &serde_json::Number) -> String {
    let rounded =
        number.as_f64().filter(|_| number.is_f64()).and_then(|value| format!("{value:.5e}").parse::<f64>().ok());
    rounded.map_or(number.to_string(), |value| format!("{value:?}"))
}

impl Array {
    /// Its least and its greatest finite value.
    pub fn range(&self) -> Option<(&serde_json::Number, &serde_json::Number)> {
        let summary = self.summary.as_ref()?;
        Some((&summary.min.as_ref()?.value, &summary.max.as_ref()?.value))
    }

    pub fn is_constant(&self) -> bool {
        self.range().is_some_and(|(min, max)| min == max) && self.non_finite().is_none()
    }

    /// `12 NaN and 1 Inf, the first at [777, 1]`, if it holds any.
    pub fn non_finite(&self) -> Option<String> {
        let summary = self.summary.as_ref()?;
        let counts = [(summary.nan, "NaN"), (summary.inf, "Inf")].into_iter().filter(|(count, _)| *count > 0);
        let counts: Vec<String> = counts.map(|(count, name)| format!("{} {name}", words::grouped(count))).collect();
        Some(format!("{}, the first at {}", counts.join(" and "), words::index(summary.first_bad?, &self.shape)))
    }
}
