//! The options that look at a moment other than a fault: a hang, an earlier step, or the faulting launch once more.

use crate::arguments::size;
use clap::Args;
use culprit_journal::snapshot;
use std::time::Duration;

#[derive(Args, Clone, Default)]
pub struct Moments {
    /// Report a hang, save the arrays and end the program when a launch has not finished in this time, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub hang_after: Option<Duration>,
    /// Snapshot the buffers this often, such as 10s; after a failure, the case holds the last few
    #[arg(long, value_name = "INTERVAL", value_parser = duration)]
    pub rewind: Option<Duration>,
    /// Save the buffers of this kernel's N-th launch (the first by default), before and after it; may be repeated
    #[arg(long, value_name = "KERNEL[:N]", value_parser = Stop::parse)]
    pub save_at: Vec<Stop>,
    /// The most host memory that snapshots may take
    #[arg(long, value_name = "SIZE", default_value = "4G", value_parser = size)]
    pub rewind_memory: u64,
}

#[derive(Args, Clone, Default)]
pub struct Replays {
    /// After a fault, do not run its launch again with checks to find the buffer, the index and the thread
    #[arg(long, env = "CULPRIT_NO_REPLAY", value_parser = clap::builder::FalseyValueParser::new())]
    pub no_replay: bool,
    /// How long that replay may take
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    pub replay_limit: Duration,
}

/// A launch that `--save-at` names.
#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub kernel: String,
    pub number: u64,
}

impl Moments {
    pub fn environment(&self) -> Option<(&'static str, String)> {
        let stops: Vec<String> = self.save_at.iter().map(|stop| format!("{}:{}", stop.word(), stop.number)).collect();
        (self.rewind.is_some() || !stops.is_empty()).then(|| (snapshot::VARIABLE, stops.join(",")))
    }
}

impl Stop {
    fn parse(text: &str) -> Result<Self, String> {
        let (kernel, number) = match text.rsplit_once(':').filter(|(kernel, _)| !kernel.ends_with(':')) {
            Some((kernel, number)) => (kernel, number.parse().ok().filter(|number| *number > 0)),
            None => (text, Some(1)),
        };
        let stop = Self { kernel: kernel.into(), number: number.ok_or("launches are counted from 1, as in step:500")? };
        let is_name = !stop.word().is_empty() && kernel.chars().all(|c| c.is_alphanumeric() || "_:$.".contains(c));
        is_name.then_some(stop).ok_or("expected a kernel's name, without template arguments or parameters".into())
    }

    /// The part that is also in the mangled name.
    fn word(&self) -> &str {
        self.kernel.rsplit([':', '.']).next().unwrap_or_default()
    }

    /// `short` is the demangled name with its namespaces.
    pub fn names(&self, mangled: &str, short: &str) -> bool {
        let bare = short.strip_suffix(&self.kernel).is_some_and(|scope| scope.is_empty() || scope.ends_with("::"));
        // Taichi makes a kernel of each of a function's loops, and calls it `NAME_c80_0_kernel_1_range_for`.
        let task = mangled.strip_prefix(self.word()).and_then(|rest| rest.strip_prefix("_c"));
        let is_task =
            task.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()) && rest.contains("_kernel_"));
        bare || is_task || mangled == self.kernel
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
    fn a_stop_names_whole_kernels_only() {
        let stop = |text| Stop::parse(text).unwrap();
        assert_eq!(stop("sim::step:12"), Stop { kernel: "sim::step".into(), number: 12 });
        assert_eq!(stop("sim::step").number, 1);
        assert!(stop("step").names("_ZN3sim4stepEv", "sim::step") && !stop("step").names("_Z7substepv", "substep"));
        assert!(stop("step").names("step_c80_0_kernel_1_range_for", "") && !stop("step").names("step_cells", ""));
        assert!(["", ":3", "step:0", "step:x", "a,b", "f<int>"].iter().all(|text| Stop::parse(text).is_err()));
    }
}
