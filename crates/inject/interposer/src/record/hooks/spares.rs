//! Spare functions, which stand in for the driver's calls that the table lacks.
//!
//! Nothing is known of such a call's signature, so a spare is a trampoline.

use super::unknown;
use culprit_cuda_abi::unknown::SPARE_PREFIX;
use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

type Spare = unsafe extern "C" fn();

macro_rules! spares {
    ($($high:literal)+; $lows:tt) => { [$(spares!($high, $lows)),+] };
    ($high:literal, [$($low:literal)+]) => {
        [$({
            // The name is long enough for any call's to take its place, and sorts by the number.
            #[unsafe(export_name = concat!("culprit_spare_", $high, $low, "________________________________________________________________________________"))]
            #[unsafe(naked)]
            unsafe extern "C" fn spare() {
                culprit_os::enter_trampoline!($high * 10 + $low, enter)
            }
            spare as Spare
        }),+]
    };
}

static SPARES: [[Spare; 10]; 10] = spares!(0 1 2 3 4 5 6 7 8 9; [0 1 2 3 4 5 6 7 8 9]);
/// Each spare's call: its name, and the driver's function.
static CALLS: [OnceLock<(String, usize)>; 100] = [const { OnceLock::new() }; 100];

#[unsafe(naked)]
unsafe extern "C" fn enter() {
    culprit_os::trampoline!(note)
}

/// Gives the function to jump to.
extern "C" fn note(number: usize, arguments: &mut [u64; 6]) -> usize {
    extern "C" fn unbound() -> culprit_cuda_abi::Code {
        culprit_cuda_abi::Code::NOT_SUPPORTED
    }
    // A library's constructor may get here before ours has run.
    crate::driver::library();
    let Some((name, function)) = CALLS[number].get() else { return unbound as *const () as usize };
    let _ = catch_unwind(AssertUnwindSafe(|| unknown::before(name, arguments)));
    *function
}

/// Binds the spares that were given names at installation. `find` gives the driver's function of a name.
pub fn bind_named(find: impl Fn(&CStr) -> usize) {
    for (spare, call) in SPARES.as_flattened().iter().zip(&CALLS) {
        let name = culprit_os::library::export_at(*spare as usize);
        let Some(name) = name.filter(|name| !name.to_bytes().starts_with(SPARE_PREFIX.as_bytes())) else { return };
        let _ = call.set((name.to_string_lossy().into_owned(), find(name)));
    }
}

/// The spare that already stands in for this function of the driver's.
pub fn bound_to(function: usize) -> Option<usize> {
    let number = CALLS.iter().position(|call| call.get().is_some_and(|(_, own)| *own == function))?;
    Some(SPARES.as_flattened()[number] as usize)
}

/// A spare for this function of the driver's, unless there are none left.
pub fn bind(name: &str, function: usize) -> Option<usize> {
    let number = CALLS.iter().position(|call| call.get_or_init(|| (name.to_owned(), function)).1 == function)?;
    Some(SPARES.as_flattened()[number] as usize)
}
