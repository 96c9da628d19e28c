//! The threads that help with launches. They start when a launch first proves long, and then stay.
//!
//! A launch never depends on them: its own thread does whatever work they are too busy to take. So kernels that wait
//! for each other cannot starve, and a forked child, which has no such threads, still works.

use culprit_os::sync::{Mutex, unpoisoned};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Once, OnceLock};

type Work = dyn Fn() + Sync;

struct Job {
    id: u64,
    /// Really a borrow from the launching thread, which [`Posted`] keeps alive.
    work: &'static Work,
    wanted: usize,
    helping: usize,
    panicked: bool,
}

struct JobList {
    jobs: Vec<Job>,
    posted: u64,
}

static JOBS: Mutex<JobList> = Mutex::new(JobList { jobs: Vec::new(), posted: 0 });
static WANTED: Condvar = Condvar::new();
static LEFT: Condvar = Condvar::new();

/// How many threads can work on a launch, its own included.
pub fn threads() -> usize {
    static THREADS: OnceLock<usize> = OnceLock::new();
    *THREADS.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// Runs `lead`, which may ask once for some helpers to run `work` too. Returns when all of them have.
pub fn share(work: &(dyn Fn() + Sync), lead: impl FnOnce(&dyn Fn(usize))) {
    let posted = Posted(Cell::new(None));
    lead(&|wanted| {
        if threads() == 1 || posted.0.get().is_some() {
            return;
        }
        start_threads();
        // SAFETY: only the lifetime changes. Dropping `posted` withdraws the job and waits for its helpers.
        let work = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static Work>(work) };
        let mut list = JOBS.lock();
        list.posted += 1;
        let id = list.posted;
        list.jobs.push(Job { id, work, wanted, helping: 0, panicked: false });
        posted.0.set(Some(id));
        drop(list);
        if wanted >= threads() - 1 { WANTED.notify_all() } else { (0..wanted).for_each(|_| WANTED.notify_one()) }
    });
}

struct Posted(Cell<Option<u64>>);

impl Drop for Posted {
    fn drop(&mut self) {
        let Some(id) = self.0.get() else { return };
        let mut list = JOBS.lock();
        while let Some(index) = list.jobs.iter().position(|job| job.id == id) {
            list.jobs[index].wanted = 0;
            if list.jobs[index].helping > 0 {
                list = unpoisoned(LEFT.wait(list));
            } else if list.jobs.remove(index).panicked && !std::thread::panicking() {
                panic!("a thread that helped with a launch panicked");
            }
        }
    }
}

fn start_threads() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        for _ in 1..threads() {
            // Without helpers a launch is only slower.
            let _ = std::thread::Builder::new().name("culprit-engine".into()).spawn(help);
        }
    });
}

fn help() {
    let mut list = JOBS.lock();
    loop {
        let Some(job) = list.jobs.iter_mut().find(|job| job.wanted > 0) else {
            list = unpoisoned(WANTED.wait(list));
            continue;
        };
        job.wanted -= 1;
        job.helping += 1;
        let (id, work) = (job.id, job.work);
        drop(list);
        let panicked = catch_unwind(AssertUnwindSafe(work)).is_err();
        list = JOBS.lock();
        if let Some(job) = list.jobs.iter_mut().find(|job| job.id == id) {
            // A helper returns only when there is nothing left to start.
            (job.wanted, job.helping, job.panicked) = (0, job.helping - 1, job.panicked || panicked);
        }
        LEFT.notify_all();
    }
}
