//! What the run has found so far, and keeping the user and the case folder up to date with it.

use crate::bypass;
use crate::config::Config;
use crate::suppressions::{self, Suppressions};
use culprit_case::{Budget, Folder, JunitFile};
use culprit_console as console;
use culprit_diagnose::{Verdict, Verdicts};
use culprit_journal::launcher::Place;
use culprit_launcher::program;
use culprit_report::job::Rank;
use culprit_report::{Coverage, Exit, Finding, Kind, Process, Report, Severity, Unchecked, text, words};
use std::collections::{HashMap, HashSet};

/// Later findings go to the case folder alone, so that the program's own output stays readable.
pub const FINDINGS_PRINTED: usize = 20;
const PROCESSES_LISTED: usize = 8;
const LIMITS_LISTED: usize = 40;

pub fn process(pid: u32, rank: Option<u32>) -> Process {
    Process { host: culprit_os::machine::host_name(), pid, rank }
}

/// In seconds since 1970.
pub fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Conclusion {
    Clean,
    Errors,
    /// There is no error finding, but too little was checked for that to mean much.
    Inconclusive,
}

pub struct Outcome {
    config: &'static Config,
    /// The program's own process.
    root: u32,
    /// Everything but the findings.
    pub report: Report,
    pub verdicts: Verdicts,
    budget: Budget,
    /// Whether any process has called the driver.
    pub used_cuda: bool,
    /// Whether any has asked it for its functions, as a CUDA runtime does before it starts.
    pub looked_up_driver: bool,
    /// The processes that got round culprit.
    lost_processes: HashSet<u32>,
    /// What to tell the user at the end.
    pub hints: HashSet<String>,
    folder: Option<Folder>,
    /// What has gone wrong with the folder, so that each trouble is told once.
    errors_printed: HashSet<String>,
    gaps_printed: usize,
    suppressed: u64,
    pub snapshots_printed: usize,
    /// Present under `--watch`.
    pub arrays_watched: Option<u64>,
    junit: Option<JunitFile>,
    /// Files that wait for there to be a folder.
    waiting: HashMap<String, Vec<u8>>,
    pub recordings_without_findings: usize,
    /// How many processes of each id have files in the case. An `exec` keeps the id, and a long job uses ids again.
    pid_uses: HashMap<u32, u32>,
    is_over: bool,
}

impl Outcome {
    pub fn new(config: &'static Config) -> Self {
        let command = config.program.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let mut outcome = Self {
            config,
            root: 0,
            report: Report { command, ..Report::default() },
            verdicts: Verdicts::default(),
            budget: Budget::new(config.saving.limit),
            used_cuda: false,
            looked_up_driver: false,
            lost_processes: HashSet::new(),
            hints: HashSet::new(),
            folder: None,
            errors_printed: HashSet::new(),
            gaps_printed: 0,
            suppressed: 0,
            snapshots_printed: 0,
            arrays_watched: None,
            junit: config.junit.as_ref().map(|path| JunitFile::new(path, config.name.as_ref())),
            waiting: HashMap::new(),
            recordings_without_findings: 0,
            pid_uses: HashMap::new(),
            is_over: false,
        };
        let rank = |place: Place| Rank { process: process(0, Some(place.rank)), size: place.size, ..Rank::default() };
        outcome.report.rank = culprit_case::job::place().map(rank);
        match &config.installation {
            Ok(installation) => outcome.report.device.simulated = installation.simulated,
            Err(why) => outcome.lose("everything", why, "give it a GPU and its driver, or use --device sim"),
        }
        outcome.print_gaps();
        outcome.write_junit(&outcome.whole_report());
        outcome
    }

    /// Makes the folder that the user named, so that they hear of any trouble with it now and not at a crash.
    pub fn note_start(&mut self, root: u32) {
        self.root = root;
        self.note_rank(false, None);
        if let (Some(out), None) = (&self.config.saving.out, &self.config.replay_report) {
            self.folder = self.ok_or_say(Folder::create(Some(out), &self.config.name, &self.case_report()));
        }
    }

    /// Makes the case folder if need be. Arrays cannot be had again, so any folder is better than none.
    fn ensure_folder(&mut self) {
        if self.folder.take_if(|folder| folder.was_deleted()).is_some() {
            (self.report.arrays, self.report.snapshots, self.snapshots_printed) = Default::default();
        }
        if self.folder.is_none() && self.config.replay_report.is_none() {
            let usual = Folder::create(self.config.saving.out.as_deref(), &self.config.name, &self.case_report());
            self.folder = self.ok_or_say(usual).or_else(|| self.temporary_folder());
        }
    }

