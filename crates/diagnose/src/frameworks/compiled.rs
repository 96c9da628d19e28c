//! Leads from a kernel that `torch.compile` or XLA has fused back to a line of the program.
//!
//! Neither compiler says which line an instruction is from. But the operations of a kernel are known, and few of them can
//! fail in a given way. Where more than one line could have, the finding lists them.

use super::inductor;
use crate::Diagnoser;
use crate::process_state::{Node, Origin};
use culprit_journal::annotation::PythonFrame;
use culprit_report::{Evidence, Finding, Site, Topic};
use serde::Deserialize;
use std::collections::HashMap;
use std::rc::Rc;

const MOST_OPERATIONS: usize = 1 << 18;
const LINES_LISTED: usize = 4;

/// One step of a traced program.
#[derive(Deserialize)]
pub struct Operation {
    /// Its name in the graph, and its operator's.
    #[serde(default)]
    node: String,
    name: String,
    /// Innermost first.
    frames: Vec<PythonFrame>,
    /// The path from the module that was compiled, and the class.
    #[serde(default)]
    module: Option<(String, String)>,
    /// The extents of its tensors, if they are all constants.
    #[serde(default)]
    extents: Option<Vec<i64>>,
}

/// By XLA's name for a kernel, or by the `FILE:FUNCTION` that PyTorch has compiled.
#[derive(Default)]
pub struct Operations {
    all: HashMap<String, Vec<Operation>>,
    count: usize,
}

impl Operations {
    pub fn add(&mut self, key: String, operations: Vec<Operation>) {
        self.count += operations.len();
        if self.count <= MOST_OPERATIONS {
            self.all.entry(key).or_default().extend(operations);
        }
    }
}

/// How a kernel went wrong.
#[derive(Clone, Copy)]
pub enum Failure {
    /// An index was not below this.
    Index(Option<i64>),
    /// This instruction made a NaN or an Inf.
    Arithmetic(&'static str),
    Other,
}

const INDEXING: &str =
    "embedding embeddingbag getitem setitem gather scatter index take entropy crossentropyloss nll nllloss hot";
const ROOTS: &str = "sqrt rsqrt norm normalize std cdist dist distance similarity pow power acos arccos asin arcsin";
const LOGARITHMS: &str = "log log2 log10 log1p logit xlogy logsumexp kl entropy pow power atanh arctanh";
const EXPONENTIALS: &str = "exp exp2 expm1 exponential softmax logsumexp sinh cosh pow power";
const DIVISIONS: &str = "div divide truediv itruediv reciprocal normalize similarity mean softmax entropy nll var std";

impl Failure {
    /// The words, of which an operator that can fail so has one in its name. With none, any can.
    fn operators(self, is_backward: bool) -> &'static [&'static str] {
        match self {
            Self::Index(_) => &[INDEXING],
            Self::Arithmetic("div" | "rcp" | "rsqrt" | "sqrt") if is_backward => &[DIVISIONS, ROOTS, LOGARITHMS],
            Self::Arithmetic("div" | "rcp") => &[DIVISIONS],
            Self::Arithmetic("sqrt" | "rsqrt") => &[ROOTS],
            Self::Arithmetic("log" | "lg2" | "pow") => &[LOGARITHMS],
            Self::Arithmetic("exp" | "ex2") => &[EXPONENTIALS],
            Self::Arithmetic(_) | Self::Other => &[],
        }
    }

    fn fits(self, operation: &Operation, is_backward: bool) -> bool {
        let (lists, name) = (self.operators(is_backward), operation.name.to_lowercase());
        let is_listed = |word: &str| lists.iter().flat_map(|list| list.split(' ')).any(|listed| listed == word);
        let has_extent = match (self, &operation.extents) {
            (Self::Index(Some(size)), Some(extents)) => extents.contains(&size),
            _ => true,
        };
        has_extent && (lists.is_empty() || name.split(['_', '-']).any(is_listed))
    }
}

