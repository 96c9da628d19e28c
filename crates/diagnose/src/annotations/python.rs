//! The user's own lines in a Python stack.

use crate::library::INDUCTOR_CACHE;
use crate::process_state::Stack;
use crate::{Diagnoser, Environment};
use culprit_journal::STACK_SLOTS;
use culprit_journal::annotation::PythonFrame;
use culprit_journal::event::StackId;
use culprit_report::{Site, words};
use std::collections::HashMap;
use std::rc::Rc;

/// Where compilers write the Python that they generate, and culprit's own package.
const GENERATED: [&str; 4] = [INDUCTOR_CACHE, "/.triton/", "/gpu_culprit/", "/torch_compile_"];

const FRAMEWORKS: [&str; 4] = ["torch", "triton", "jax", "jaxlib"];

#[derive(PartialEq)]
enum Owner<'a> {
    User,
    /// An installed package, by its folder's name.
    Package(&'a str),
    /// The standard library, or generated code.
    Machinery,
}

fn owner<'a>(file: &'a str, environment: &dyn Environment) -> Owner<'a> {
    let installed = file.rsplit_once("/site-packages/").or_else(|| file.rsplit_once("/dist-packages/"));
    let is_typed = ["<stdin", "<string>", "<python-input", "<ipython-input", "<console>"];
    let is_standard = ["/lib/python3", "/lib64/python3"].iter().any(|folder| file.contains(folder));
    // 3.13 runs `__init__` under a frame whose file has that name.
    let is_made_up = file == "__init__" || (file.starts_with('<') && !is_typed.iter().any(|it| file.starts_with(it)));
    match installed {
        _ if is_made_up || file.is_empty() || GENERATED.iter().any(|part| file.contains(part)) => Owner::Machinery,
        Some((_, inside)) => Owner::Package(inside.split('/').next().unwrap_or(inside)),
        None if is_standard => Owner::Machinery,
        None => environment.package(file).map_or(Owner::User, Owner::Package),
    }
}

/// The frames that the user wrote. A program that is itself installed has none, or only the script that starts it:
/// then the packages outside the one that made the call are the nearest thing.
fn own_frames<'a>(frames: &'a [Rc<PythonFrame>], environment: &dyn Environment) -> Vec<&'a PythonFrame> {
    let owner = |file| owner(file, environment);
    let frames = || frames.iter().map(Rc::as_ref).filter(|frame| frame.line > 0);
    let is_starter = |frame: &PythonFrame| {
        frame.file.rsplit('/').nth(1) == Some("bin") && !frame.file.ends_with(".py") && frame.function == "<module>"
    };
    let users: Vec<_> = frames().filter(|frame| owner(&frame.file) == Owner::User && !is_starter(frame)).collect();
    // Libraries make functions from strings too, and `python -c` has nothing else.
    let in_files: Vec<_> = users.iter().copied().filter(|frame| frame.file != "<string>").collect();
    if !users.is_empty() {
        return if in_files.is_empty() { users } else { in_files };
    }
    let packaged = || frames().filter(|frame| matches!(owner(&frame.file), Owner::Package(_)));
    let framework = packaged().next().map(|frame| owner(&frame.file));
    packaged().filter(|frame| Some(owner(&frame.file)) != framework).collect()
}

/// Whether this executable or library is CPython.
pub fn is_interpreter(path: &str) -> bool {
    let name = words::file_name(path);
    let version = name.strip_prefix("lib").unwrap_or(name).strip_prefix("python");
    version.is_some_and(|version| version.is_empty() || version.starts_with('3'))
}

/// Lends a waiting thread's Python frames to the native threads that work for it, as PyTorch's do in a backward pass.
#[derive(Default)]
pub struct Delegation {
    waiting: HashMap<u32, Rc<Stack>>,
    joined: HashMap<StackId, Rc<Stack>>,
}

