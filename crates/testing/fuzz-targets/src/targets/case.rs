//! A case folder. The input takes the place of one file of the saved case.

use super::{assert_harmless, show, show_findings};
use crate::inputs::{self, SAVED_CASE};
use culprit_replay::{Attempt, Case, Memory};
use culprit_report::job::{self, Member};
use culprit_report::recipe::Recipe;
use culprit_report::{CaseFiles, Dtype, REPORT_FILE, Report, View, npy, render_calls};
use serde_json::{Value, json};
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

/// A replay gets no further than mapping a buffer that the device cannot hold.
const DEVICE_BYTES: u64 = 1 << 30;

static REPORT: LazyLock<Report> = LazyLock::new(|| Report::from_json(&inputs::saved("", REPORT_FILE)).unwrap());

/// Runs `read` on a copy of the saved case, in which the file `name` holds `bytes`. A thread keeps to one name.
fn with_file(name: &Path, bytes: &[u8], read: impl FnOnce(&Path)) {
    fn copy(from: &Path, to: &Path) {
        for path in inputs::files(from, "") {
            let new = to.join(path.file_name().unwrap());
            match path.is_dir() {
                true => fs::create_dir(&new).map(|()| copy(&path, &new)).unwrap(),
                false => fs::write(new, fs::read(path).unwrap()).unwrap(),
            }
        }
    }
    thread_local! {
        static FOLDER: tempfile::TempDir = tempfile::tempdir().inspect(|it| copy(&inputs::own(SAVED_CASE), it.path())).unwrap();
    }
    FOLDER.with(|folder| {
        let path = folder.path().join(name);
        fs::write(path, bytes).unwrap();
        read(folder.path());
    });
}

pub fn report(bytes: &[u8]) {
    let Ok(report) = Report::from_json(bytes) else { return };
    let folder = inputs::own(SAVED_CASE);
    show(&report, Some(&folder));
    let member = |(number, report): (u32, &Report)| Member {
        folder: format!("rank-{number}"),
        number,
        report: Ok(report.clone()),
    };
    show(&job::merge((0..).zip([&report, &REPORT, &report]).map(member).collect()), Some(&folder));
    report.findings.iter().for_each(|finding| judge(&folder, &REPORT, finding));
}

pub fn reports() -> Vec<Vec<u8>> {
    let mut fuller: Value = serde_json::from_slice(&inputs::saved("", REPORT_FILE)).unwrap();
    let first = fuller["findings"][0].clone();
    let (process, site) = (&first["process"], &first["location"]);
    let more = json!({
        "kind": "hang", "severity": "error", "evidence": "inferred", "message": "`bin` hangs", "count": 3, "time": 1.5,
        "process": { "host": "example", "pid": 2, "rank": 1 }, "survivable": true, "later": { "line": [1, {}] },
        "candidates": [first["launch"], first["launch"]], "call": first["surfaced"], "stack": [site, site],
        "threads": [{ "id": 1, "name": "main", "call": "cuCtxSynchronize", "stack": [site] }],
        "changes": [{ "array": "x", "what": "non-finite", "last_good": "spoil-1-before", "snapshot": "spoil-1-after" }],
        "also_in": [process], "echoes": [{ "process": process, "what": "died of signal 6" }],
    });
    fuller["findings"] = json!([first, more]);
    fuller["rank"] = json!({ "host": "example", "pid": 1, "rank": 0, "size": 4, "ended": 2.5, "stopped": false });
    fuller["coverage"] = json!({ "launches": 4, "checked": 3 });
    fuller["unsaved"] = json!([{ "name": "z", "bytes": 8, "why": "there is no room" }]);
    fuller["unchecked"] = json!([{ "what": "`spoil`", "why": "it has no PTX" }]);
    vec![inputs::saved("", REPORT_FILE), fuller.to_string().into_bytes()]
}

pub fn calls(bytes: &[u8]) {
    let name = &CaseFiles::new(&inputs::own(SAVED_CASE)).unwrap().recording_names()[0];
    with_file(name, bytes, |folder| {
        let Ok(recording) = CaseFiles::new(folder).unwrap().recording(name) else { return };
        for view in [View::Text { colour: false, verbose: false }, View::Json, View::Html] {
            assert_harmless(&render_calls(std::slice::from_ref(&recording), view));
        }
        show(&Report { findings: REPORT.findings.clone(), ..Report::default() }, Some(folder));
    });
}

pub fn recordings() -> Vec<Vec<u8>> {
    vec![inputs::saved("", ".json")]
}

