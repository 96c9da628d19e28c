//! Says which operator, module and line a launch of PyTorch's was for.
//!
//! The operator is read off the native stack, whose functions are named after it. That costs the program nothing.

use super::scopes::Forward;
use crate::process_state::{Buffer, Origin, Stack};
use crate::{Diagnoser, annotations};
use culprit_images::signature::short_name;
use culprit_report::{Finding, Operator, Site, Topic, words};
use std::rc::Rc;

/// What the functions of a native stack say.
#[derive(Default)]
pub struct Calls {
    /// The function that Python called.
    binding: Option<String>,
    /// The dispatcher's operators, each with its overload's name, innermost first.
    dispatched: Vec<String>,
    /// The node of the backward pass, unless Python defines it.
    node: Option<String>,
    /// Whether any of them is PyTorch's. Once that is imported, other libraries' calls have a scope too.
    is_pytorchs: bool,
}

impl Calls {
    fn read(&mut self, symbol: &str) {
        let name = short_name(symbol);
        let mut parts = name.rsplit("::");
        if let Some((before, rest)) = symbol.split_once("THPVariable_") {
            // It may be a template's argument. A mangled name has each part's length in front.
            let length = before[before.trim_end_matches(|c: char| c.is_ascii_digit()).len()..].parse::<usize>().ok();
            let binding = length.and_then(|length| rest.get(..length.checked_sub("THPVariable_".len())?));
            self.binding = binding.map(str::to_owned).or(self.binding.take());
        } else if name.starts_with("at::_ops::") {
            self.dispatched.extend(parts.nth(1).map(str::to_owned));
        } else if name.starts_with("torch::autograd::") && parts.next() == Some("apply") {
            let node = parts.next().filter(|node| node.contains("Backward") || *node == "AccumulateGrad");
            self.node = self.node.take().or(node.map(str::to_owned));
        }
    }

    fn name(&self) -> Option<String> {
        // An overload is mostly named after a type, as in `mul_Tensor`.
        let without_overload = |name: &String| {
            let end = name.find(char::is_uppercase).map_or(name.len(), |at| at.saturating_sub(1));
            name[..end].to_owned()
        };
        let binding = self.binding.as_ref().map(|binding| match binding.as_str() {
            "getitem" | "setitem" => format!("__{binding}__"),
            "cross_entropy_loss" | "nll_loss_nd" => binding.rsplit_once('_').map_or("", |(name, _)| name).into(),
            _ => binding.clone(),
        });
        self.node.clone().or(binding).or_else(|| self.dispatched.last().map(without_overload))
    }

    /// Whether these are the calls of the operator that has this node as its gradient.
    fn lead_to(&self, node: &str) -> bool {
        let plain = |name: &str| name.replace('_', "").to_lowercase();
        let operator = plain(node.split("Backward").next().unwrap_or(node));
        self.dispatched.iter().any(|name| plain(name).starts_with(&operator))
    }
}

