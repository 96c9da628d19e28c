//! The code that each module was loaded from.
//!
//! An image in the program's own file is only pointed to. Those of NVIDIA's libraries are not kept at all.

use super::libraries::Libraries;
use crate::driver::cuda;
use crate::invocation::Invocation;
use culprit_cuda_abi::image::{self, ELF_MAGIC, FATBIN_MAGIC, WRAPPER_MAGIC};
use culprit_cuda_abi::types::Handle;
use culprit_cuda_abi::{Call, Role, answer};
use culprit_os::sync::Mutex;
use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

/// A wrapper of this version also lists the objects that were linked into its fatbin.
const WRAPPER_LINKED: u32 = 2;
/// Kinds of a fatbin's entry. A group is what `nvcc --concat` packs from several.
const ENTRY_PTX: usize = 1;
const ENTRY_GROUP: usize = 256;
const FIRST_MEMBER_AT: usize = 72;
/// Values of `CUjitInputType`.
const INPUT_PTX: u32 = 1;
const INPUT_FATBIN: u32 = 2;
/// How much PTX may wait for the machine code that was made from it to be loaded.
const MOST_ATTACHED_BYTES: usize = 256 << 20;
const MOST_COPIED_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub enum Image {
    /// In a file that stays mapped for as long as the module is loaded.
    Mapped(&'static [u8]),
    Copied(Arc<[u8]>),
}

/// One image for each object with PTX that was linked, and last the linked machine code.
pub type Source = Vec<Image>;

pub fn has_ptx(source: &Source) -> bool {
    source.iter().any(|image| image.ptx_bytes() > 0)
}

pub struct Images {
    state: Mutex<State>,
    /// Checks need every kernel's code. Without them it serves only a replay, which is not worth much memory.
    is_bounded: bool,
}

#[derive(Default)]
struct State {
    /// By module or library.
    sources: HashMap<Handle, Source>,
    /// The library of a kernel or module, and the module or kernel of a function.
    parents: HashMap<Handle, Handle>,
    libraries: HashSet<Handle>,
    linkers: HashMap<Handle, Source>,
    /// By a hash of the machine code that was made from them.
    attached: HashMap<u64, Source>,
    attached_bytes: usize,
    /// The modules whose copies may be dropped, oldest first.
    copies: std::collections::VecDeque<Handle>,
    copied_bytes: usize,
    hasher: RandomState,
}

impl Image {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(bytes) => bytes,
            Self::Copied(bytes) => bytes,
        }
    }

    /// How many bytes of PTX it holds, compressed or not.
    pub fn ptx_bytes(&self) -> usize {
        ptx_bytes(self.bytes())
    }

    fn keep(bytes: &[u8]) -> Option<Self> {
        (!bytes.is_empty()).then(|| match is_in_file(bytes.as_ptr() as u64) {
            // SAFETY: a library unloads its modules before it is unmapped.
            true => Self::Mapped(unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) }),
            false => Self::Copied(bytes.into()),
        })
    }
}

impl Images {
    pub fn new(is_bounded: bool) -> Self {
        Self { state: Mutex::default(), is_bounded }
    }

    /// Learns from a call that has succeeded.
    pub fn observe(&self, libraries: &Libraries, invocation: &Invocation) {
        let [first, second, third, fourth, ..] = invocation.words;
        if matches!(invocation.call, Call::cuLibraryLoadData | Call::cuLibraryLoadFromFile) {
            self.state.lock().libraries.insert(invocation.output());
        }
        // SAFETY: the driver has just accepted each image.
        unsafe {
            match (invocation.call.role(), invocation.call) {
                (Role::LoadImage | Role::LoadFile, _) if libraries.of(invocation.output()).is_some() => {
                    self.remember(invocation.output(), Source::new())
                }
                (Role::LoadImage, _) => self.remember(invocation.output(), self.read(second as _)),
                (Role::LoadFile, _) => self.remember(invocation.output(), self.read_module(invocation.string(1))),
                (Role::Launch | Role::LaunchCooperative | Role::LaunchEx, _) => _ = Self::meet_captured(invocation),
                (Role::Unload, _) => self.forget(first),
                (Role::GetFunction, _) | (_, Call::cuLibraryGetModule) => self.relate(invocation.output(), second),
                (_, Call::cuLinkAddData | Call::cuLinkAddData_v2) => {
                    let input = match second as u32 {
                        INPUT_PTX => Vec::from_iter(Image::keep(std::slice::from_raw_parts(third as _, fourth as _))),
                        0 | INPUT_FATBIN => self.read(third as _),
                        _ => return,
                    };
                    let with_ptx = input.into_iter().filter(|image| image.ptx_bytes() > 0);
                    self.state.lock().linkers.entry(first).or_default().extend(with_ptx);
                }
                (_, Call::cuLinkAddFile | Call::cuLinkAddFile_v2)
                    if matches!(second as u32, INPUT_PTX | INPUT_FATBIN) =>
                {
                    let input = read_file(invocation.string(2));
                    self.state.lock().linkers.entry(first).or_default().extend(input);
                }
                (_, Call::cuLinkComplete) => {
                    let inputs = self.state.lock().linkers.get(&first).cloned().filter(has_ptx);
                    if let Some((output, inputs)) = invocation.pointee(1).zip(inputs) {
                        self.attach(output, inputs);
                    }
                }
                (_, Call::cuLinkDestroy) => _ = self.state.lock().linkers.remove(&first),
                _ => {}
            }
        }
    }