    /// What to put in the names of a process's files. Ask once for each process.
    pub fn new_file_stem(&mut self, pid: u32) -> String {
        match *self.pid_uses.entry(pid).and_modify(|count| *count += 1).or_insert(1) {
            1 => pid.to_string(),
            count => format!("{pid}~{count}"),
        }
    }

    pub fn folder_and_budget(&mut self) -> (Option<&mut Folder>, &mut Budget) {
        self.ensure_folder();
        (self.folder.as_mut(), &mut self.budget)
    }

    pub fn folder_name(&self) -> Option<String> {
        self.folder.as_ref().map(|folder| culprit_case::display(folder.path()))
    }

    fn temporary_folder(&mut self) -> Option<Folder> {
        self.ok_or_say(Folder::create_temporary(&self.config.name, &self.case_report()))
    }

    fn ok_or_say<T>(&mut self, result: anyhow::Result<T>) -> Option<T> {
        if let Err(error) = &result
            && self.errors_printed.insert(error.root_cause().to_string())
        {
            console::say(error);
        }
        result.ok()
    }

    fn whole_report(&self) -> Report {
        Report { findings: self.verdicts.findings(), ..self.report.clone() }
    }

    /// A report that is left by a culprit that was killed must not pass for that of a clean run.
    fn case_report(&self) -> Report {
        let mut report = self.whole_report();
        let why = "culprit wrote this report before the end, and is still running or was killed";
        report.unchecked.extend((!self.is_over).then(|| Unchecked::new("the rest of the run", why)));
        report
    }

    /// Writes the report, if there is a folder or an error that is worth one.
    pub fn save(&mut self) {
        let report = self.whole_report();
        if let Some(file) = &self.config.replay_report {
            let _ = std::fs::write(file, report.to_json());
        }
        if report.has_error() || self.folder.is_some() {
            self.ensure_folder();
        }
        let case_report = self.case_report();
        let written = self.folder.as_mut().map_or(Ok(()), |folder| folder.write_report(&case_report));
        let has_arrays = self.folder.as_ref().is_some_and(Folder::has_arrays);
        if self.ok_or_say(written).is_none() && report.has_error() && !has_arrays {
            self.folder = self.temporary_folder().or(self.folder.take());
        }
        self.keep_waiting();
        self.write_junit(&report);
    }

    fn write_junit(&mut self, report: &Report) {
        let folder = self.folder_name();
        if let Some(junit) = &mut self.junit {
            junit.write(report, folder.as_deref());
        }
    }

    /// Like [`Self::keep`], now or when there is a folder: a warning gets one only if the program then fails.
    pub fn keep_when_saved(&mut self, name: String, bytes: Vec<u8>) {
        self.waiting.insert(name, bytes);
        self.keep_waiting();
    }

    fn keep_waiting(&mut self) {
        if self.folder.is_some() {
            std::mem::take(&mut self.waiting).into_iter().for_each(|(name, bytes)| self.keep(&name, &bytes));
        }
    }

    /// Keeps a file beside the report, if the disk has room for it.
    pub fn keep(&mut self, name: &str, bytes: &[u8]) {
        if let Some(folder) = self.folder.as_ref().filter(|folder| folder.room() > bytes.len() as u64) {
            self.ok_or_say(folder.write(name, bytes));
        }
    }

    pub fn print(&self, finding: &Finding) {
        let is_elsewhere = |process: &Process| process.pid != self.root || self.lost_processes.contains(&process.pid);
        let elsewhere = finding.details.process.as_ref().is_some_and(is_elsewhere);
        let shown = if self.config.verbose { finding } else { &finding.brief() };
        console::print(&format!("\n{}\n", text::finding(shown, elsewhere, console::colour())));
    }

    /// Adds a finding and shows it, unless it repeats one. Gives its number.
    pub fn announce(&mut self, verdict: Verdict) -> Option<usize> {
        if self.suppresses(&verdict.finding) {
            return None;
        }
        let (number, new) = self.verdicts.add(verdict)?;
        if new && number < FINDINGS_PRINTED {
            let finding = self.verdicts.finding(number).clone();
            self.print(&finding);
            self.save();
        }
        Some(number)
    }

    /// For a finding that the program made, and may make again and again.
    pub fn announce_programs_own(&mut self, finding: Finding) {
        match self.verdicts.number_of(&finding) {
            Some(number) => self.verdicts.repeat(number),
            None if finding.kind == Kind::OutOfMemory && finding.severity == Severity::Warning => {
                _ = self.announce(Verdict::doubtful(finding))
            }
            None => _ = self.announce(Verdict::settled(finding)),
        }
    }

