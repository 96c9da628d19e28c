//! Saves a faulted process's buffers.
//!
//! The reading is done by a worker process, so that the supervisor never holds GPU memory, and survives a driver that
//! hangs or crashes.

pub(crate) mod gather;
mod import;
mod progress;
mod protocol;
mod rows;
mod scratch;
mod transfer;
pub mod worker;

use crate::agent::Agent;
use anyhow::{Context, Result, anyhow, bail, ensure};
use culprit_case::{Budget, Folder};
use culprit_diagnose::{Invalid, ProcessState, Saved, Valid, Wanted};
use culprit_journal::event::Memory;
use culprit_os::channel::Channel;
use culprit_os::partial::Partial;
use culprit_report::{Array, Unsaved, words};
use progress::Progress;
use protocol::{Assignment, Job, Update};
pub(crate) use scratch::Scratch;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(50);
/// A worker that says nothing for this long is stuck in the driver.
const WORKER_TIMEOUT: Duration = Duration::from_secs(60);
/// How many of a `T**` array's pointers the diagnosis looks at.
const POINTERS_READ: u64 = 1 << 16;
/// The arrays past this many that could not be saved are listed as one.
const UNSAVED_LISTED: usize = 1000;

#[derive(Default)]
pub(crate) struct Rescue {
    /// Each is taken out when it is settled.
    planned: Vec<Option<Wanted>>,
    jobs: Vec<Job>,
    saved: Vec<Saved>,
    unsaved: Vec<Unsaved>,
    rows: rows::Rows,
}

impl Rescue {
    /// Chooses what to save, in order, and where. The files go in the case's subfolder `inside`.
    pub fn plan(
        &mut self,
        inside: &str,
        wanted: Vec<Wanted>,
        state: &ProcessState,
        mut folder: Option<&mut Folder>,
        budget: &mut Budget,
        (scratch, will_replay): (&mut Scratch, bool),
    ) {
        let mut room = folder.as_ref().map_or(0, |folder| folder.room());
        for mut wanted in wanted {
            let mut plan = || {
                check_readable(&wanted)?;
                let device = state.device(wanted.parts[0].device).context("its device is unknown")?.uuid;
                let mut place = || {
                    budget.admit(&wanted)?;
                    let folder = folder.as_mut().context("there is no folder to save it in")?;
                    budget.take(wanted.array.bytes, &mut room)?;
                    let file = folder.name_inside(inside, &wanted.array.name)?;
                    anyhow::Ok((folder.path().join(&file), file))
                };
                let (path, file, is_scratch) = match place() {
                    Ok((path, file)) => (path, file, false),
                    Err(why) => {
                        let Some(path) = scratch.take(&wanted, will_replay) else { return Err(why) };
                        self.unsaved.push(unsaved(&wanted, &why));
                        (path.clone().into(), path, true)
                    }
                };
                wanted.array.file = file;
                let Wanted { array, dtype, parts, layout, own: urgent, .. } = wanted.clone();
                let Array { shape, bytes, .. } = array;
                Ok(Job { path: path.into(), is_scratch, dtype, shape, bytes, parts, layout, device, urgent })
            };
            match plan() {
                Ok(job) => {
                    self.jobs.push(job);
                    self.planned.push(Some(wanted));
                }
                Err(error) => self.unsaved.push(unsaved(&wanted, &error)),
            }
        }
    }

    /// `3 arrays (12 MiB)`, unless there is nothing to save.
    pub fn amount(&self) -> Option<String> {
        let sizes: Vec<u64> = self.jobs.iter().filter(|job| !job.is_scratch).map(|job| job.bytes).collect();
        let count = words::counted(sizes.len() as u64, "array");
        (!sizes.is_empty()).then(|| format!("{count} ({})", words::bytes(sizes.iter().sum())))
    }

    /// `should_continue` is called often, with what has been saved, and ends the rescue by returning false.
    pub fn run(&mut self, driver: &Path, agent: &Agent, should_continue: impl FnMut(&[Saved]) -> bool) {
        if self.jobs.is_empty() {
            return;
        }
        let error =
            self.supervise(driver, agent, should_continue).err().unwrap_or_else(|| anyhow!("the rescue ended early"));
        for (index, wanted) in std::mem::take(&mut self.planned).into_iter().enumerate() {
            if let Some(wanted) = wanted.filter(|_| !self.jobs[index].is_scratch) {
                // The worker may have been stopped between naming the file and saying so.
                let path = Path::new(&self.jobs[index].path);
                Partial::discard(path);
                let _ = std::fs::remove_file(path);
                self.unsaved.push(unsaved(&wanted, &error));
            }
        }
    }

    pub fn finish(mut self) -> (Vec<Saved>, Vec<Unsaved>) {
        self.rows.apply(&mut self.saved);
        let rest = self.unsaved.split_off(UNSAVED_LISTED.min(self.unsaved.len()));
        self.unsaved.extend(rest.last().map(|last| Unsaved {
            name: words::counted(rest.len() as u64, "more buffer"),
            bytes: rest.iter().map(|array| array.bytes).sum(),
            why: last.why.clone(),
        }));
        (self.saved, self.unsaved)
    }

