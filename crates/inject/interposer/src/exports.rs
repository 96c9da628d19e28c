//! One exported function for each call in the table.

use crate::invocation::Invocation;
use crate::trivial::{is_trivial, succeeds_at_once};
use culprit_cuda_abi::{Call, Code};

macro_rules! export {
    ($($role:ident: $($name:ident)+;)+) => {
        $($(
            /// # Safety
            /// As for the driver's function of this name.
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name(
                a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64,
                i: u64, j: u64, k: u64, l: u64, m: u64, n: u64, o: u64, p: u64,
                x: f64, y: f64,
            ) -> Code {
                // SAFETY: the program made this very call.
                if const { is_trivial(Call::$name) } && unsafe { succeeds_at_once(Call::$name, [a, b, c]) } {
                    return Code::SUCCESS;
                }
                let words = [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p];
                // SAFETY: the program made this very call.
                crate::dispatch::intercept(&unsafe { Invocation::new(Call::$name, words, [x, y]) })
            }
        )+)+

        /// Our function for each call, in the table's order.
        pub static WRAPPERS: [crate::invocation::Function; Call::COUNT] = [$($($name),+),+];
    };
}
culprit_cuda_abi::with_calls!(export);
