//! What a framework was doing when it made a launch.

use crate::finding::{is_default, sparse};
use crate::{Finding, Site};
use serde::{Deserialize, Serialize};

sparse!(
    /// The PyTorch operator that a finding is about.
    Operator {
        /// As Python spells it, or a node of the backward pass such as `MulBackward0`.
        name: Option<String>,
        /// The path of the innermost module, such as `model.layers.2.mlp`, and its class.
        module: Option<String>,
        module_class: Option<String>,
        /// The outermost module, and which of its calls this was, from 1.
        model: Option<String>,
        call: Option<u64>,
        /// It came after that call, as a loss or an optimizer's step does.
        is_after_call: bool,
        /// How many backward passes had ended before the launch.
        backward_passes: u64,
        /// The innermost line of the library between the user's line and PyTorch.
        library_line: Option<Site>,
        /// The user's calls that led to it, innermost first.
        stack: Vec<Site>,
        /// It is in a backward pass. The other fields, and the finding's line, are then those of the forward pass.
        is_backward: bool,
        /// The line that started that backward pass.
        backward_line: Option<Site>,
    }
);

impl Operator {
    /// A sentence for each thing that is known beyond its name.
    pub fn describe(&self) -> Vec<String> {
        let class = self.module_class.as_ref().map(|class| format!(" ({class})")).unwrap_or_default();
        let module = self.module.as_ref().map(|module| format!("in `{module}`{class}"));
        let model = self.model.as_ref().map_or("the model".into(), |model| format!("`{model}`"));
        let when = match (self.call, self.backward_passes) {
            (Some(call), _) if self.is_after_call => Some(format!("after call {call} of {model}")),
            (Some(call), _) if self.module == self.model => Some(format!("in its call {call}")),
            (Some(call), _) => Some(format!("in call {call} of {model}")),
            (None, passes) if passes == 0 || self.is_backward => None,
            (None, 1) => Some("after 1 backward pass".into()),
            (None, passes) => Some(format!("after {passes} backward passes")),
        };
        let place = Vec::from_iter(module.into_iter().chain(when)).join(", ");
        let library = self.library_line.as_ref().map(|site| match &site.source {
            Some(source) => format!("called {}: {}", site.at(), source.trim()),
            None => format!("called {}", site.at()),
        });
        let started =
            self.backward_line.as_ref().map(|site| format!(", which began {}", site.at())).unwrap_or_default();
        let backward =
            self.is_backward.then(|| format!("this was in backward pass {}{started}", self.backward_passes + 1));
        let place =
            (!place.is_empty()).then(|| if self.is_backward { format!("it ran forward {place}") } else { place });
        [backward, place, library].into_iter().flatten().collect()
    }
}

impl Finding {
    /// Calls the kernel by its operator's name, unless it is the user's own.
    pub fn name_by_operator(&mut self) {
        if let (Some(name), Some(kernel)) = (self.operator_name(), &self.details.kernel) {
            self.message = self.message.replace(&format!("`{}`", kernel.name), &format!("`{name}`"));
        }
    }

    pub fn operator_name(&self) -> Option<&str> {
        let is_users = self.details.kernel.as_ref().is_some_and(|kernel| kernel.library.is_none());
        self.details.operator.as_ref()?.name.as_deref().filter(|_| !is_users)
    }
}
