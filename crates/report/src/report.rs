//! `report.json`.

use crate::{Array, Finding, Severity, Unsaved};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The version of the case folder's format. Fields and kinds are added without changing it.
pub const FORMAT: u32 = 1;
pub const ARRAYS_FOLDER: &str = "arrays";
pub const SNAPSHOTS_FOLDER: &str = "snapshots";
pub const REPORT_FILE: &str = "report.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Report {
    pub format: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(default)]
    pub device: Device,
    /// Absent while the program is still running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit: Option<Exit>,
    /// Root causes first.
    #[serde(default)]
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub arrays: Vec<Array>,
    #[serde(default)]
    pub unsaved: Vec<Unsaved>,
    #[serde(default)]
    pub unchecked: Vec<Unchecked>,
    /// What the checks cannot see in the kernels that they did check.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<String>,
    /// Present under `culprit check`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub snapshots: Vec<crate::Snapshot>,
    /// Under `--watch`: the arrays whose ranges changed, and first those that ran away.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<crate::ArrayRange>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<crate::job::Rank>,
    /// From a later version of culprit.
    #[serde(flatten)]
    pub unknown: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Device {
    /// Empty when CUDA was never started.
    pub name: String,
    pub simulated: bool,
}

/// How many kernels were launched, and how many of those ran with checks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Coverage {
    pub launches: u64,
    pub checked: u64,
    /// The run has no error finding, but too little of it was checked to pass: its status was 125.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inconclusive: bool,
}

/// How the program ended: one of the two is present.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Exit {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
}

/// A gap in what culprit saw.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Unchecked {
    pub what: String,
    pub why: String,
    /// culprit meant to see this and could not, so the run cannot count as clean.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lost: bool,
    /// What the user can do to close the gap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
}

impl Unchecked {
    pub fn new(what: impl Into<String>, why: impl Into<String>) -> Self {
        Self { what: what.into(), why: why.into(), ..Self::default() }
    }

    pub fn lost(what: impl Into<String>, why: impl Into<String>, step: impl Into<String>) -> Self {
        Self { lost: true, step: Some(step.into()), ..Self::new(what, why) }
    }
}

impl Default for Report {
    fn default() -> Self {
        Self {
            format: FORMAT,
            command: Vec::new(),
            device: Device::default(),
            exit: None,
            findings: Vec::new(),
            arrays: Vec::new(),
            unsaved: Vec::new(),
            unchecked: Vec::new(),
            limits: Vec::new(),
            coverage: None,
            snapshots: Vec::new(),
            ranges: Vec::new(),
            rank: None,
            unknown: serde_json::Map::new(),
        }
    }
}

impl Report {
    pub fn from_json(json: &[u8]) -> Result<Self, ReadError> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        crate::json::check(json).map_err(ReadError::TooLarge)?;
        let Version { format } = serde_json::from_slice(json).map_err(ReadError::Damaged)?;
        if format > FORMAT {
            return Err(ReadError::Newer(format));
        }
        let mut report: Self = serde_json::from_slice(json).map_err(ReadError::Damaged)?;
        report.findings.iter_mut().for_each(crate::migrate::migrate);
        Ok(report)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a report has only string keys") + "\n"
    }

    pub fn has_error(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }
}

#[derive(Debug)]
pub enum ReadError {
    Damaged(serde_json::Error),
    Newer(u32),
    TooLarge(std::io::Error),
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged(error) => write!(f, "this is not a culprit report: {error}"),
            Self::TooLarge(error) => error.fmt(f),
            Self::Newer(format) => {
                write!(f, "the report has format {format} and this culprit reads up to {FORMAT}: upgrade culprit")
            }
        }
    }
}

impl std::error::Error for ReadError {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;

    #[test]
    fn unknown_fields_and_kinds_are_tolerated() {
        let json = br#"{"format": 1, "later": [], "findings": [
            {"kind": "gremlin", "severity": "error", "evidence": "dreamt", "message": "m", "novel": 1}],
            "arrays": [{"name": "x", "file": "arrays/x.npy", "dtype": "float128", "shape": [2]}]}"#;
        let report = Report::from_json(json).unwrap();
        assert_eq!(report.findings[0].kind, Kind::Other("gremlin".into()));
        assert!(report.to_json().contains(r#""kind": "gremlin""#));
        assert!(report.has_error());
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let error = Report::from_json(br#"{"format": 2, "findings": "reshaped"}"#).unwrap_err();
        assert!(error.to_string().contains("format 2"), "{error}");
    }
}
