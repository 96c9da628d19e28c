//! Numbers and places as a report words them.

use crate::{Call, Site};

/// `4,000 bytes`, `1.5 MiB`.
pub fn bytes(count: u64) -> String {
    const UNITS: [&str; 5] = ["MiB", "GiB", "TiB", "PiB", "EiB"];
    if count < 1 << 20 {
        return counted(count, "byte");
    }
    let step = (count.ilog2() as usize - 20) / 10;
    let scaled = format!("{:.1}", count as f64 / (1u64 << (20 + 10 * step)) as f64);
    format!("{} {}", scaled.trim_end_matches(".0"), UNITS[step])
}

/// `250 ms`, `2.5 s`, `12 min`.
pub fn duration(time: std::time::Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..600 => format!("{} s", format!("{:.1}", time.as_secs_f64()).trim_end_matches(".0")),
        seconds => format!("{} min", grouped(seconds / 60)),
    }
}

/// `1 launch`, `2,048 threads`.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with("ch") || noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(count))
}

/// `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

/// `second`, `21st`.
pub fn ordinal(number: usize) -> String {
    const WORDS: [&str; 9] = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth"];
    match (WORDS.get(number.wrapping_sub(1)), number % 100 / 10, number % 10) {
        (Some(word), ..) => (*word).to_owned(),
        (_, tens, last @ 1..=3) if tens != 1 => format!("{number}{}", ["st", "nd", "rd"][last - 1]),
        _ => format!("{number}th"),
    }
}

pub fn address(address: u64) -> String {
    format!("{address:#x}")
}

/// `(3,0,0)`.
pub fn triple([x, y, z]: [u32; 3]) -> String {
    format!("({x},{y},{z})")
}

/// `<<<4, (16,16,1), 1024>>>`.
pub(crate) fn launch_shape(grid: [u32; 3], block: [u32; 3], shared_bytes: u32) -> String {
    let [grid, block] = [grid, block].map(|size| if size[1..] == [1, 1] { size[0].to_string() } else { triple(size) });
    let shared = if shared_bytes == 0 { String::new() } else { format!(", {shared_bytes}") };
    format!("<<<{grid}, {block}{shared}>>>")
}

/// `[777, 1]`, for the element that is `flat` places from the start of an array of this shape.
pub fn index(flat: u64, shape: &[u64]) -> String {
    format!("{:?}", crate::shape::unravel(flat, if shape.is_empty() { &[1] } else { shape }))
}

pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// A command as a shell would take it.
pub fn command(words: &[impl AsRef<str>]) -> String {
    let quote = |word: &str| match word.chars().all(|c| c.is_alphanumeric() || "_-+=.,:/@%".contains(c)) {
        true if !word.is_empty() => word.to_owned(),
        _ => format!("'{}'", word.replace('\'', r"'\''")),
    };
    words.iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// `by thread (9,0,0) of block (3,0,0)`.
pub fn by_thread(thread: [u32; 3], block: [u32; 3]) -> String {
    format!("by thread {} of block {}", triple(thread), triple(block))
}

/// To three or four significant digits.
pub fn float(value: f64) -> String {
    match value.abs() {
        _ if !value.is_finite() || value == 0.0 => value.to_string(),
        1e-3..1e6 => format!("{value:.3e}").parse::<f64>().unwrap_or(value).to_string(),
        _ => format!("{value:.2e}"),
    }
}

impl Site {
    /// The file that a replay puts accesses in when they have no lines. Each one's line is its number.
    pub const ACCESSES: &str = "<accesses>";

    pub fn known_line(&self) -> Option<(&str, u32)> {
        self.file.as_deref().filter(|file| *file != Self::ACCESSES).zip(self.line)
    }

    /// ``solver.cu:57 in `step` ``, or as much of it as is known.
    pub fn describe(&self) -> String {
        let line = self.known_line().map(|(file, line)| format!("{}:{line}", file_name(file)));
        match (line, &self.function, self.object.as_deref().map(file_name)) {
            (Some(line), Some(function), _) => format!("{line} in `{function}`"),
            (Some(line), None, _) => line,
            (None, Some(function), Some(object)) if object.contains(".so") => format!("`{function}` ({object})"),
            (None, Some(function), _) => format!("`{function}`"),
            (None, None, object) => object.unwrap_or("an unknown place").to_owned(),
        }
    }

    /// ``at solver.cu:57 in `step` `` or ``in `step` (libsolver.so)``.
    pub fn at(&self) -> String {
        format!("{} {}", if self.known_line().is_some() { "at" } else { "in" }, self.describe())
    }
}

impl Call {
    /// ``the second `cudaMemcpy` in `main` ``.
    pub fn describe(&self) -> String {
        let ordinal = self.ordinal.as_ref().map(|ordinal| format!("{ordinal} ")).unwrap_or_default();
        match (&self.location, &self.library) {
            (Some(site), _) => format!("{ordinal}`{}` {}", self.name, site.at()),
            (None, Some(library)) => format!("`{}`, called by {library}", self.name),
            (None, None) => format!("`{}`", self.name),
        }
    }
}

/// Of a finding. The GPU stops counting somewhere beyond this.
pub fn times(count: u64) -> String {
    const COUNTED_EXACTLY: u64 = 1 << 16;
    format!("{}{}", if count > COUNTED_EXACTLY { "at least " } else { "" }, counted(count, "time"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_naturally() {
        assert_eq!([1, 4000, 3 << 19, 1 << 40].map(bytes), ["1 byte", "4,000 bytes", "1.5 MiB", "1 TiB"]);
        assert_eq!(bytes(u64::MAX), "16 EiB");
        assert_eq!(counted(1_000_005, "launch"), "1,000,005 launches");
        assert_eq!([2, 11, 21, 112].map(ordinal), ["second", "11th", "21st", "112th"]);
        assert_eq!([index(2332, &[4096, 3]), index(7, &[10]), index(7, &[])], ["[777, 1]", "[7]", "[7]"]);
    }
}