/// An input that starts at the header's text gets the start that suits it, so that the text is free to change length.
pub fn array(bytes: &[u8]) {
    let header = bytes.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    let start = [&b"\x93NUMPY\x01\0"[..], &(header.len() as u16).to_le_bytes()].concat();
    let bytes = &[if bytes.starts_with(b"{") { &start[..] } else { &[] }, bytes].concat();
    // It is the one with a NaN, and so the one that the snapshots' pictures end with.
    let array = REPORT.arrays.iter().find(|array| array.name == "x").unwrap();
    with_file(array.file.as_ref(), bytes, |folder| {
        show(
            &Report { arrays: vec![array.clone()], snapshots: REPORT.snapshots.clone(), ..Report::default() },
            Some(folder),
        );
        restore(&open(folder).unwrap());
    });
}

pub fn arrays() -> Vec<Vec<u8>> {
    use Dtype::*;
    let forms: [(Dtype, &[u64]); 7] = [
        (F32, &[256]),
        (F64, &[32, 3]),
        (F16, &[2, 8, 8, 4]),
        (Complex64, &[9, 9]),
        (I64, &[]),
        (U8, &[1, 500, 2]),
        (I32, &[0, 5]),
    ];
    let data = || (0..1024u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8 | 1);
    let files = forms.map(|(dtype, shape)| npy::header(dtype, shape, 64).into_iter().chain(data()).collect::<Vec<_>>());
    files.iter().flat_map(|file| [file.clone(), file[10..].to_vec()]).collect()
}

fn recipe_name() -> &'static Path {
    REPORT.findings[0].details.replay.as_ref().unwrap().as_ref()
}

fn open(folder: &Path) -> anyhow::Result<Case> {
    Case::open(folder, recipe_name())
}

pub fn recipe(bytes: &[u8]) {
    with_file(recipe_name(), bytes, |folder| {
        open(folder).iter().for_each(restore);
        judge(folder, &REPORT, &REPORT.findings[0]);
    });
}

pub fn recipes() -> Vec<Vec<u8>> {
    let mut recipe: Recipe = serde_json::from_slice(&inputs::saved("replay", ".json")).unwrap();
    recipe.host.truncate(2);
    recipe.sources.values_mut().for_each(|lines| lines.retain(|number, _| number % 8 == 0));
    let plain = serde_json::to_vec(&recipe).unwrap();
    // As a framework's arrays are: strided, widened, and several in a buffer.
    for held in &mut recipe.buffers {
        let start = held.buffer.range().unwrap().start;
        let lanes =
            [start + 512, start + 514].map(|address| json!({ "address": address, "axes": [[8, -64], [16, 4]] }));
        let mut field = held.arrays[0].clone();
        (field.shape, field.layout) = (vec![8, 16, 2], Some(json!({ "stored": "Bf16", "lanes": lanes })));
        held.arrays.push(field);
    }
    recipe.freed.extend(recipe.buffers.pop().map(|held| held.buffer));
    recipe.missing.push(recipe.buffers.remove(1).buffer);
    vec![plain, serde_json::to_vec(&recipe).unwrap()]
}

/// The one buffer that an array may be put into.
struct Within(Range<u64>);

impl Memory for Within {
    fn read(&self, address: u64, into: &mut [u8]) -> anyhow::Result<()> {
        self.write(address, into)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> anyhow::Result<()> {
        assert!(self.0.start <= address && address + bytes.len() as u64 <= self.0.end);
        Ok(())
    }
}

fn restore(case: &Case) {
    for held in case.recipe.buffers.iter().filter(|held| held.buffer.bytes <= DEVICE_BYTES) {
        let range = held.buffer.range().unwrap_or_default();
        held.arrays.iter().for_each(|array| _ = case.restore(array, &range, &Within(range.clone())));
    }
}

/// As if a replay had `found` that, with and without lines in the kernel.
fn judge(folder: &Path, found: &Report, original: &culprit_report::Finding) {
    let Ok(case) = open(folder) else { return };
    let mut numbered = found.clone();
    for site in &mut numbered.findings[0].details.stack {
        (site.file, site.line) = (Some(culprit_report::Site::ACCESSES.into()), Some(1));
    }
    let Some((trial, Ok(code))) = case.recipe.trials.first().map(|trial| (trial, case.code(trial))) else { return };
    for found in [found.clone(), numbered] {
        let (attempt, mut settled) =
            (Attempt::new(&case.recipe, trial, &code, None, found, original), original.clone());
        attempt.settle(&mut settled);
        show_findings([settled].into_iter().chain(attempt.others).collect());
    }
}
