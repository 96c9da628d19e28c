//! Runs work when its turn comes.
//!
//! There is no scheduler thread. Whoever submits or finishes work also starts what has become ready: it makes copies
//! and memsets itself, and hands to a worker whatever could take for ever.

use super::Work;
use super::workers::{self, Job};
use crate::context::Context;
use crate::engine::{Control, DeviceMemory, Outcome, Task, engine};
use crate::state::{Sim, State, new_handle};
use crate::{Result, console};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::Handle;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A card's queues are finite too. Without a limit, the host could run minutes ahead of a kernel that faults.
const QUEUE_DEPTH: usize = 2048;

/// Names one submitted operation.
#[derive(Clone, Copy)]
pub struct Ticket {
    stream: Handle,
    id: u64,
}

struct Operation {
    id: u64,
    work: Work,
    /// Work in other streams that must finish first.
    after: Vec<Ticket>,
    started: bool,
}

/// A stream's unfinished work. It outlives a stream that is destroyed while busy.
pub struct Queue {
    context: Handle,
    blocking: bool,
    operations: VecDeque<Operation>,
}

impl State {
    pub fn is_done(&self, ticket: &Ticket) -> bool {
        let front = self.queues.get(&ticket.stream).and_then(|queue| queue.operations.front());
        front.is_none_or(|operation| operation.id > ticket.id)
    }

    /// The last operation of each chosen stream of the context.
    pub fn tails(&self, context: Handle, chosen: impl Fn(Handle, &Queue) -> bool) -> Vec<Ticket> {
        let queues = self.queues.iter().filter(|&(&stream, queue)| queue.context == context && chosen(stream, queue));
        queues.filter_map(|(&stream, queue)| Some(Ticket { stream, id: queue.operations.back()?.id })).collect()
    }

    /// What new work in `stream` would wait for. The legacy stream and the blocking ones wait for each other.
    pub fn backlog(&self, stream: Handle) -> Vec<Ticket> {
        let own = &self.streams[&stream];
        let legacy = self.contexts[&own.context].legacy_stream;
        self.tails(own.context, |other, queue| {
            other == stream || (stream == legacy && queue.blocking) || (other == legacy && own.is_blocking())
        })
    }

    /// Forgets the context's work, except a copy under way, whose caller must not get its buffer back yet.
    pub fn drop_work(&mut self, context: Handle) {
        let fault = self.contexts.get(&context).and_then(|context| context.fault);
        self.queues.retain(|_, queue| {
            if queue.context == context {
                let unstarted = queue.operations.iter().filter(|operation| !operation.started);
                fault.inspect(|&code| report_to_callbacks(unstarted.map(|operation| &operation.work), code));
                queue.operations.retain(|operation| operation.started && matches!(operation.work, Work::Copy(_)));
            }
            !queue.operations.is_empty()
        });
    }

    /// The result of a wait that has ended. This is where a fault becomes known.
    pub fn settle(&mut self, context: Handle) -> Result {
        let context = self.context(context)?;
        if context.abandoned {
            return Ok(());
        }
        context.sticky = context.fault;
        context.sticky.map_or(Ok(()), Err)
    }

    pub fn query(&mut self, context: Handle, tickets: &[Ticket]) -> Result {
        self.settle(context)?;
        if !tickets.iter().all(|ticket| self.is_done(ticket)) {
            return Err(Code::NOT_READY);
        }
        self.program_waited();
        Ok(())
    }

    fn start_next(&mut self) -> Option<(Handle, Ticket, Work)> {
        let is_ready = |queue: &Queue| {
            let next = &queue.operations[0];
            let needs_multiprocessor = matches!(next.work, Work::Kernel(_) | Work::Fill(_));
            let waits = || next.after.iter().any(|ticket| !self.is_done(ticket));
            let held =
                |context: &Context| context.shared.is_halted() || (needs_multiprocessor && context.lingering > 0);
            !next.started && !held(&self.contexts[&queue.context]) && !waits()
        };
        let stream = *self.queues.iter().find(|(_, queue)| is_ready(queue))?.0;
        let queue = self.queues.get_mut(&stream)?;
        let next = &mut queue.operations[0];
        next.started = true;
        Some((queue.context, Ticket { stream, id: next.id }, next.work.clone()))
    }