impl Diagnoser<'_> {
    /// The source of the wrapper in which `torch.compile` made a launch, and the line.
    pub(crate) fn wrapper_of(&self, origin: &Origin) -> Option<(Rc<str>, u32)> {
        let frames = origin.stack.as_ref()?.python.iter();
        let mut calls = frames.filter(|frame| frame.function == "call" || frame.function.starts_with("partition_"));
        calls.find_map(|frame| {
            let source = self.environment.source(&frame.file)?;
            inductor::Launch::at(&source, frame.line).is_some().then_some((source, frame.line))
        })
    }

    fn operations_of(&self, node: &Node) -> Option<(Vec<&Operation>, bool)> {
        let all = &self.state.annotations.operations.all;
        if let Some(own) = all.get(&node.kernel.name) {
            return Some((own.iter().collect(), false));
        }
        let (wrapper, line) = self.wrapper_of(&node.origin)?;
        let forward = self.forward_of(&node.origin).map(|(forward, _)| forward);
        let frames = &forward.unwrap_or(&node.origin).stack.as_ref()?.python;
        let graph = frames.iter().find_map(|frame| all.get(&format!("{}:{}", frame.file, frame.function)))?;
        // The nodes of a backward kernel are in another graph.
        let nodes = inductor::Launch::at(&wrapper, line)?.nodes();
        let is_in_kernel = |it: &&Operation| forward.is_some() || nodes.is_empty() || nodes.contains(&&*it.node);
        Some((graph.iter().filter(is_in_kernel).collect(), forward.is_some()))
    }

    pub(crate) fn point_into_compiled_code(&self, finding: &mut Finding, node: &Node, failure: Failure) {
        let Some((mut operations, is_backward)) = self.operations_of(node) else { return };
        operations.retain(|operation| failure.fits(operation, is_backward));
        let frames = |operation: &Operation| Vec::from_iter(operation.frames.iter().cloned().map(Rc::new));
        let mut places: Vec<(Vec<Site>, Option<Site>, &Operation)> = Vec::new();
        for operation in &operations {
            let (sites, library) = (self.python_sites(&frames(operation)), self.library_site(&frames(operation)));
            if places.iter().all(|(own, inner, _)| (own.first(), inner) != (sites.first(), &library)) {
                places.push((sites, library, operation));
            }
        }
        finding.help.forget(&[Topic::BuildOptions]);
        let details = &mut finding.details;
        // That is only the start of the function that was compiled.
        details.operator.iter_mut().for_each(|operator| operator.library_line = None);
        let [(sites, library, first)] = &places[..] else {
            let line = |(sites, library, it): &(Vec<Site>, Option<Site>, &Operation)| {
                Some(format!("`{}` {}", it.name, library.as_ref().or(sites.first())?.at()))
            };
            let listed = Vec::from_iter(places.iter().filter_map(line).take(LINES_LISTED)).join(", ");
            let more = if places.len() > LINES_LISTED { " and others" } else { "" };
            let note = format!("the compiler has fused several operators, and it may be {listed}{more}");
            return details.notes.splice(..0, (!listed.is_empty()).then(|| note.into())).for_each(drop);
        };
        let operator = details.operator.get_or_insert_default();
        // With no frame of the user's, the innermost may be a library's.
        if let Some(site) = sites.first().filter(|site| Some(*site) != library.as_ref()) {
            operator.stack.retain(|outer| outer.function != site.function || outer.file != site.file);
            operator.stack.splice(..0, sites.iter().cloned());
            operator.stack.dedup();
            details.location = Some(site.clone());
        }
        operator.library_line = library.clone();
        if operations.iter().all(|other| other.module == first.module)
            && let (Some((path, class)), Some(compiled)) = (&first.module, &mut operator.module)
        {
            compiled.push_str(path);
            operator.module_class = Some(class.clone());
        }
        if operations.iter().all(|other| other.name == first.name) {
            let subject = format!("{}`{}`", if is_backward { "the gradient of " } else { "" }, first.name);
            let kernel = details.kernel.as_ref().map_or("", |kernel| &kernel.name);
            finding.message = finding.message.replace(&format!("`{kernel}`"), &subject);
            operator.name = Some(first.name.clone());
        }
        if is_backward {
            finding.evidence = Evidence::Inferred;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_some_operators_can_fail_in_each_way() {
        let operation = |name: &str, extents| Operation {
            node: String::new(),
            name: name.into(),
            frames: vec![],
            module: None,
            extents,
        };
        let fits = |failure: Failure, name, is_backward| failure.fits(&operation(name, None), is_backward);
        assert!(
            fits(Failure::Arithmetic("log"), "log-plus-one", false)
                && !fits(Failure::Arithmetic("log"), "logical_or", false)
        );
        assert!(fits(Failure::Arithmetic("div"), "sqrt", true) && !fits(Failure::Arithmetic("div"), "sqrt", false));
        assert!(fits(Failure::Arithmetic("mul"), "sum", false) && !fits(Failure::Arithmetic("ex2"), "expand", false));
        let table = operation("embedding", Some(vec![256, 800, 32]));
        assert!(Failure::Index(Some(800)).fits(&table, false) && !Failure::Index(Some(5000)).fits(&table, false));
    }
}
