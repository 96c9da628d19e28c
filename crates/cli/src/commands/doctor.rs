//! `culprit doctor`.

use crate::values::{Device, PlainFormat};
use clap::Args;
use culprit_console as console;
use culprit_doctor::Checkup;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  culprit doctor               the driver, the GPUs and the toolkit
  culprit doctor ./simulation  and whether this program fits them
  culprit doctor train.py      and whether the frameworks that it imports do";

#[derive(Args)]
#[command(before_help = EXAMPLES)]
pub struct Doctor {
    /// An executable, a library, a Python script or interpreter, or a PTX, cubin or fatbin file; it is not run
    program: Option<OsString>,
    /// With `sim`, examine the simulator in place of the NVIDIA driver
    #[arg(long, value_enum, default_value_t = Device::Auto)]
    device: Device,
    #[arg(long, value_enum, default_value_t = PlainFormat::Text)]
    format: PlainFormat,
    /// The exit status when there is an error finding
    #[arg(long, value_name = "N", default_value_t = 0)]
    error_exitcode: u8,
    /// Where the system's own folders are. Tests lay out other machines there.
    #[arg(long, hide = true, default_value = "/")]
    root: PathBuf,
}

pub fn doctor(doctor: &Doctor) -> ExitCode {
    let checkup = Checkup::make(&doctor.root, doctor.device == Device::Sim, doctor.program.as_deref());
    let has_error = checkup.as_ref().is_ok_and(Checkup::has_error);
    let status = console::answer(checkup.map(|checkup| match doctor.format {
        PlainFormat::Text => checkup.to_text(console::wants_colour(&std::io::stdout())),
        PlainFormat::Json => culprit_report::harmless_json(&checkup.to_json()),
    }));
    if has_error && status == ExitCode::SUCCESS { doctor.error_exitcode.into() } else { status }
}
