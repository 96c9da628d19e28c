//! Sends each copy of NVIDIA's runtime in the process to ours, by overwriting its entry points with jumps.
//!
//! That must happen after an object is mapped and before its constructors register their kernels. Every object that is
//! linked with the C start files calls the profiler's hook `__gmon_start__` at just that moment, if it is defined.
//! So `dlopen` need not be wrapped, which would change whose `RUNPATH` it searches.

mod elf;
mod entry_points;
mod loaded;
mod x86_64;

use crate::release::Release;
use crate::{driver, lock};
use elf::{File, Function, Table};
use loaded::{Object, Snapshot};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_char};
use std::sync::Mutex;
use x86_64 as machine;

/// A program built with `-pg` has a hook of its own. This still comes before the program's constructors.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        redirect_unnoticed();
    }
    at_load
};

#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    redirect_unnoticed();
}

fn redirect_unnoticed() {
    // SAFETY: each thread has an `errno`.
    let errno = unsafe { libc::__errno_location().read() };
    redirect_new_objects();
    // SAFETY: as above.
    unsafe { libc::__errno_location().write(errno) };
}

struct Progress {
    changes: loaded::Changes,
    /// The load bias of each object that has been looked at.
    done: BTreeSet<usize>,
}

fn redirect_new_objects() {
    static PROGRESS: Mutex<Progress> = Mutex::new(Progress { changes: loaded::Changes::NONE, done: BTreeSet::new() });
    let mut progress = lock(&PROGRESS);
    let Some(Snapshot { changes, objects }) = Snapshot::take_if_loaded_since(progress.changes) else { return };
    if changes.unloads != progress.changes.unloads {
        // Another object may now sit where an old one did.
        progress.done.clear();
    }
    progress.changes = changes;
    let Some(own) = objects.iter().find(|object| object.holds_code(redirect_new_objects as *const () as usize, 1))
    else {
        return;
    };
    for object in objects.iter().filter(|object| object.bias != own.bias && progress.done.insert(object.bias)) {
        redirect(object, own);
    }
}

/// An object that cannot be read or patched goes on to ask the simulator for an export table, which explains.
fn redirect(object: &Object, own: &Object) -> Option<()> {
    let file = File::open(&object.path)?;
    let linked = |release: &Release| file.mentions(Table::Dynamic, &format!("libcudart.so.{}", *release as u32));
    Release::ALL.into_iter().filter(linked).for_each(Release::note);

    let entries = entry_points::find(&file)?;
    entry_points::release(&entries).note();
    let own_file = File::open(&own.path)?;
    let ours: BTreeMap<&CStr, usize> =
        own_file.functions(Table::Dynamic).map(|function| (function.name, own.bias + function.address)).collect();
    let patch = |entry: &Function| {
        let address = object.bias.wrapping_add(entry.address);
        // Other bytes mean that it is patched already, or that the file has been replaced.
        (object.code(address, machine::JUMP_BYTES)? == file.contents(entry, machine::JUMP_BYTES)?).then_some(())?;
        let code = match ours.get(entry.name) {
            Some(&target) => machine::jump(target),
            None if entry.name.to_bytes().starts_with(b"cuda") => {
                machine::jump_with(unknown_call as *const () as usize, CString::from(entry.name).into_raw() as usize)
            }
            None => return None,
        };
        (code.len() <= machine::room(address, entry.bytes)).then_some((address, code))
    };
    object.overwrite(&entries.iter().filter_map(patch).collect::<Vec<_>>())
}

/// Stands for the calls of a release that is newer than this library.
unsafe extern "C" fn unknown_call(name: *const c_char) -> ! {
    // SAFETY: the patch passes a string that is never freed.
    driver::unsupported(&unsafe { CStr::from_ptr(name) }.to_string_lossy())
}
