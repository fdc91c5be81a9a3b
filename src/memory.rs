//! Makes the allocator give memory back.

/// Once a large buffer has been freed, glibc serves all of that size from heaps that it rarely
/// shrinks, which leaves an idle agent with twice the memory that it uses. Setting the threshold
/// keeps it from moving.
#[allow(unsafe_code)]
pub(crate) fn return_large_buffers() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes two integers, and no other thread exists yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
}
