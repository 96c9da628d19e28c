fn main() {
    // The interposer exports the same names ahead of this library, and must not be given its own functions back.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcuda.so.1");
    // Threads of unfinished kernels may outlive a `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // See `threads.rs`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap=pthread_create");
}
