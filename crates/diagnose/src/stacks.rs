//! Reads a host stack: which API call the program made, and from which of the user's lines.

use crate::process_state::{Origin, Stack};
use crate::{Diagnoser, annotations, library};
use culprit_cuda_abi::Code;
use culprit_images::host::{CallOrdinal, HostFrame};
use culprit_images::signature::short_name;
use culprit_journal::event::Object;
use culprit_journal::nvidia;
use culprit_report::{Call, CallError, Site, words};
use std::rc::Rc;

#[derive(Default)]
pub struct Trace {
    /// The runtime function that the program called, such as `cudaMemcpy`.
    pub runtime_call: Option<String>,
    /// The runtime made the call for its own housekeeping, or the stack has no names to tell by.
    pub internal: bool,
    /// The library that made the call, unless the user's code did.
    pub library: Option<String>,
    /// The library that the calling code belongs to, if it is one that brings kernels of its own.
    pub vendor: Option<&'static str>,
    /// The object that made the call.
    pub caller: Option<Object>,
    /// The user's own frames, innermost first.
    pub sites: Vec<Site>,
    /// Whether the first of them is Python's.
    pub is_python: bool,
    /// `(k, n)` for the first of `sites`, when it has no line.
    ordinal: Option<CallOrdinal>,
}

impl Trace {
    pub fn site(&self) -> Option<Site> {
        self.sites.first().cloned()
    }
}

struct Frame<'a> {
    host: HostFrame,
    /// Qualified, without template arguments or parameters.
    name: String,
    object: &'a Object,
    path: String,
    return_address: u64,
}

impl<'a> Frame<'a> {
    fn new(host: HostFrame, object: &'a Object, path: &str, return_address: u64) -> Self {
        let name = if host.raw_name.starts_with("_Z") && host.name.contains('(') {
            short_name(&host.raw_name)
        } else if host.name.ends_with('>') && !host.name.contains("operator") && !host.name.contains("::") {
            // An inlined template with internal linkage, such as `cudaMalloc<float>`, has no mangled name.
            host.name.split('<').next().unwrap_or_default().to_owned()
        } else {
            host.name.clone()
        };
        // With a default stream for each thread, the headers rename their own wrappers too.
        let plain = ["_ptds", "_ptsz"].iter().find_map(|suffix| name.strip_suffix(suffix));
        let name = plain.filter(|name| name.starts_with("cuda")).map_or(name.clone(), str::to_owned);
        Frame { host, name, object, path: path.to_owned(), return_address }
    }

    /// The public C function of the CUDA runtime that this is, without the suffixes of its variants.
    fn runtime_call(&self) -> Option<&str> {
        let name = self.host.raw_name.strip_prefix("__").unwrap_or(&self.host.raw_name);
        let public = name.strip_prefix("cuda")?.starts_with(|c: char| c.is_ascii_uppercase());
        (public && self.host.line.is_none()).then(|| name.split('_').next())?
    }

    /// The driver, and the runtime's internals, whose symbols are hashed or missing.
    fn is_cuda(&self) -> bool {
        let name = &self.host.raw_name;
        let file = words::file_name(&self.path);
        file.starts_with("libcuda")
            || file.starts_with("libculprit")
            || (self.host.line.is_none() && (name.is_empty() || name.contains("cudart")))
            || self.runtime_call().is_some()
    }

    /// What nvcc and the runtime's headers put between the user's line and the runtime.
    fn is_glue(&self, runtime_call: Option<&str>) -> bool {
        self.name.contains("__device_stub_")
            || self.name.starts_with("__cuda")
            || Some(self.name.as_str()) == runtime_call
            || (self.name == "cudaMallocHost" && runtime_call == Some("cudaHostAlloc"))
            || self.host.file.as_deref().is_some_and(|file| words::file_name(file).starts_with("cuda_runtime"))
    }

    /// The library that it is in, if that brings kernels of its own. One that is linked statically has no lines.
    fn vendor(&self) -> Option<&'static str> {
        library::of_object(&self.path)
            .or_else(|| nvidia::of_function(&self.host.raw_name).filter(|_| self.host.line.is_none()))
    }

    fn library(&self) -> Option<String> {
        let known = self.vendor().or_else(|| library::of_function(&self.name));
        let installed = || library::is_object(&self.path).then(|| words::file_name(&self.path));
        // An extension with debug information, outside any installation, is one that the user is working on.
        let extension =
            || library::of_extension(&self.path).filter(|_| self.host.line.is_none() || installed().is_some());
        known.or_else(extension).or_else(installed).map(str::to_owned)
    }

    /// The user's code, with no symbols to say more.
    fn is_stripped(&self) -> bool {
        self.name.is_empty() && self.library().is_none()
    }

    fn is_users(&self) -> bool {
        let standard = ["std::", "cuda::", "core::", "__gnu_cxx::", "_start"];
        // The functions of `culprit.h` are compiled into the program.
        let is_header = self.name.starts_with("culprit_") && !self.name.contains("::");
        self.library().is_none()
            && !standard.iter().any(|prefix| self.name.starts_with(prefix))
            && !self.is_cuda()
            && !is_header
            && !self.host.file.as_deref().is_some_and(library::is_header)
    }
}

