//! Keeps glibc's allocator from holding on to the memory of one-off work, such as parsing symbols.

#![cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "these are C functions"))]

pub fn prefer_small_footprint() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the function has no preconditions.
    unsafe {
        // Left alone, the threshold rises with each large block that is freed.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

/// Gives freed memory back to the kernel.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the function has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