    fn suppressions(&self) -> Option<&Suppressions> {
        self.config.checking.as_ref()?.suppressions.as_ref()
    }

    /// Counts the finding if it is suppressed.
    pub fn suppresses(&mut self, finding: &Finding) -> bool {
        let is_covered = self.suppressions().is_some_and(|rules| rules.cover(finding));
        self.suppressed += u64::from(is_covered);
        is_covered
    }

    /// Makes a warning an error, because of what has happened since.
    pub fn promote(&mut self, number: usize, since: &str) {
        if self.verdicts.promote(number) {
            console::say(format!("{since}, so this is an error: {}", self.verdicts.finding(number).message));
        }
    }

    /// Adds one process's launches.
    pub fn cover(&mut self, [launches, checked]: [u64; 2]) {
        let old = self.report.coverage.unwrap_or_default();
        self.report.coverage =
            Some(Coverage { launches: old.launches + launches, checked: old.checked + checked, ..old });
    }

    pub fn bypassed(&mut self, pid: u32, name: &str) {
        if self.lost_processes.insert(pid) {
            self.lose("the processes that got round culprit", "they loaded the driver directly", bypass::step());
            let mut finding = bypass::finding(name);
            finding.details.process = Some(process(pid, None));
            self.announce(Verdict::settled(finding));
        }
    }

    /// Only the first few are listed, since a job can have thousands.
    pub fn unrecorded(&mut self, pid: u32, why: &str) {
        if self.lost_processes.insert(pid) {
            let what = match self.lost_processes.len() {
                ..=PROCESSES_LISTED => format!("process {pid}"),
                _ => "more processes".into(),
            };
            self.lose(what, why, "put culprit directly in front of that process's program");
        }
    }

    pub fn panicked(&mut self, message: &str) {
        let why = format!("culprit caught a failure of its own: it {message}");
        self.lose("part of the run", why, "please report this");
    }

    pub fn outlived(&mut self, pid: u32, name: &str) {
        let why = format!("`{name}` was still running when the program ended");
        self.lost_processes.insert(pid);
        self.lose(format!("the rest of process {pid}"), why, "have the program wait for its processes");
    }

    /// Something that culprit did not see, and that fails no run.
    pub fn gap(&mut self, what: impl Into<String>, why: impl Into<String>) {
        self.add_gap(Unchecked::new(what, why));
    }

    /// Something that culprit meant to see and could not. `step` follows "to check more,".
    pub fn lose(&mut self, what: impl Into<String>, why: impl Into<String>, step: impl Into<String>) {
        self.add_gap(Unchecked::lost(what, why, step));
    }

    pub fn add_gap(&mut self, gap: Unchecked) {
        log::debug!("{gap:?}");
        let is_same = |old: &Unchecked| {
            old.what == gap.what && (old.why == gap.why || (old.lost && gap.lost && old.step == gap.step))
        };
        if !self.report.unchecked.iter().any(is_same) {
            self.report.unchecked.push(gap);
        }
    }

    pub fn add_limit(&mut self, limit: String) {
        if !self.report.limits.contains(&limit) && self.report.limits.len() < LIMITS_LISTED {
            self.report.limits.push(limit);
        }
    }

    /// Says why no launch was made, as far as that is known.
    fn explain_idleness(&mut self) {
        let is_idle = self.report.coverage.is_some_and(|coverage| coverage.launches == 0);
        let (why, step) = match (self.used_cuda, self.looked_up_driver) {
            _ if self.report.unchecked.iter().any(|gap| gap.lost) => return,
            (true, _) if !is_idle || self.whole_report().has_error() => return,
            (true, _) => (
                "the program started CUDA, but launched no kernel",
                "run the part of the program that launches kernels",
            ),
            (false, true) => (
                "the program loaded the driver and never started it, as a CUDA runtime does when the driver is too old for it",
                "see whether they fit each other with `culprit doctor PROGRAM`",
            ),
            (false, false) => {
                ("CUDA was never used: the program made no call to the driver", "see whether the program chose the CPU")
            }
        };
        self.add_gap(Unchecked { step: Some(step.into()), ..Unchecked::new("everything", why) });
    }

    fn print_gaps(&mut self) {
        for gap in &self.report.unchecked[self.gaps_printed..] {
            console::say(format!("not checked: {}: {}", gap.what, gap.why));
        }
        self.gaps_printed = self.report.unchecked.len();
    }