    fn finish(&mut self, ticket: Ticket) {
        let Some(queue) = self.queues.get_mut(&ticket.stream) else { return };
        queue.operations.pop_front_if(|operation| operation.id == ticket.id);
        if queue.operations.is_empty() {
            self.queues.remove(&ticket.stream);
        }
    }

    /// Ends a task's operation, unless the task may have given up halfway.
    fn finish_task(&mut self, context: Handle, ticket: Ticket) {
        if self.contexts.get(&context).is_some_and(|context| !context.shared.is_halted()) {
            self.finish(ticket);
        }
    }

    /// Queues work without starting it. A stopped context takes work and never runs it.
    pub fn enqueue(&mut self, stream: Handle, work: Work, also_after: Option<Ticket>) -> Ticket {
        let (context, blocking) = (self.streams[&stream].context, self.streams[&stream].is_blocking());
        let ticket = Ticket { stream, id: new_handle() };
        if let Some(code) = self.contexts[&context].fault {
            report_to_callbacks([&work].into_iter(), code);
        } else if !self.contexts[&context].abandoned {
            let is_kernel = matches!(work, Work::Kernel(_));
            let after = self.backlog(stream).into_iter().chain(also_after).collect();
            let queue = self.queues.entry(stream).or_insert(Queue { context, blocking, operations: VecDeque::new() });
            queue.operations.push_back(Operation { id: ticket.id, work, after, started: false });
            if is_kernel {
                self.kernel_queued(stream, ticket);
            }
        }
        ticket
    }

    /// Puts work right behind the running operation, as a part of it.
    fn insert_after(&mut self, ticket: Ticket, all: Vec<Work>) {
        let Some(queue) = self.queues.get_mut(&ticket.stream) else { return };
        for work in all.into_iter().rev() {
            queue.operations.insert(1, Operation { id: ticket.id, work, after: Vec::new(), started: false });
        }
    }

    fn linger(&mut self, context: Handle, change: i32) {
        if let Some(context) = self.contexts.get_mut(&context) {
            context.lingering = context.lingering.saturating_add_signed(change);
        }
    }
}

impl Sim {
    /// Gives work to a stream, or to the graph that the stream is capturing.
    pub fn submit(&mut self, stream: Handle, work: Work) -> Result {
        if let Some(work) = self.capture(stream, work)? {
            self.enqueue(stream, work, None);
            self.advance();
        }
        Ok(())
    }

    pub fn wait(&mut self, context: Handle, tickets: &[Ticket]) -> Result {
        self.wait_at_most(Duration::MAX, tickets.to_vec());
        self.program_waited();
        self.settle(context)
    }

    fn wait_at_most(&mut self, timeout: Duration, tickets: Vec<Ticket>) {
        self.block_until(timeout, move |state| tickets.iter().all(|ticket| state.is_done(ticket)));
        self.flush_console = true;
    }

    pub fn let_work_finish(&mut self, context: Handle, timeout: Duration) {
        let tickets = self.tails(context, |_, _| true);
        self.wait_at_most(timeout, tickets);
    }

    /// Holds up a launch while its stream's queue is full.
    pub fn wait_for_room(&mut self, stream: Handle, context: Handle) -> Result {
        let depth = move |state: &State| state.queues.get(&stream).map_or(0, |queue| queue.operations.len());
        if depth(self) < QUEUE_DEPTH {
            return Ok(());
        }
        self.block_until(Duration::MAX, move |state| depth(state) < QUEUE_DEPTH / 2);
        self.settle(context)
    }

    pub fn wait_for_context(&mut self, context: Handle) -> Result {
        let tickets = self.tails(context, |_, _| true);
        self.wait(context, &tickets)
    }

