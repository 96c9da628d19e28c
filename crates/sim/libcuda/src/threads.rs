//! Hides each of the simulator's threads from ThreadSanitizer. The linker sends this library's calls of `pthread_create`
//! here, so the engine, which starts threads too, need not know of it.

use libc::{c_int, c_void, pthread_attr_t, pthread_t};

type Routine = unsafe extern "C" fn(*mut c_void) -> *mut c_void;

unsafe extern "C" {
    fn __real_pthread_create(
        thread: *mut pthread_t,
        attributes: *const pthread_attr_t,
        routine: Routine,
        argument: *mut c_void,
    ) -> c_int;
}

/// # Safety
/// As for `pthread_create`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    let start = Box::into_raw(Box::new((routine, argument)));
    // SAFETY: the box goes to the new thread, or back to us if there is none.
    unsafe {
        let error = __real_pthread_create(thread, attributes, run_hidden, start.cast());
        if error != 0 {
            drop(Box::from_raw(start));
        }
        error
    }
}

unsafe extern "C" fn run_hidden(start: *mut c_void) -> *mut c_void {
    let _hidden = culprit_os::sanitizer::hide();
    // SAFETY: this is the box from above.
    unsafe {
        let (routine, argument) = *Box::from_raw(start.cast::<(Routine, *mut c_void)>());
        routine(argument)
    }
}
