//! Opens a saved case, or a GPU core dump from anywhere.

use crate::{ArrayFile, Budget, Folder, Saving};
use anyhow::{Context, Result, anyhow, bail, ensure};
use culprit_console as console;
use culprit_diagnose::Piece;
use culprit_images::dump::Dump;
use culprit_report::{Array, CaseFiles, REPORT_FILE, Recording, Report, Summary, Unchecked, Unsaved, words};
use culprit_sources::DumpSources;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

/// How archives begin, and what unpacks them.
const ARCHIVES: [(&[u8], &str); 4] =
    [(b"\xfd7zXZ", "xz -dk"), (b"\x1f\x8b", "gunzip -k"), (b"\x28\xb5\x2f\xfd", "unzstd"), (b"PK\x03\x04", "unzip")];
const MOST_PIPED_BYTES: u64 = 4 << 30;

pub fn refuse_archive(start: &[u8]) -> Result<()> {
    match ARCHIVES.iter().find(|(magic, _)| start.starts_with(magic)) {
        Some((_, command)) => bail!("it is compressed: unpack it first, with `{command}`"),
        None => Ok(()),
    }
}

pub fn recordings(path: &Path) -> Result<Vec<Recording>> {
    let folder = match path.parent() {
        _ if path.metadata()?.is_dir() => path,
        Some(folder) if path.ends_with(REPORT_FILE) => folder,
        _ => bail!("only a case folder has recorded calls"),
    };
    let (files, mut recordings) = (CaseFiles::new(folder)?, Vec::new());
    for name in files.recording_names() {
        match files.recording(&name) {
            Ok(recording) => recordings.push(recording),
            Err(error) => console::say(format!("cannot read {}: {error}", name.display())),
        }
    }
    ensure!(!recordings.is_empty(), "it holds no recorded calls");
    Ok(recordings)
}

/// The text of a case's report.
fn report_in(folder: &Path, name: &Path) -> Result<Vec<u8>> {
    CaseFiles::new(folder)?.read_json(name).map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!(error).context("a case folder holds a report.json"),
        _ => anyhow!(error).context(format!("cannot read {}", name.display())),
    })
}

/// The report, and the folder that its arrays are in.
pub fn report(path: &Path, saving: &Saving) -> Result<(Report, Option<PathBuf>)> {
    if path.is_dir() {
        let own = || anyhow::Ok(Report::from_json(&report_in(path, REPORT_FILE.as_ref())?)?);
        return Ok((culprit_report::job::read(path).map_or_else(own, Ok)?, Some(path.to_owned())));
    }
    let (folder, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
    let is_in_case = is_in_case(folder, name);
    let file = if is_in_case { CaseFiles::new(folder)?.open(name)? } else { File::open(path)? };
    // SAFETY: a file that shrinks while it is mapped ends this command, and nothing else.
    let mapped = unsafe { memmap2::Mmap::map(&file) }.ok().filter(|mapped| !mapped.is_empty());
    let piped = if mapped.is_none() { read_stream(file)? } else { Vec::new() };
    let bytes = mapped.as_deref().unwrap_or(&piped);
    check_start(bytes)?;
    if Dump::recognises(bytes) {
        return read_dump(&Dump::parse(bytes)?, path, saving, is_in_case);
    }
    Ok((Report::from_json(bytes)?, Some(folder.to_owned())))
}

/// The report of a case, given its folder or its file, and that folder.
pub fn case(path: &Path) -> Result<(Report, &Path)> {
    let folder = if path.is_dir() { path } else { path.parent().unwrap_or(Path::new("")) };
    if let Some(merged) = path.is_dir().then(|| culprit_report::job::read(path)).flatten() {
        return Ok((merged, folder));
    }
    let name = if path.is_dir() { REPORT_FILE.as_ref() } else { path.file_name().unwrap_or_default() };
    path.symlink_metadata()?;
    let report = Report::from_json(&report_in(folder, name.as_ref())?);
    Ok((report.context("a replay needs a case folder that `culprit run` made")?, folder))
}

/// Whether it has the name and the place of a case's report or core dump.
fn is_in_case(folder: &Path, name: &OsStr) -> bool {
    let is_dump = name.to_string_lossy().starts_with("gpu-") && Path::new(name).extension() == Some("core".as_ref());
    (is_dump || name == REPORT_FILE) && folder.join(REPORT_FILE).symlink_metadata().is_ok()
}

fn check_start(start: &[u8]) -> Result<()> {
    refuse_archive(start)?;
    let is_known = Dump::recognises(start) || start.trim_ascii_start().starts_with(b"{");
    ensure!(is_known, "it is neither a case folder, a report.json nor a GPU core dump");
    Ok(())
}

/// A pipe or a device may never end.
fn read_stream(mut stream: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.by_ref().take(4096).read_to_end(&mut bytes)?;
    check_start(&bytes)?;
    stream.take(MOST_PIPED_BYTES).read_to_end(&mut bytes)?;
    let limit = words::bytes(MOST_PIPED_BYTES);
    ensure!(bytes.len() as u64 <= MOST_PIPED_BYTES, "it is over the limit of {limit} for a pipe: save it to a file");
    Ok(bytes)
}

fn read_dump(dump: &Dump, path: &Path, saving: &Saving, is_in_case: bool) -> Result<(Report, Option<PathBuf>)> {
    let case = path.parent().filter(|_| is_in_case);
    let (faults, files) = (dump.faults(), case.map_or_else(DumpSources::on_this_machine, DumpSources::in_case));
    let mut report = Report { findings: culprit_diagnose::dump_findings(&faults, &files), ..Report::default() };
    let device = dump.devices().get(faults.first().map_or(0, |fault| fault.device));
    report.device.name = device.map(|device| device.name.clone()).unwrap_or_default();
    report.device.simulated = dump.is_simulated();
    report.unchecked = dump.damage().iter().map(|damage| Unchecked::new("part of the dump", damage)).collect();
    let why = "a core dump does not record them; `culprit run` does";
    report.unchecked.push(Unchecked::new("the program's buffers and host lines", why));

    let pieces = culprit_diagnose::dump_pieces(&faults, &dump.memory(), &files);
    if saving.out.is_none() && (pieces.is_empty() || saving.saves_nothing() || is_in_case) {
        return Ok((report, None));
    }
    let saved = Folder::create(saving.out.as_deref(), path.as_os_str(), &report).and_then(|mut folder| {
        let mut budget = Budget::new(saving.limit);
        for piece in pieces {
            let (name, bytes) = (piece.array.name.clone(), piece.array.bytes);
            match budget.take(bytes, &mut folder.room()).and_then(|()| save(&mut folder, piece)) {
                Ok(array) => report.arrays.push(array),
                Err(error) => report.unsaved.push(Unsaved { name, bytes, why: format!("{error:#}") }),
            }
        }
        folder.write_report(&report).map(|()| folder.path().to_owned())
    });
    Ok((report, saved.inspect_err(|error| console::say(error)).ok()))
}

fn save(folder: &mut Folder, Piece { array, dtype, bytes }: Piece) -> Result<Array> {
    let name = folder.name_array(&array.name)?;
    let file = ArrayFile::create(&folder.path().join(&name), dtype, &array.shape, array.bytes)?;
    file.write(0, bytes)?;
    file.finish()?;
    Ok(Array { file: name, summary: Some(Summary::of(dtype, bytes, 0)), ..array })
}
