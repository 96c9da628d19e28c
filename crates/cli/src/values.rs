//! The values that options take.

use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser};
use culprit_check_abi::{CHECKS, Check};
use culprit_launcher::device;
use std::time::Duration;

const ALL: &str = "all";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Device {
    /// The GPU. With no NVIDIA hardware, the simulator for an executable that holds PTX
    Auto,
    /// The GPU, or fail
    Gpu,
    /// The simulator
    Sim,
}

impl From<Device> for device::Device {
    fn from(choice: Device) -> Self {
        [Self::Auto, Self::Gpu, Self::Sim][choice as usize]
    }
}

/// What `--for` takes.
pub fn check_names() -> PossibleValuesParser {
    let rows = |in_all| CHECKS.iter().filter(move |row| row.is_in_all == in_all);
    let values = |in_all| rows(in_all).map(|row| PossibleValue::new(row.name).help(row.about));
    values(true).chain([PossibleValue::new(ALL).help("The ones above")]).chain(values(false)).into()
}

pub fn checks_named(names: &[String]) -> impl Iterator<Item = Check> {
    let rows = CHECKS.iter().filter(|row| names.iter().any(|name| name == row.name || (name == ALL && row.is_in_all)));
    rows.map(|row| row.check)
}

/// The formats of the commands that make no report.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum PlainFormat {
    Text,
    Json,
}

/// A number of bytes, with an optional K, M, G or T in powers of 1,024.
pub fn size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let unit = unit.to_uppercase();
    let power = ["", "K", "M", "G", "T"].iter().position(|letter| {
        unit.strip_prefix(letter).is_some_and(|rest| matches!(rest, "" | "B") || (rest == "IB" && !letter.is_empty()))
    });
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => Ok((number * (1u64 << (10 * power)) as f64) as u64),
        _ => Err("expected a size such as 4096, 500M or 20G".into()),
    }
}

/// A number with `ms`, `s`, `m` or `h`. Alone, it is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [("ms", 0.001), ("", 1.0), ("s", 1.0), ("sec", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)];
    let scale = units.iter().find(|(name, _)| *name == unit).map(|(_, scale)| scale);
    let seconds = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
    let time = seconds.filter(|seconds| *seconds < 1e9).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("expected a time such as 500ms, 30s, 5m or 2h".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_the_usual_spellings() {
        let times = ["250ms", "2", "1.5s", "5m", "1h"].map(|text| duration(text).unwrap().as_millis());
        assert_eq!(times, [250, 2000, 1500, 300_000, 3_600_000]);
        assert!(["", "0", "-1s", "s", "5x", "inf", "1e30"].iter().all(|text| duration(text).is_err()));
    }

    #[test]
    fn sizes_take_the_usual_spellings() {
        let sizes = ["0", "4096", "10B", "2k", "1.5 MiB", "20GB"].map(|text| size(text).unwrap());
        assert_eq!(sizes, [0, 4096, 10, 2048, 3 << 19, 20 << 30]);
        assert!(["", "-1", "G", "5X", "1iB"].iter().all(|text| size(text).is_err()));
    }
}
