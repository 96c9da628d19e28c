//! A journal, which the program can scribble on. The input is records one after another, and then anything.
//!
//! Or it is a list of them in JSON, in which a number can be changed without shifting all that follows.

use super::images::Nowhere;
use super::ptx::every_check;
use culprit_check_abi::{Frame, Legend, Operation, Problem, Root, Sighting, Site, Variable};
use culprit_diagnose::{Enquiry, HostCrash, Incident, Judgement, Ledger, Legends, Memo, Observer};
use culprit_journal::coverage::Note;
use culprit_journal::event::{Event, Position, Record};
use culprit_journal::launch_id::ticket_at;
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

/// Asks of the ledger what the real one does.
struct Supervisor {
    ledger: Ledger,
    memo: Memo,
    observer: Observer,
    findings: Vec<Finding>,
    /// Stand for what kernels write to the mailbox.
    sightings: Vec<Sighting>,
}

impl Supervisor {
    fn new() -> Self {
        let (ledger, memo, findings, sightings) = Default::default();
        Self { ledger, memo, observer: Observer::new(every_check()), findings, sightings }
    }

    fn take(&mut self, position: Position, record: Record) {
        if let Event::Stack(_, words) = &record.event {
            self.sightings.extend(sighting(words, self.ledger.last_launch().unwrap_or_default()));
        }
        let failed = self.ledger.apply(position, record);
        let (remarks, observed) = (self.ledger.take_remarks(), self.ledger.observed.take());
        for pause in self.ledger.take_pauses() {
            let _ = (pause.names(), self.ledger.launch_after(&pause), self.ledger.reach(&pause));
        }
        let enquiry = Enquiry { ledger: &self.ledger, scene: &Nowhere, memo: &self.memo };
        self.findings.extend(failed.and_then(|failed| enquiry.failed_call(&failed)).map(|verdict| verdict.finding));
        self.findings.extend(remarks.into_iter().map(|remark| enquiry.remark(remark)));
        self.findings.extend(observed.into_iter().flat_map(|it| self.observer.judge(enquiry, it)).filter_map(new));
    }

    fn conclude(mut self) {
        let (enquiry, findings) =
            (Enquiry { ledger: &self.ledger, scene: &Nowhere, memo: &self.memo }, &mut self.findings);
        let (incident, mut legends) = (Incident::default(), Legends::default());
        let _ = (
            enquiry.inventory(&incident),
            enquiry.internals(&incident),
            enquiry.recipe(&incident, &[]),
            self.ledger.portions(),
        );
        findings.extend(enquiry.fault(&incident, &[]));
        findings.push(enquiry.hang(None, |_| false).0);
        findings.push(enquiry.host_crash(&HostCrash {
            signal: "SIGSEGV",
            thread: None,
            address: Some(8),
            frames: vec![0x1100],
        }));
        findings.extend(self.observer.conclude(enquiry, true).into_iter().filter_map(new));
        legends.add(legend());
        for sighting in &self.sightings {
            let incident = enquiry.incident_of(sighting, &legends, |_| false);
            findings.extend(enquiry.sighted(sighting, &legends, &incident, &[]).map(|verdict| verdict.finding));
        }
        for (_, note) in &self.ledger.notes {
            if let Note::HeapLeft { holdings, heap_bytes } = note {
                findings.extend(enquiry.heap_leaks(holdings, *heap_bytes, &legends).into_iter().map(|it| it.finding));
            }
        }
        enquiry.recording(findings).to_json();
        findings.iter().for_each(|it| super::assert_harmless(&culprit_report::text::finding(it, false, false)));
    }
}

fn new(judgement: Judgement) -> Option<Finding> {
    if let Judgement::New(finding) = judgement { Some(*finding) } else { None }
}

/// A stack of twelve words is also taken as a problem, a site, a tag, a count and the values.
fn sighting(words: &[u64], launch: Position) -> Option<Sighting> {
    use Problem::*;
    let problems = [BadAccess, Misaligned, BadCall, HeapExhausted, BadFree, Unwritten, NonFinite, Race, Divergence];
    let (&[problem, site, tag, count], values) = words.split_first_chunk()?;
    Some(Sighting {
        problem: problems[problem as usize % problems.len()],
        site: site as u32,
        caller: (site >> 32) as u32,
        ticket: ticket_at(launch),
        tag: tag as u32,
        block: [(tag >> 32) as u32; 3],
        thread: [(count >> 32) as u32; 3],
        count,
        values: values.try_into().ok()?,
    })
}

fn legend() -> Legend {
    let frames = vec![Frame {
        file: Some("a.cu".into()),
        line: Some(7),
        function: super::records::KERNEL.into(),
        ..Frame::default()
    }];
    let tile = Variable { name: "tile".into(), bytes: 64, alignment: 4, is_shared: true };
    let roots = [Root::Argument { parameter: 0, offset: 0 }, Root::Variable(tile.clone()), Root::Various];
    let sites = roots.map(|root| Site { frames: frames.clone(), operation: Operation::Write, root }).into();
    Legend { kernel: super::records::KERNEL.into(), sites, variables: vec![tile], ..Legend::default() }
}