impl Diagnoser<'_> {
    pub(crate) fn trace(&self, origin: &Origin) -> Rc<Trace> {
        let Some(stack) = &origin.stack else { return Rc::default() };
        self.memo.traces.borrow_mut().entry(stack.id).or_insert_with(|| Rc::new(self.read_stack(stack))).clone()
    }

    /// The one of NVIDIA's libraries that made a call.
    pub fn nvidia_library(&self, origin: &Origin) -> Option<&'static str> {
        self.trace(origin).vendor.filter(|library| nvidia::is_library(library))
    }

    /// The Python package whose own machine code made the call.
    pub fn package_of(&self, origin: &Origin) -> Option<String> {
        library::package_of(&String::from_utf8_lossy(&self.trace(origin).caller.as_ref()?.path)).map(str::to_owned)
    }

    pub(crate) fn site_of(&self, origin: &Origin) -> Option<Site> {
        self.trace(origin).site()
    }

    pub(crate) fn read_stack(&self, stack: &Stack) -> Trace {
        let frames = self.frames(stack);
        // Nameless frames count as the runtime's only when a named one follows: a stripped program is all nameless.
        let cuda = &frames[..frames.iter().take_while(|frame| frame.is_cuda()).count()];
        let mut skip = cuda.iter().rposition(|frame| frame.runtime_call().is_some()).map_or(0, |last| last + 1);
        let runtime_call = frames[..skip].last().and_then(Frame::runtime_call);
        let glue = frames[skip..].iter().take_while(|frame| frame.is_glue(runtime_call)).count();
        // `kernel<<<...>>>` calls a host function of the kernel's name, which calls the stub. The stub's name holds it.
        let stubs = &frames[skip..skip + glue];
        skip += glue;
        let wraps = |frame: &Frame, stub: &Frame| {
            let bare = frame.name.rsplit("::").next().unwrap_or_default();
            let bare = bare.split('<').next().unwrap_or_default();
            !bare.is_empty()
                && stub.host.raw_name.split_once("__device_stub_").is_some_and(|(_, kernel)| {
                    kernel.contains(&format!("{}{bare}", bare.len())) || kernel.split(['<', '(']).next() == Some(bare)
                })
        };
        if frames.get(skip).is_some_and(|frame| stubs.iter().any(|stub| wraps(frame, stub))) {
            skip += 1;
        }
        // The user knows the call by the name of the header's wrapper, and a launch by what it is for.
        let wrapper = stubs.iter().map(|frame| frame.name.as_str()).rfind(|name| name.starts_with("cuda"));
        let launching = stubs.iter().any(|frame| frame.name.contains("__device_stub_"));
        let runtime_call =
            runtime_call.map(|call| if launching { "cudaLaunchKernel" } else { wrapper.unwrap_or(call) });
        let internal = runtime_call.map_or(frames.first().is_none_or(Frame::is_cuda), |call| {
            call.contains("egister") && !call.contains("Host")
        });
        let mut trace =
            Trace { internal, runtime_call: runtime_call.map(str::to_owned), ..self.finish_trace(&frames[skip..]) };
        // The interpreter's own frames stand for the Python ones, so those go after the user's native code.
        let inner = frames[skip..].iter().take_while(|frame| !annotations::is_interpreter(&frame.path));
        let at = inner.filter(|frame| frame.is_users() && !frame.name.is_empty()).count();
        let python = self.python_sites(&stack.python);
        if at == 0 && !python.is_empty() {
            (trace.is_python, trace.ordinal) = (true, None);
        }
        trace.sites.splice(at..at, python);
        // The demo's host code is inside culprit, and the user has no line of it to look at.
        if frames.iter().any(|frame| frame.name.starts_with("culprit_demo::")) {
            trace.sites.clear();
        }
        trace
    }

    /// A stack that is not in a CUDA call.
    pub(crate) fn read_plain_stack(&self, stack: &Stack) -> Trace {
        self.finish_trace(&self.frames(stack))
    }

    fn finish_trace(&self, frames: &[Frame]) -> Trace {
        // The inner functions of a library that is linked statically look like the user's, up to its public one.
        let lineless = &frames[..frames.iter().take_while(|frame| frame.host.line.is_none()).count()];
        let public = lineless.iter().rposition(|frame| nvidia::of_function(&frame.host.raw_name).is_some());
        let (caller, frames) = (frames.first().map(|frame| frame.object.clone()), &frames[public.unwrap_or(0)..]);
        let users: Vec<&Frame> = frames.iter().filter(|frame| frame.is_users() && !frame.name.is_empty()).collect();
        let ordinal = users.first().filter(|frame| frame.host.line.is_none() && !frame.host.inlined);
        let below_user = || frames.iter().take_while(|frame| !frame.is_users() && !frame.is_stripped());
        Trace {
            library: below_user().find_map(Frame::library),
            vendor: frames.first().and_then(Frame::vendor),
            caller,
            ordinal: ordinal.and_then(|frame| self.environment.call_ordinal(frame.object, frame.return_address)),
            sites: users.iter().map(|frame| self.host_site(frame)).collect(),
            ..Trace::default()
        }
    }

    fn frames<'s>(&self, stack: &'s Stack) -> Vec<Frame<'s>> {
        let mut frames = Vec::new();
        let mut in_library = false;
        for &return_address in &stack.frames {
            let holds = |object: &&Object| (object.start..=object.end).contains(&return_address);
            let Some(object) = stack.objects.iter().find(holds) else { continue };
            let path = String::from_utf8_lossy(&object.path).into_owned();
            // A framework's symbols take long to read, and past the CUDA runtime's caller none of them is shown.
            let is_library = library::is_object(&path) && !words::file_name(&path).starts_with("libcuda");
            let mut found =
                if is_library && in_library { Vec::new() } else { self.environment.frames(object, return_address) };
            in_library |= is_library
                && found.last().is_some_and(|frame| !frame.raw_name.is_empty() && !frame.raw_name.contains("cuda"));
            if found.is_empty() {
                found.push(HostFrame::default());
            }
            let path = &path;
            let at = |address| move |host| Frame::new(host, object, path, address);
            let own: Vec<Frame> = found.into_iter().map(at(return_address)).collect();
            let callee: Option<&Frame> = frames.last().filter(|_| own.iter().any(Frame::is_users));
            let jumps = callee.map(|callee| self.environment.tail_calls(object, return_address, &callee.host.raw_name));
            for jump in jumps.into_iter().flatten() {
                frames.extend(self.environment.frames(object, jump).into_iter().map(at(jump)));
            }
            frames.extend(own);
        }
        frames
    }

    fn host_site(&self, frame: &Frame) -> Site {
        let site = self.site(frame.host.file.as_deref(), frame.host.line, &frame.name, frame.host.inlined);
        Site { object: site.line.is_none().then(|| frame.path.clone()), ..site }
    }

    /// A place in host or device code, with its line's text where the file is at hand.
    pub fn site(&self, file: Option<&str>, line: Option<u32>, function: &str, inlined: bool) -> Site {
        let place = file.zip(line.filter(|line| *line > 0));
        let text = |(file, line): (&str, u32)| {
            let source = self.state.annotations.source(file).or_else(|| self.environment.source(file))?;
            Some(source.lines().nth(line as usize - 1)?.chars().take(400).collect())
        };
        Site {
            file: place.map(|(file, _)| file.to_owned()),
            line: place.map(|(_, line)| line),
            function: (!function.is_empty()).then(|| function.to_owned()),
            object: None,
            source: place.and_then(text),
            inlined,
        }
    }

    /// The call's name as the program spells it.
    pub(crate) fn call_name(&self, origin: &Origin) -> String {
        let driver_name = || origin.call.map(|call| call.name().to_owned());
        self.trace(origin).runtime_call.clone().or_else(driver_name).unwrap_or_default()
    }

    /// A call with its error, as the API that the program used gives them. `text` is the driver's.
    pub(crate) fn call(&self, origin: &Origin, code: Option<Code>, text: &str) -> Call {
        let trace = self.trace(origin);
        let error = code.map(|code| {
            let runtime = code.runtime_name().zip(code.text()).filter(|_| trace.runtime_call.is_some());
            let driver_text = if text.is_empty() { code.text().unwrap_or_default() } else { text };
            let (name, text) = runtime.unwrap_or((code.driver_name().unwrap_or("an unknown error"), driver_text));
            CallError { name: name.into(), code: code.0, text: text.into() }
        });
        let ordinal = trace.ordinal.filter(|ordinal| ordinal.of > 1 && trace.library.is_none());
        Call {
            name: self.call_name(origin),
            error,
            location: trace.site(),
            ordinal: ordinal
                .map(|it| format!("{}the {}", if it.is_sure { "" } else { "probably " }, words::ordinal(it.number))),
            library: trace.library.clone(),
        }
    }
}
