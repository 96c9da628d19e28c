//! A journal, which the program can scribble on. The input is records one after another, and then anything.
//!
//! Or it is a list of them in JSON, in which a number can be changed without shifting all that follows.

use super::images::Nowhere;
use super::ptx::every_check;
use culprit_check_abi::{DeviceReport, Frame, Operation, Problem, Root, Site, SiteTable, Variable};
use culprit_diagnose::{Diagnoser, HostChecker, HostCrash, Incident, Judgement, Memo, ProcessState, SiteTables};
use culprit_journal::coverage::Note;
use culprit_journal::event::{Event, Position, Record};
use culprit_journal::launch_id::launch_id_at;
use culprit_journal::{Journal, Reader, Writer};
use culprit_report::Finding;
use std::os::unix::fs::FileExt;

const RING_BYTES: u64 = 8 << 20;

pub fn journal(mut bytes: &[u8]) {
    let (journal, file) = Journal::create().unwrap();
    let (mut writer, mut reader, mut supervisor) = (Writer::default(), Reader::default(), Supervisor::new());
    let whole = bytes;
    if let Ok(list) = serde_json::from_slice::<Vec<serde_json::Value>>(bytes) {
        list.into_iter().flat_map(serde_json::from_value).for_each(|record| _ = writer.write(&journal, &record));
        bytes = &[];
    }
    while let Ok((record, rest)) = postcard::take_from_bytes::<Record>(bytes) {
        let _ = writer.write(&journal, &record);
        bytes = rest;
    }
    // The rest goes over the ring's last records, and then over the header too.
    let ring = file.metadata().unwrap().len() - RING_BYTES;
    let scribble = &bytes[..bytes.len().min(whole.len() % 64)];
    file.write_all_at(scribble, ring + journal.written().saturating_sub(scribble.len() as u64)).unwrap();
    for _ in 0..2 {
        let _ = reader.drain(&journal, |position, record| supervisor.take(position, record));
        file.write_all_at(&bytes[..bytes.len().min(1024)], 0).unwrap();
    }
    supervisor.conclude();
}

/// Asks of the process state what the real one does.
struct Supervisor {
    state: ProcessState,
    memo: Memo,
    host_checker: HostChecker,
    findings: Vec<Finding>,
    /// Stand for what kernels write to the mailbox.
    device_reports: Vec<DeviceReport>,
}

impl Supervisor {
    fn new() -> Self {
        let (state, memo, findings, device_reports) = Default::default();
        Self { state, memo, host_checker: HostChecker::new(every_check()), findings, device_reports }
    }

    fn take(&mut self, position: Position, record: Record) {
        if let Event::Stack(_, words) = &record.event {
            self.device_reports.extend(device_report(words, self.state.last_launch().unwrap_or_default()));
        }
        let failed = self.state.apply(position, record);
        let (program_findings, observed) = (self.state.take_program_findings(), self.state.host_finding.take());
        for pause in self.state.take_pauses() {
            let _ = (pause.names(), self.state.launch_after(&pause), self.state.reach(&pause));
        }
        let diagnoser = Diagnoser { state: &self.state, environment: &Nowhere, memo: &self.memo };
        self.findings.extend(failed.and_then(|failed| diagnoser.failed_call(&failed)).map(|verdict| verdict.finding));
        self.findings
            .extend(program_findings.into_iter().map(|program_finding| diagnoser.program_finding(program_finding)));
        self.findings
            .extend(observed.into_iter().flat_map(|it| self.host_checker.judge(diagnoser, it)).filter_map(new));
    }

    fn conclude(mut self) {
        let (diagnoser, findings) =
            (Diagnoser { state: &self.state, environment: &Nowhere, memo: &self.memo }, &mut self.findings);
        let (incident, mut site_tables) = (Incident::default(), SiteTables::default());
        let _ = (
            diagnoser.inventory(&incident),
            diagnoser.internals(&incident),
            diagnoser.recipe(&incident, &[]),
            self.state.portions(),
        );
        findings.extend(diagnoser.fault(&incident, &[]));
        findings.push(diagnoser.hang(None, |_| false).0);
        findings.push(diagnoser.host_crash(&HostCrash {
            signal: "SIGSEGV",
            thread: None,
            address: Some(8),
            frames: vec![0x1100],
        }));
        findings.extend(self.host_checker.conclude(diagnoser, true).into_iter().filter_map(new));
        site_tables.add(site_table());
        for report in &self.device_reports {
            let incident = diagnoser.incident_of(report, &site_tables, |_| false);
            findings
                .extend(diagnoser.device_report(report, &site_tables, &incident, &[]).map(|verdict| verdict.finding));
        }
        for (_, note) in &self.state.notes {
            if let Note::HeapLeft { holdings, heap_bytes } = note {
                findings
                    .extend(diagnoser.heap_leaks(holdings, *heap_bytes, &site_tables).into_iter().map(|it| it.finding));
            }
        }
        diagnoser.recording(findings).to_json();
        findings.iter().for_each(|it| super::assert_harmless(&culprit_report::text::finding(it, false, false)));
    }
}

fn new(judgement: Judgement) -> Option<Finding> {
    if let Judgement::New(finding) = judgement { Some(*finding) } else { None }
}

/// A stack of twelve words is also taken as a problem, a site, a tag, a count and the values.
fn device_report(words: &[u64], launch: Position) -> Option<DeviceReport> {
    use Problem::*;
    let problems = [BadAccess, Misaligned, BadCall, HeapExhausted, BadFree, Unwritten, NonFinite, Race, Divergence];
    let (&[problem, site, tag, count], values) = words.split_first_chunk()?;
    let problem = problems[problem as usize % problems.len()];
    let (access, detail) = problem.decode(tag as u32, values.try_into().ok()?)?;
    Some(DeviceReport {
        problem,
        access,
        detail,
        site: site as u32,
        caller: (site >> 32) as u32,
        launch_id: launch_id_at(launch),
        block: [(tag >> 32) as u32; 3],
        thread: [(count >> 32) as u32; 3],
        count,
    })
}

fn site_table() -> SiteTable {
    let frames = vec![Frame {
        file: Some("a.cu".into()),
        line: Some(7),
        function: super::records::KERNEL.into(),
        ..Frame::default()
    }];
    let tile = Variable { name: "tile".into(), bytes: 64, alignment: 4, is_shared: true, is_local: false };
    let roots = [Root::Argument { parameter: 0, offset: 0 }, Root::Variable(tile.clone()), Root::Various];
    let sites =
        roots.map(|root| Site { frames: frames.clone(), operation: Operation::Write, root, purpose: None }).into();
    SiteTable { kernel: super::records::KERNEL.into(), sites, variables: vec![tile], ..SiteTable::default() }
}
