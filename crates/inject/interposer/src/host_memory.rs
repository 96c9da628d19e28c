//! The program's memory, at an address that it gave the driver.

use culprit_cuda_abi::types::Address;

/// Lets the kernel do the reading, since the host may not be able to read there. Says whether it filled `bytes`.
pub fn read(address: Address, bytes: &mut [u8]) -> bool {
    let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let theirs = libc::iovec { iov_base: address as _, ..ours };
    // SAFETY: `bytes` has that much room, and the call checks the other range itself.
    unsafe { libc::process_vm_readv(libc::getpid(), &ours, 1, &theirs, 1, 0) == ours.iov_len as isize }
}
