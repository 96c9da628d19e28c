//! The C library's streams. Text that goes through them keeps its place among the program's own output.

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
}

pub fn print(text: &[u8]) {
    // SAFETY: the stream is valid for the whole process.
    write(unsafe { stdout }, text);
}

pub fn print_error(text: &[u8]) {
    // SAFETY: as above.
    write(unsafe { stderr }, text);
}

fn write(stream: *mut libc::FILE, text: &[u8]) {
    if !text.is_empty() {
        // SAFETY: the pointer and the length are those of `text`.
        unsafe {
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream);
            libc::fflush(stream);
        }
    }
}

pub fn flush_all() {
    // SAFETY: null asks for every stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

pub fn send_stderr_to_stdout() -> std::io::Result<()> {
    Ok(rustix::stdio::dup2_stderr(std::io::stdout())?)
}
