//! Every function of the C library that starts a program. They do not call each other through their public names.

use crate::environment::{List, environ, with_ours};
use crate::{Next, before_leaving, users};
use core::ffi::{c_char, c_int};

static EXECVE: Next = Next::new(c"execve");
static EXECVPE: Next = Next::new(c"execvpe");
static FEXECVE: Next = Next::new(c"fexecve");
static EXECVEAT: Next = Next::new(c"execveat");
static SPAWN: Next = Next::new(c"posix_spawn");
static SPAWNP: Next = Next::new(c"posix_spawnp");
static SYSTEM: Next = Next::new(c"system");
static POPEN: Next = Next::new(c"popen");
pub static HOOKED: [&Next; 8] = [&EXECVE, &EXECVPE, &FEXECVE, &EXECVEAT, &SPAWN, &SPAWNP, &SYSTEM, &POPEN];

/// Calls `function` with the environment at `place` among its arguments mended.
///
/// # Safety
/// The arguments are the program's own, and `name` is null or the path among them.
unsafe fn start(function: &Next, name: *const c_char, mut words: [usize; 6], place: usize) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        users::look_at(name);
        with_ours(words[place] as List, |list| {
            words[place] = list as usize;
            function.call(words) as c_int
        })
    }
}

macro_rules! hooks {
    ($($name:ident($($argument:ident: $type:ty),*) $body:block)+) => {$(
        /// # Safety
        /// As for the C library's function of this name.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: these are the program's own arguments.
            unsafe { $body }
        }
    )+};
}

hooks! {
    execve(path: *const c_char, arguments: usize, list: List) {
        before_leaving();
        start(&EXECVE, path, [path as usize, arguments, list as usize, 0, 0, 0], 2)
    }
    execvpe(name: *const c_char, arguments: usize, list: List) {
        before_leaving();
        start(&EXECVPE, name, [name as usize, arguments, list as usize, 0, 0, 0], 2)
    }
    execv(path: *const c_char, arguments: usize) { execve(path, arguments, environ) }
    execvp(name: *const c_char, arguments: usize) { execvpe(name, arguments, environ) }
    fexecve(file: usize, arguments: usize, list: usize) {
        before_leaving();
        start(&FEXECVE, core::ptr::null(), [file, arguments, list, 0, 0, 0], 2)
    }
    execveat(folder: usize, path: *const c_char, arguments: usize, list: usize, flags: usize) {
        before_leaving();
        start(&EXECVEAT, path, [folder, path as usize, arguments, list, flags, 0], 3)
    }
    posix_spawn(id: usize, path: *const c_char, actions: usize, settings: usize, arguments: usize, list: usize) {
        start(&SPAWN, path, [id, path as usize, actions, settings, arguments, list], 5)
    }
    posix_spawnp(id: usize, name: *const c_char, actions: usize, settings: usize, arguments: usize, list: usize) {
        start(&SPAWNP, name, [id, name as usize, actions, settings, arguments, list], 5)
    }
    system(command: usize) { through_shell(&SYSTEM, [command, 0, 0, 0, 0, 0]) as c_int }
}

/// # Safety
/// As for the C library's function of this name.
#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: usize, mode: usize) -> usize {
    // SAFETY: these are the program's own arguments.
    unsafe { through_shell(&POPEN, [command, mode, 0, 0, 0, 0]) }
}

/// These take the process's own environment. A shell that gets this library mends the rest, so that environment is swapped,
/// for the length of the call, only if the program has taken the library out of it.
unsafe fn through_shell(function: &Next, words: [usize; 6]) -> usize {
    // SAFETY: the caller's promise, and the names are terminated.
    unsafe {
        if [c"LD_PRELOAD", c"CULPRIT_FOLLOW"].iter().all(|name| !libc::getenv(name.as_ptr()).is_null()) {
            return function.call(words);
        }
        let own = environ;
        with_ours(own, |list| {
            environ = list;
            let result = function.call(words);
            environ = own;
            result
        })
    }
}

/// Defines a function whose arguments after the first are listed one by one, in terms of one that takes them as an array.
/// Those in registers are pushed in place of the return address, where the rest follow.
macro_rules! variadic {
    ($($name:ident => $target:ident;)+) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                "pop rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi", "mov rsi, rsp", "push rax",
                "call {}",
                "pop rcx", "add rsp, 40", "push rcx", "ret",
                sym $target,
            )
        }
    )+};
}

variadic! {
    execl => from_list;
    execlp => from_list_on_path;
    execle => from_list_with_environment;
}

unsafe extern "C" fn from_list(path: *const c_char, arguments: usize) -> c_int {
    // SAFETY: these are the program's own arguments.
    unsafe { execv(path, arguments) }
}

unsafe extern "C" fn from_list_on_path(name: *const c_char, arguments: usize) -> c_int {
    // SAFETY: these are the program's own arguments.
    unsafe { execvp(name, arguments) }
}

unsafe extern "C" fn from_list_with_environment(path: *const c_char, arguments: *const usize) -> c_int {
    // SAFETY: the environment follows the null that ends the arguments.
    unsafe {
        let count = (0..).take_while(|index| *arguments.add(*index) != 0).count();
        execve(path, arguments as usize, *arguments.add(count + 1) as List)
    }
}