impl Diagnoser<'_> {
    fn calls(&self, origin: &Origin) -> Rc<Calls> {
        let Some(stack) = origin.stack.as_ref().filter(|_| origin.scope.is_some()) else { return Rc::default() };
        self.memo.operators.borrow_mut().entry(stack.id).or_insert_with(|| Rc::new(self.read_calls(stack))).clone()
    }

    fn read_calls(&self, stack: &Stack) -> Calls {
        let mut calls = Calls::default();
        for &address in &stack.frames {
            let Some(object) = stack.objects.iter().find(|it| (it.start..=it.end).contains(&address)) else { continue };
            let path = String::from_utf8_lossy(&object.path);
            if annotations::is_interpreter(&path) {
                break;
            }
            let is_in = |libraries: [&str; 2]| libraries.iter().any(|it| words::file_name(&path).starts_with(it));
            calls.is_pytorchs |= is_in(["libtorch", "libc10"]);
            if is_in(["libtorch_cpu", "libtorch_python"]) {
                self.environment.frames(object, address).iter().for_each(|frame| calls.read(&frame.raw_name));
            }
        }
        calls
    }

    pub(crate) fn is_by_pytorch(&self, origin: &Origin) -> bool {
        self.calls(origin).is_pytorchs
    }

    pub(crate) fn operator_name(&self, origin: &Origin) -> Option<String> {
        self.calls(origin).name()
    }

    /// What to call a tensor that no variable is known to have held.
    pub(crate) fn name_after_operator(&self, block: &Buffer) -> Option<String> {
        let origin = Some(&block.allocated).filter(|origin| block.is_block && self.is_by_pytorch(origin))?;
        // Compiled code allocates by itself.
        let maker = self.operator_name(origin).or_else(|| self.site_of(origin)?.function);
        let maker = maker.filter(|name| !name.starts_with('<')).unwrap_or("unnamed".into());
        Some(format!("{}_result", maker.trim_matches('_')))
    }

    /// Whether an operator's launch may have written to a buffer that it was given. Their types do not tell.
    pub(crate) fn may_have_written(&self, launch: &Origin, buffer: &Buffer) -> bool {
        let Some(operator) = self.operator_name(launch) else { return true };
        let is_its_result = self.operator_name(&buffer.allocated).as_ref() == Some(&operator)
            && self.site_of(&buffer.allocated) == self.site_of(launch);
        is_its_result || operator.ends_with('_')
    }

    /// The launch of the forward pass that stands for one of the backward pass, and the line before it if that may be
    /// the one instead.
    pub(crate) fn forward_of<'o>(&self, origin: &'o Origin) -> Option<(&'o Origin, Option<Site>)> {
        let scope = origin.scope.as_ref().filter(|scope| scope.is_backward)?;
        let Forward { before, after, is_next } = scope.forward.as_ref()?;
        // A view launches nothing, so the next launch may be any other operator's.
        let is_own = *is_next && self.calls(origin).node.as_ref().is_none_or(|node| self.calls(after).lead_to(node));
        let other = before.as_ref().filter(|_| !is_own).and_then(|before| self.site_of(before));
        Some((after, other.filter(|other| Some(other) != self.site_of(after).as_ref())))
    }

    /// `made` is the call that launched a kernel or put it in a graph, and `submitted` the one that had it run.
    pub(crate) fn add_operator(&self, finding: &mut Finding, made: &Origin, submitted: &Origin) {
        let Some(own) = &made.scope else { return };
        let forward = self.forward_of(made);
        let source = forward.as_ref().map_or(made, |(forward, _)| forward);
        let counted = self.forward_of(submitted).map_or(submitted, |(forward, _)| forward).scope.clone();
        let (counted, modules) = (counted.unwrap_or_default(), &self.state.annotations.scopes.modules);
        let module = source.scope.as_ref().and_then(|scope| modules.get(&scope.module));
        let mut operator = Operator {
            name: self.operator_name(made),
            module: module.map(|module| module.path.clone()),
            module_class: module.map(|module| module.class.clone()),
            model: modules.get(&counted.model).map(|model| model.path.clone()),
            call: counted.call,
            is_after_call: counted.module == 0 && counted.call.is_some(),
            stack: Vec::new(),
            backward_passes: submitted.scope.as_ref().map_or(0, |scope| scope.backward_passes),
            library_line: source.stack.as_ref().and_then(|stack| self.library_site(&stack.python)),
            is_backward: own.is_backward,
            backward_line: self.site_of(submitted).filter(|_| own.is_backward),
        };
        let details = &mut finding.details;
        let has_kernels_line = details.location.is_some() && details.location != self.site_of(made);
        if !has_kernels_line {
            (details.location, operator.stack) = (self.site_of(source), self.trace(source).sites.clone());
            if let Some((_, Some(other))) = &forward {
                let note =
                    format!("the forward operator launched nothing, and was between {} and here", other.describe());
                details.notes.push(note);
            }
        }
        // Nobody can build PyTorch's kernels again to get their lines.
        if details.kernel.as_ref().is_some_and(|kernel| kernel.library.is_some()) {
            finding.help.forget(&[Topic::BuildOptions]);
        }
        details.operator = (operator != Operator::default()).then_some(operator);
        finding.name_by_operator();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calls(symbols: &[&str]) -> Calls {
        let mut calls = Calls::default();
        symbols.iter().for_each(|symbol| calls.read(symbol));
        calls
    }

    const MUL: &str = "_ZN2at4_ops10mul_Tensor4callERKNS_6TensorES4_";

    #[test]
    fn an_operator_is_named_as_its_user_knows_it() {
        let operator = "_ZN5torch8autogradL28TypeError_to_NotImplemented_IXadL_ZNS0_L16THPVariable_mul_EP7_objectS3_S3_EEEES3_S3_S3_S3_";
        let node = "_ZN5torch8autograd9generated13SqrtBackward05applyEOSt6vectorIN2at6TensorESaIS5_EE";
        let names = [&[MUL][..], &[MUL, operator], &[MUL, node], &["main"]].map(|stack| calls(stack).name());
        assert_eq!(names.each_ref().map(Option::as_deref), [Some("mul"), Some("mul_"), Some("SqrtBackward0"), None]);
        assert!(calls(&[MUL]).lead_to("MulBackward0") && !calls(&[MUL]).lead_to("SelectBackward0"));
    }
}