    fn supervise(&mut self, driver: &Path, agent: &Agent, should_continue: impl FnMut(&[Saved]) -> bool) -> Result<()> {
        let (channel, theirs) = Channel::pair()?;
        let mut assignment = culprit_os::shared_memory::new("culprit-rescue-jobs")?;
        assignment.write_all(&serde_json::to_vec(&Assignment { driver: driver.into(), jobs: self.jobs.clone() })?)?;
        channel.send(&0u8, &[&assignment, &agent.channel.0])?;
        // It inherits our blocked signals, so a signal to the whole job does not end it.
        let mut worker = Command::new(culprit_os::process::own_executable())
            .arg("rescue-worker")
            .stdin(theirs.0)
            .stdout(Stdio::null())
            .spawn()
            .context("the rescue could not start")?;
        let result = self.listen(&channel, should_continue);
        let _ = worker.kill();
        // A worker that is stuck in the driver cannot be reaped, and the program must not wait for that.
        let killed = Instant::now();
        while worker.try_wait().is_ok_and(|status| status.is_none()) && killed.elapsed() < Duration::from_secs(2) {
            std::thread::sleep(Duration::from_millis(2));
        }
        result
    }

    fn listen(&mut self, channel: &Channel, mut should_continue: impl FnMut(&[Saved]) -> bool) -> Result<()> {
        let mut progress = Progress::new(self.jobs.iter().map(|job| job.bytes).sum());
        let (mut heard, mut waiting) = (Instant::now(), self.jobs.len());
        while waiting > 0 {
            match channel.receive::<Update>(Some(TICK)) {
                Ok((Update::Copied(bytes), _)) => {
                    heard = Instant::now();
                    progress.advance(bytes);
                }
                Ok((Update::Done { job, summary }, _)) => {
                    (heard, waiting) = (Instant::now(), waiting - 1);
                    self.settle(job, summary)?;
                }
                Err(error) if error.kind() != ErrorKind::TimedOut => {
                    bail!("the process that reads the GPU's memory died")
                }
                Err(_) if heard.elapsed() > WORKER_TIMEOUT => bail!("the driver stopped answering"),
                Err(_) => {}
            }
            ensure!(should_continue(&self.saved), "culprit was told to stop");
        }
        Ok(())
    }

    fn settle(&mut self, number: usize, summary: Result<String, String>) -> Result<()> {
        let wanted = self.planned.get_mut(number).and_then(Option::take).context("the rescue lost count")?;
        let job = &self.jobs[number];
        match summary {
            Ok(summary) => {
                let pointers = wanted.holds_pointers.then(|| read_pointers(job)).flatten().unwrap_or_default();
                self.rows.note(self.saved.len(), &wanted, &pointers, job.path.as_ref());
                let invalid = wanted.valid.and_then(|valid| search_indices(job, valid));
                let array = Array { summary: serde_json::from_str(&summary).ok(), ..wanted.array };
                self.saved.push(Saved { buffer: wanted.buffer, array, pointers, invalid, is_in_case: !job.is_scratch });
            }
            Err(_) if job.is_scratch => {}
            Err(why) => self.unsaved.push(unsaved(&wanted, &anyhow!(why))),
        }
        Ok(())
    }
}

pub(crate) fn unsaved(wanted: &Wanted, why: &anyhow::Error) -> Unsaved {
    Unsaved { name: wanted.array.name.clone(), bytes: wanted.array.bytes, why: format!("{why:#}") }
}

fn check_readable(wanted: &Wanted) -> Result<()> {
    if let Some(freed) = &wanted.freed {
        bail!("it was freed {freed}, after the launch and before the fault was seen");
    }
    match wanted.parts[0].memory {
        Memory::Variable => bail!("the driver lets no other process read a __device__ variable"),
        Memory::Graph => bail!("the driver lets no other process read memory that a graph allocates"),
        Memory::Imported => bail!("it belongs to another process or API"),
        Memory::Device { token: None } => bail!("the driver gave no handle through which another process can read it"),
        _ => Ok(()),
    }
}

fn read_pointers(job: &Job) -> Option<Vec<u64>> {
    let file = std::fs::File::open(&job.path).ok()?;
    let mut bytes = vec![0; job.bytes.min(POINTERS_READ * 8) as usize];
    culprit_os::files::read_at(&file, &mut bytes, file.metadata().ok()?.len().checked_sub(job.bytes)?).ok()?;
    Some(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
}

fn search_indices(job: &Job, valid: Valid) -> Option<Invalid> {
    let file = culprit_os::files::map(job.path.as_ref())?;
    valid.search(job.dtype, &file[file.len().checked_sub(job.bytes as usize)?..])
}