    /// Waits as a free does, which gives the host no managed memory back.
    pub fn drain_context(&mut self, context: Handle) -> Result {
        self.let_work_finish(context, Duration::MAX);
        self.settle(context)
    }

    /// Runs everything that is ready. The lock is let go meanwhile, so handles looked up earlier may be stale.
    pub fn advance(&mut self) {
        self.start_ready().into_iter().for_each(workers::start);
    }

    /// Like [`Self::advance`], but leaves the last job to the caller, so that one worker runs a stream's kernels.
    fn start_ready(&mut self) -> Option<Job> {
        let mut job = None;
        self.wake_waiters();
        while let Some((context, ticket, work)) = self.start_next() {
            job.take().into_iter().for_each(workers::start);
            match self.perform(context, ticket, work) {
                Outcome::Finished => self.finish(ticket),
                Outcome::Faulted(code) => self.fault(context, code),
                Outcome::Running(task) => {
                    job = Some(task_job(context, task, move |state| state.finish_task(context, ticket)))
                }
                Outcome::Lingering(task) => {
                    self.finish(ticket);
                    self.linger(context, 1);
                    job = Some(task_job(context, task, move |state| state.linger(context, -1)));
                }
            }
            self.wake_waiters();
        }
        job
    }

    fn perform(&mut self, context: Handle, ticket: Ticket, work: Work) -> Outcome {
        match work {
            Work::Kernel(launch) => {
                let run = || engine().map(|engine| engine.run(&launch, &DeviceMemory(context)));
                return self.unlocked(run).unwrap_or_else(Outcome::Faulted);
            }
            // The submitter may hold a lock that the function takes.
            Work::Host(call) => return on_host(move || call.call()),
            Work::Callback(callback) => return on_host(move || callback.call(Code::SUCCESS)),
            Work::Copy(transfer) => self.unlocked(|| transfer.perform()),
            Work::Fill(fill) | Work::Write(fill) => self.unlocked(|| fill.perform()),
            Work::Timestamp(time) => drop(time.set(Instant::now())),
            Work::Free(address) => self.free(address),
            Work::Await(condition) => return Outcome::Running(Box::new(move |_| condition.wait())),
            Work::Signal(event, record) => event.reach(record),
            Work::AwaitSignal(event, record) => {
                let Some(context) = self.contexts.get(&context) else { return Outcome::Finished };
                let shared = context.shared.clone();
                return Outcome::Running(Box::new(move |_| event.wait(record, || shared.is_halted())));
            }
            Work::Branch(branch) => {
                self.insert_after(ticket, branch.choose());
                // A loop of copies alone must not keep the thread that launched the graph.
                return Outcome::Running(Box::new(|_| ()));
            }
            Work::Keep { .. } | Work::Nothing | Work::Conditional(_) => {}
            Work::Child(_) | Work::Record(_) | Work::WaitFor(_) | Work::Allocate(_) | Work::Release(_) => {}
        }
        Outcome::Finished
    }
}

fn task_job(context: Handle, task: Task, afterwards: impl FnOnce(&mut State) + Send + 'static) -> Job {
    Job(Box::new(move || {
        task(&Control(context));
        let mut sim = Sim::lock();
        afterwards(&mut sim);
        sim.start_ready()
    }))
}

fn on_host(function: impl FnOnce() + Send + 'static) -> Outcome {
    Outcome::Running(Box::new(move |_| {
        console::flush();
        Sim::lock().callback_runs(true);
        function();
        Sim::lock().callback_runs(false);
    }))
}

/// Unlike other work, a stream's callbacks still run after a fault, and are told of it.
fn report_to_callbacks<'a>(dropped: impl Iterator<Item = &'a Work>, code: Code) {
    let callbacks = dropped.filter_map(|work| if let Work::Callback(callback) = work { Some(*callback) } else { None });
    let callbacks: Vec<_> = callbacks.collect();
    if !callbacks.is_empty() {
        workers::start(Job(Box::new(move || {
            callbacks.into_iter().for_each(|callback| callback.call(code));
            None
        })));
    }
}