    pub fn relate(&self, child: Handle, parent: Handle) {
        if child != parent {
            self.state.lock().parents.insert(child, parent);
        }
    }

    /// The first word on a module stands, since checks may have loaded something else in the program's image's place.
    pub fn remember(&self, module: Handle, source: Source) {
        let mut state = self.state.lock();
        if state.sources.contains_key(&module) {
            return;
        }
        let copied = copied_bytes(&source);
        state.sources.insert(module, source);
        state.copied_bytes += copied;
        if self.is_bounded && copied > 0 {
            state.copies.push_back(module);
        }
        while state.copied_bytes > MOST_COPIED_BYTES
            && let Some(oldest) = state.copies.pop_front()
        {
            let dropped = state.sources.get_mut(&oldest).map(std::mem::take);
            state.copied_bytes -= dropped.as_ref().map_or(0, copied_bytes);
        }
    }

    fn forget(&self, module: Handle) {
        let mut state = self.state.lock();
        let dropped = state.sources.remove(&module).as_ref().map_or(0, copied_bytes);
        if dropped > 0 {
            state.copied_bytes -= dropped;
            state.copies.retain(|copied| *copied != module);
        }
        state.libraries.remove(&module);
        let mut gone = vec![module];
        while !gone.is_empty() {
            gone = state.parents.extract_if(|_, parent| gone.contains(parent)).map(|(child, _)| child).collect();
        }
    }

    /// Says what a module that is loaded from the same bytes as are at `image` is made from.
    ///
    /// # Safety
    /// `image` is one that the driver could load.
    pub unsafe fn attach(&self, image: *const u8, source: Source) {
        let mut state = self.state.lock();
        state.attached_bytes += source.iter().map(|image| image.bytes().len()).sum::<usize>();
        if state.attached_bytes > MOST_ATTACHED_BYTES {
            (state.attached, state.attached_bytes) = Default::default();
        }
        // SAFETY: the caller's promise.
        let hash = state.hasher.hash_one(unsafe { whole(image) });
        state.attached.insert(hash, source);
    }

    /// # Safety
    /// `image` is one that the driver could load.
    pub unsafe fn read(&self, image: *const u8) -> Source {
        // SAFETY: the caller's promise, which covers what a wrapper points to.
        unsafe {
            if !image::starts_with(|at| Some(image.add(at).read()), WRAPPER_MAGIC) {
                let (bytes, state) = (whole(image), self.state.lock());
                let may_be_attached = !state.attached.is_empty() && !bytes.starts_with(&FATBIN_MAGIC);
                let attached = may_be_attached.then(|| state.attached.get(&state.hasher.hash_one(bytes)).cloned());
                drop(state);
                return attached.flatten().unwrap_or_else(|| Vec::from_iter(Image::keep(bytes)));
            }
            let field = |index| image.cast::<*const u8>().add(index).read_unaligned();
            if image.cast::<u32>().add(1).read_unaligned() != WRAPPER_LINKED || field(2).is_null() {
                return self.read(field(1));
            }
            let objects = (0..).map(|index| field(2).cast::<*const u8>().add(index).read());
            let objects = objects.take_while(|object| !object.is_null()).flat_map(|object| self.read(object));
            let linked = self.read(field(1)).into_iter().filter(|image| image.ptx_bytes() == 0);
            objects.filter(|image| image.ptx_bytes() > 0).chain(linked).collect()
        }
    }

    /// A file with the kernel's images, each after its size.
    pub fn export(&self, kernel: Handle) -> Option<std::fs::File> {
        use std::io::Write;
        let mut file = culprit_os::shared_memory::new("culprit-images").ok()?;
        for bytes in self.of_kernel(kernel)?.1.iter().map(Image::bytes) {
            file.write_all(&bytes.len().to_le_bytes()).and_then(|()| file.write_all(bytes)).ok()?;
        }
        Some(file)
    }

    /// For a file that the driver has just loaded.
    fn read_module(&self, path: Option<String>) -> Source {
        let Some(bytes) = path.and_then(|path| std::fs::read(path).ok()) else { return Source::new() };
        match image::length(|at| bytes.get(at).copied()).filter(|_| bytes.starts_with(&ELF_MAGIC)) {
            Some(length) => {
                let state = self.state.lock();
                let attached = bytes.get(..length).and_then(|image| state.attached.get(&state.hasher.hash_one(image)));
                attached.cloned().unwrap_or_else(|| vec![Image::Copied(bytes.into())])
            }
            None => vec![Image::Copied(bytes.into())],
        }
    }

