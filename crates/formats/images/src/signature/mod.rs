//! What a kernel's mangled name says: its readable name and the types of its parameters.

mod classify;
mod model;
mod text;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
pub use model::{Class, Element, Number, Parameter};
use std::fmt;

/// Substitutions let a short name expand exponentially, so the result has a limit.
const MAX_DEMANGLED_BYTES: usize = 1 << 16;
/// Enough for Thrust's nesting, and little enough for a thread's stack.
const MAX_DEPTH: u32 = 256;

/// The full readable name, or `name` itself if it is not mangled or cannot be demangled.
pub fn demangle(name: &str) -> String {
    render(name, DemangleOptions::new()).unwrap_or_else(|| name.to_owned())
}

/// The name with its namespaces but no return type, template arguments or parameters.
pub fn short_name(name: &str) -> String {
    let bare = render(name, DemangleOptions::new().no_return_type().no_params());
    let plain = bare.map(|bare| text::without_template_arguments(&bare));
    let short = plain.or_else(|| leading_names(name)).unwrap_or_else(|| name.to_owned());
    // Numba puts a function's module before its name, and a version and its compiler's flags after it.
    if let Some((path, _)) = short.split_once("[abi:v").filter(|(_, tag)| tag.starts_with(char::is_numeric)) {
        return path.rsplit("::").next().unwrap_or(path).to_owned();
    }
    // nvcc puts a `static` device function in a namespace named after its file. CUB and Thrust have one that is named
    // after their version and architectures. Nobody writes either.
    let is_made_up = |name: &str| {
        let versioned = name.strip_prefix("CUB_").or(name.strip_prefix("THRUST_"));
        name.starts_with("_INTERNAL_") || versioned.is_some_and(|rest| rest.starts_with(char::is_numeric))
    };
    let Some((path, last)) = short.rsplit_once("::") else { return short };
    path.split("::").filter(|name| !is_made_up(name)).chain([last]).collect::<Vec<_>>().join("::")
}

/// The parameter types. `None` for an `extern "C"` name, and for one that cannot be demangled.
///
/// Check the count against the cubin's or the launch's before matching them up by position.
pub fn parameters(name: &str) -> Option<Vec<Parameter>> {
    let full = render(name, DemangleOptions::new().no_return_type())?;
    // The demangler puts the `*` or `const` of a pack such as `const T*...` on its last member alone.
    let is_reliable = !["DpP", "DpK", "DpR", "DpO", "DpN"].iter().any(|pack| name.contains(pack));
    let parameter = |text: &str| Parameter {
        text: text.to_owned(),
        class: if is_reliable { classify::class(text) } else { Class::Other },
    };
    Some(text::parameter_list(&full)?.into_iter().map(parameter).collect())
}

/// Separate compilation puts a prefix before the mangled name of a `static` kernel.
fn mangled_part(name: &str) -> Option<&str> {
    let start = if name.starts_with("__nv_static_") { name.find("__Z")? + 1 } else { 0 };
    Some(&name[start..]).filter(|mangled| mangled.starts_with("_Z"))
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_DEMANGLED_BYTES {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

fn render(name: &str, options: DemangleOptions) -> Option<String> {
    let symbol =
        Symbol::new_with_options(mangled_part(name)?, &ParseOptions::default().recursion_limit(MAX_DEPTH)).ok()?;
    let mut out = Bounded(String::new());
    symbol.structured_demangle(&mut out, &options.recursion_limit(MAX_DEPTH)).ok()?;
    Some(out.0)
}

/// The namespaces and name at the start of a mangled name, which are readable even when its arguments are not.
fn leading_names(name: &str) -> Option<String> {
    let rest = &mangled_part(name)?[2..];
    let (is_nested, mut rest) = rest.strip_prefix('N').map_or((false, rest), |rest| (true, rest));
    let mut names = Vec::new();
    while is_nested || names.is_empty() {
        rest = rest.strip_prefix('L').unwrap_or(rest);
        let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        let Ok(len) = digits.parse() else { break };
        let (part, after) = after.split_at_checked(len)?;
        names.push(if part.starts_with("_GLOBAL__N") { "(anonymous namespace)" } else { part });
        rest = after;
    }
    (!names.is_empty() && (!is_nested || rest.starts_with(['I', 'E']))).then(|| names.join("::"))
}