    /// The simulator has stopped the program, and said why. That is no failure of the program's.
    pub fn cut_short(&mut self, limits: Vec<String>) {
        self.is_over = true;
        self.print_gaps();
        limits.into_iter().for_each(|limit| self.gap("the rest of the run", limit));
        self.save();
    }

    /// A launcher may kill a rank moments after telling it to stop, so that is written at once.
    pub fn note_rank(&mut self, stopped: bool, ended: Option<f64>) {
        if let Some(rank) = &mut self.report.rank {
            (rank.process.pid, rank.ended, rank.stopped) = (self.root, ended, rank.stopped || stopped);
            if stopped {
                self.save();
            }
        }
    }

    /// The program has ended.
    pub fn finish(&mut self, exit: Exit) -> Conclusion {
        (self.report.exit, self.is_over) = (Some(exit), true);
        if self.config.checking.is_some() {
            self.cover([0, 0]);
        }
        self.explain_idleness();
        match self.arrays_watched {
            Some(0) => self.gap(
                "any array's range",
                "--watch knows an array by its framework, or by a kernel's parameter of a float type, and found none",
            ),
            // A fault may have cut a blow-up short.
            Some(count)
                if !self.verdicts.in_order().any(|it| it.kind == Kind::Runaway || it.severity == Severity::Error) =>
            {
                self.hints.insert(format!("watched {}, and saw no runaway", words::counted(count, "array")));
            }
            _ => {}
        }
        if self.verdicts.dropped > 0 {
            let what = words::counted(self.verdicts.dropped, "more failed call");
            self.lose(what, "the report is full", "mend the calls that it lists");
        }
        if let Some(rules) = self.suppressions().filter(|_| self.suppressed > 0) {
            self.gap(words::counted(self.suppressed, "finding"), format!("suppressed by {}", rules.path));
        }
        // A rank that its launcher stopped did not fail of anything that it did.
        if exit.code != Some(0) && !self.report.rank.as_ref().is_some_and(|rank| rank.stopped) {
            for finding in self.verdicts.program_failed() {
                console::say(format!("the program then failed, so this is an error: {}", finding.message));
            }
        }
        let conclusion = self.conclusion(exit);
        if let Some(coverage) = &mut self.report.coverage {
            coverage.inconclusive = conclusion == Conclusion::Inconclusive;
        }
        self.print_gaps();
        self.hints.iter().cloned().chain(text::limits(&self.report.limits)).for_each(console::say);
        self.save();

        let findings = self.verdicts.findings();
        if self.report.coverage.is_some() && !findings.is_empty() {
            self.keep(suppressions::FILE_NAME, suppressions::suggest(&findings).as_bytes());
        }
        let count = |severity| findings.iter().filter(|finding| finding.severity == severity).count() as u64;
        let counts = [(count(Severity::Error), "error"), (count(Severity::Warning), "warning")];
        let counts: Vec<String> =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| words::counted(*count, noun)).collect();
        let headline = findings.first().filter(|first| first.severity == Severity::Error).map(|first| {
            let place = first.details.location.as_ref().and_then(|site| site.known_line());
            let place = place.map(|(file, line)| format!(", at {}:{line}", words::file_name(file)));
            format!("error[{}]: {}{}", first.kind.as_str(), first.message, place.unwrap_or_default())
        });
        if !counts.is_empty() {
            let show = self.folder_name().map(|folder| words::command(&["culprit", "show", "--verbose", &folder]));
            let again = show.map(|show| format!("; to see everything: {show}"));
            let later = findings.iter().map(|it| it.details.later.len() as u64).sum::<u64>();
            let later =
                if later > 0 { format!(", with {}", words::counted(later, "later effect")) } else { String::new() };
            console::say(format!("{}{later}{}", counts.join(" and "), again.unwrap_or_default()));
        }
        // The program's own traceback often comes between the finding and the end.
        self.whole_report().coverage_line().into_iter().chain(headline).for_each(console::say);
        conclusion
    }

    fn conclusion(&self, exit: Exit) -> Conclusion {
        let is_strict = self.config.checking.as_ref().is_some_and(|checking| !checking.allow_unchecked);
        let is_idle_test =
            || !self.used_cuda && self.lost_processes.is_empty() && program::is_idle_cargo_test(&self.config.program);
        match self.whole_report() {
            report if report.has_error() => Conclusion::Errors,
            report if is_strict && exit.code == Some(0) && report.lacks_coverage() && !is_idle_test() => {
                Conclusion::Inconclusive
            }
            _ => Conclusion::Clean,
        }
    }
}
