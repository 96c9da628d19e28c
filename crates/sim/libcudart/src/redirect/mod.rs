//! Sends each copy of NVIDIA's runtime in the process to ours, by overwriting its entry points with jumps.
//!
//! That must happen after an object is mapped and before its constructors register their kernels. Every object that is
//! linked with the C start files calls the profiler's hook `__gmon_start__` at just that moment, if it is defined.
//! So `dlopen` need not be wrapped, which would change whose `RUNPATH` it searches.

mod entry_points;

use crate::driver;
use crate::release::Release;
use culprit_os::arch::patches;
use culprit_os::executable::{Executable, Function, Symbols};
use culprit_os::objects::{self, Object};
use culprit_os::process::keeping_errno;
use culprit_os::sync::Mutex;
use culprit_os::{files, names};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_char};

// A program built with `-pg` has a hook of its own. This still comes before the program's constructors.
culprit_os::at_load!(keeping_errno(redirect_new_objects));

#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    keeping_errno(redirect_new_objects);
}

struct Progress {
    loads: u64,
    unloads: u64,
    /// The load bias of each object that has been looked at.
    done: BTreeSet<u64>,
}

/// The loader is running constructors, so no other thread can unload anything.
fn redirect_new_objects() -> Option<()> {
    static PROGRESS: Mutex<Progress> = Mutex::new(Progress { loads: 0, unloads: 0, done: BTreeSet::new() });
    let (mut progress, mut all) = (PROGRESS.lock(), Vec::new());
    let Object { loads, unloads, .. } = objects::find_map(Some).filter(|first| first.loads != progress.loads)?;
    if unloads != progress.unloads {
        // Another object may now sit where an old one did.
        progress.done.clear();
    }
    (progress.loads, progress.unloads) = (loads, unloads);
    objects::for_each(|object| all.push(object));
    let own = all.iter().find(|object| object.holds(redirect_new_objects as *const () as u64))?;
    for object in all.iter().filter(|object| object.bias != own.bias && progress.done.insert(object.bias)) {
        redirect(object, own);
    }
    Some(())
}

/// An object that cannot be read or patched goes on to ask the simulator for an export table, which explains.
fn redirect(object: &Object, own: &Object) -> Option<()> {
    let file = files::map(object.file)?;
    let file = Executable::parse(&file)?;
    let linked =
        |release: &Release| file.mentions(Symbols::Dynamic, &format!("{}.{}", names::CUDART[0], *release as u32));
    Release::ALL.into_iter().filter(linked).for_each(Release::note);

    let entries = entry_points::find(&file)?;
    entry_points::release(&entries).note();
    let own_file = files::map(own.file)?;
    let own_file = Executable::parse(&own_file)?;
    let ours: BTreeMap<_, _> = own_file.functions(Symbols::Dynamic).map(|one| (one.name, one.address)).collect();
    let patch = |entry: &Function| {
        let address = object.bias.wrapping_add(entry.address);
        // Other bytes mean that it is patched already, or that the file has been replaced.
        (object.code(address, patches::JUMP_BYTES)? == file.bytes_at(entry.address, patches::JUMP_BYTES)?)
            .then_some(())?;
        let code = match ours.get(entry.name) {
            Some(offset) => patches::jump(own.bias + offset),
            None if entry.name.starts_with(b"cuda") => {
                patches::jump_with(unknown_call as *const () as u64, CString::new(entry.name).ok()?.into_raw() as u64)
            }
            None => return None,
        };
        (code.len() as u64 <= patches::room(address, entry.bytes)).then_some((address, code))
    };
    // SAFETY: the object has yet to run, and our functions do what its own would.
    unsafe { object.overwrite(&Vec::from_iter(entries.iter().filter_map(patch))) }
}

/// Stands for the calls of a release that is newer than this library.
unsafe extern "C" fn unknown_call(name: *const c_char) -> ! {
    // SAFETY: the patch passes a string that is never freed.
    driver::unsupported(&unsafe { CStr::from_ptr(name) }.to_string_lossy())
}
