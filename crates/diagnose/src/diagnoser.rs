//! One look at a process's evidence. Its methods are spread over the modules that they belong to.

use crate::names::Names;
use crate::stacks::Trace;
use crate::{Environment, ProcessState};
use culprit_journal::event::StackId;
use culprit_report::Site;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

#[derive(Clone, Copy)]
pub struct Diagnoser<'a> {
    pub state: &'a ProcessState,
    pub environment: &'a dyn Environment,
    pub memo: &'a Memo,
}

/// What lasts from one diagnoser into a process to the next: a buffer keeps its name, and a stack is read once.
#[derive(Default)]
pub struct Memo {
    pub(crate) traces: RefCell<HashMap<StackId, Rc<Trace>>>,
    pub(crate) operators: RefCell<HashMap<StackId, Rc<crate::frameworks::torch::Calls>>>,
    pub(crate) names: RefCell<Names>,
    /// A line near the start of each kernel, by its symbol, as its PTX gives it.
    pub(crate) kernel_sites: RefCell<HashMap<String, Site>>,
}