impl Delegation {
    pub fn set(&mut self, thread: u32, stack: Option<Rc<Stack>>) {
        match stack {
            Some(stack) => self.waiting.insert(thread, stack),
            None => self.waiting.remove(&thread),
        };
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    /// A thread that is known to work for another may have Python frames of its own, which come first.
    pub fn complete(&mut self, stack: Rc<Stack>, thread: u32, is_worker: bool) -> Rc<Stack> {
        // With two threads waiting, the work may be either's.
        let mut others = self.waiting.iter().filter(|(waiting, _)| **waiting != thread).map(|(_, stack)| stack);
        let only = others.next().filter(|_| others.next().is_none() && (stack.python.is_empty() || is_worker));
        let Some(waiting) = only else { return stack };
        if self.joined.len() > STACK_SLOTS {
            self.joined.clear();
        }
        let id = StackId(stack.id.0.rotate_left(23).wrapping_add(waiting.id.0) | 1);
        let join = || {
            let (frames, objects) = (stack.frames.clone(), stack.objects.clone());
            Rc::new(Stack { id, frames, objects, python: [&stack.python[..], &waiting.python].concat() })
        };
        self.joined.entry(id).or_insert_with(join).clone()
    }
}

impl Diagnoser<'_> {
    /// Innermost first.
    pub(crate) fn python_sites(&self, frames: &[Rc<PythonFrame>]) -> Vec<Site> {
        let site = |frame: &PythonFrame| {
            let function = if frame.function == "<module>" { "" } else { &frame.function };
            self.annotated_site(&frame.file, frame.line, function)
        };
        own_frames(frames, self.environment).into_iter().map(site).collect()
    }

    /// The innermost line of a library between the user's line and PyTorch. Of PyTorch's own Python, only the modules
    /// that are made of others count as that.
    pub(crate) fn library_site(&self, frames: &[Rc<PythonFrame>]) -> Option<Site> {
        let is_users =
            |frame: &PythonFrame| owner(&frame.file, self.environment) == Owner::User && frame.file != "<string>";
        let inner = || frames.iter().take_while(|frame| !is_users(frame)).filter(|frame| frame.line > 0);
        let is_library = |frame: &&Rc<PythonFrame>| matches!(owner(&frame.file, self.environment), Owner::Package(name) if !FRAMEWORKS.contains(&name));
        let is_layer = |frame: &&Rc<PythonFrame>| {
            ["/torch/nn/modules/transformer.py", "/torch/optim/", "/torch/distributions/"]
                .iter()
                .any(|it| frame.file.contains(it))
        };
        let frame = inner().find(|frame| is_library(frame) || is_layer(frame))?;
        Some(self.annotated_site(&frame.file, frame.line, &frame.function))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Nothing;

    impl Environment for Nothing {}

    fn own(files: &[&str]) -> Vec<String> {
        let frame = |file: &&str| Rc::new(PythonFrame { file: (*file).into(), function: "<module>".into(), line: 1 });
        let frames: Vec<_> = files.iter().map(frame).collect();
        own_frames(&frames, &Nothing).iter().map(|frame| words::file_name(&frame.file).to_owned()).collect()
    }

    #[test]
    fn library_frames_are_folded() {
        let torch = "/env/lib/python3.12/site-packages/torch/nn/module.py";
        let (runpy, generated) = ("/usr/lib/python3.12/runpy.py", "/tmp/torchinductor_ada/ab/cab.py");
        let stack = [generated, torch, "<string>", "/home/ada/model.py", torch, "/home/ada/train.py", "<frozen runpy>"];
        assert_eq!(own(&stack), ["model.py", "train.py"]);
        assert_eq!(own(&[torch, "<string>"]), ["<string>"]);
        let installed = "/env/lib/python3.12/site-packages/server/worker.py";
        assert_eq!(own(&[torch, installed, torch, runpy, "/env/bin/serve"]), ["worker.py"]);
    }
}
