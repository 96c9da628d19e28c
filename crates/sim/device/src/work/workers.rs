//! The threads that run kernels and host functions.
//!
//! A job may wait for any other, so none ever queues behind one: a thread is made whenever none is idle.

use crate::limit::unsupported;
use culprit_os::sync::{Mutex, unpoisoned};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Condvar;

/// Host functions are the program's code, and expect a stack of the usual size.
const STACK_BYTES: usize = 8 << 20;

/// Work for a thread, which may hand it more.
pub struct Job(pub Box<dyn FnOnce() -> Option<Job> + Send>);

struct Pool {
    /// Waiting threads to which no job has been promised.
    idle: usize,
    jobs: Vec<Job>,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: 0, jobs: Vec::new() });
static POSTED: Condvar = Condvar::new();

pub fn start(job: Job) {
    let mut pool = POOL.lock();
    if pool.idle > 0 {
        pool.idle -= 1;
        pool.jobs.push(job);
        drop(pool);
        return POSTED.notify_one();
    }
    drop(pool);
    let thread = std::thread::Builder::new().name("culprit-sim".into()).stack_size(STACK_BYTES);
    if let Err(error) = thread.spawn(|| serve(job)) {
        unsupported(&format!("work for which it gets no thread ({error})"), "raise the limit on processes");
    }
}

fn serve(first: Job) {
    culprit_os::threads::leave_signals_to_the_program();
    let mut next = Some(first);
    loop {
        while let Some(Job(job)) = next {
            // Whoever waits for the job would otherwise wait for ever.
            let failed = |_| unsupported("this program, because of an error of its own", "please report it");
            next = catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(failed);
        }
        let mut pool = POOL.lock();
        pool.idle += 1;
        next = unpoisoned(POSTED.wait_while(pool, |pool| pool.jobs.is_empty())).jobs.pop();
    }
}