    /// A graph will know a library's kernel by its function in this context, which the program never asks for.
    fn meet_captured(invocation: &Invocation) -> Option<()> {
        let (node, stream) = super::hooks::launches::decode(invocation)?;
        let process = crate::process::Process::existing()?;
        let kernel = process.captures.includes(stream).then_some(node.function)?;
        // SAFETY: the driver has just accepted this handle, and the pointer is to a local.
        let find = || answer(|function| unsafe { cuda().cuKernelGetFunction(function, kernel) });
        let function = crate::driver::relaxed(find).ok()?;
        super::hooks::modules::relate(process, function, kernel);
        Some(())
    }

    /// The module or library that a kernel or function is from, and its source.
    pub fn of_kernel(&self, kernel: Handle) -> Option<(Handle, Source)> {
        let with_source = |handle: Handle| {
            let state = self.state.lock();
            let mut line = std::iter::successors(Some(handle), |child| state.parents.get(child).copied()).take(4);
            line.find_map(|ancestor| Some((ancestor, state.sources.get(&ancestor)?.clone())))
        };
        // SAFETY: the program is about to launch this handle, and the pointers are to locals.
        unsafe {
            with_source(kernel)
                .or_else(|| with_source(answer(|library| cuda().cuKernelGetLibrary(library, kernel)).ok()?))
                .or_else(|| with_source(answer(|module| cuda().cuFuncGetModule(module, kernel)).ok()?))
                .or_else(|| with_source(self.library_of(kernel)?))
        }
    }

    /// No call leads from a library's function back to it, so each one that has PTX or is in use is asked for that name.
    fn library_of(&self, function: Handle) -> Option<Handle> {
        let state = self.state.lock();
        let used: HashSet<&Handle> = state.parents.values().collect();
        let is_likely = |library: &Handle| {
            state.sources.get(library).is_some_and(|it| has_ptx(it) || (!it.is_empty() && used.contains(library)))
        };
        let mut libraries = Vec::from_iter(state.libraries.iter().copied().filter(is_likely));
        // Asking makes the driver load the others.
        libraries.sort_by_key(|library| !used.contains(library));
        drop(state);
        // SAFETY: the function and the libraries are live, and the pointers are to locals.
        unsafe {
            let name = answer(|name| cuda().cuFuncGetName(name, function)).ok()?;
            let own = |library| {
                let kernel = answer(|out| cuda().cuLibraryGetKernel(out, library, name))?;
                answer(|out| cuda().cuKernelGetFunction(out, kernel))
            };
            libraries.into_iter().find(|library| own(*library) == Ok(function))
        }
    }
}

fn copied_bytes(source: &Source) -> usize {
    source.iter().filter(|image| matches!(image, Image::Copied(_))).map(|image| image.bytes().len()).sum()
}

fn read_file(path: Option<String>) -> Source {
    let bytes = path.and_then(|path| std::fs::read(path).ok()).filter(|bytes| ptx_bytes(bytes) > 0);
    Vec::from_iter(bytes.map(|bytes| Image::Copied(bytes.into())))
}

/// An image comes with no length.
unsafe fn whole<'a>(image: *const u8) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe {
        let length = image::length(|at| Some(image.add(at).read()));
        std::slice::from_raw_parts(image, length.unwrap_or_else(|| CStr::from_ptr(image.cast()).count_bytes()))
    }
}

fn ptx_bytes(image: &[u8]) -> usize {
    if !image.starts_with(&FATBIN_MAGIC) {
        return if image.starts_with(&ELF_MAGIC) { 0 } else { image.len() };
    }
    let number = |at: usize, bytes: usize| {
        Some(image.get(at..at.checked_add(bytes)?)?.iter().rev().fold(0, |all, byte| all << 8 | usize::from(*byte)))
    };
    let next =
        |at: &usize| at.checked_add(number(at + 4, 4).filter(|header| *header > 0)?)?.checked_add(number(at + 8, 8)?);
    let entries = std::iter::successors(number(6, 2), next).take_while(|at| *at < image.len());
    // A group holds entries of one kind.
    let kind =
        |at: usize| number(at, 2).filter(|kind| *kind != ENTRY_GROUP).or_else(|| number(at + FIRST_MEMBER_AT, 2));
    entries.filter(|at| kind(*at) == Some(ENTRY_PTX)).filter_map(|at| number(at + 8, 8)).sum()
}

/// Whether an address is in a part of the program or a library that nothing can write to.
fn is_in_file(address: u64) -> bool {
    culprit_os::objects::find_map(|object| object.holds_constant(address).then_some(())).is_some()
}
