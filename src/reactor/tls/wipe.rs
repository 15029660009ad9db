//! Wipes a session of OpenSSL's as it is freed.
//!
//! OpenSSL leaves a session's first secrets in the memory that it frees, and every later secret
//! follows from those. It has no call that wipes them, but it lets a program supply its `free`.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

#[cfg(target_os = "macos")]
use libc::malloc_size as malloc_usable_size;
#[cfg(not(target_os = "macos"))]
use libc::malloc_usable_size;

type Free = unsafe extern "C" fn(*mut c_void, *const c_char, c_int);

unsafe extern "C" {
    fn CRYPTO_set_mem_functions(malloc: *const c_void, realloc: *const c_void, free: Free)
    -> c_int;
}

thread_local! {
    /// Most of what OpenSSL frees is record buffers, and wiping those would slow every write.
    static IS_WIPING: Cell<bool> = const { Cell::new(false) };
}

/// Makes [`drop_wiped`] work. It must come before any other use of OpenSSL, so only a program
/// that owns its process can call it.
pub fn enable_wiping() {
    // SAFETY: null keeps OpenSSL's own functions, which call `malloc` and `realloc`, and those
    // match ours. Nothing else in the server's program replaces them.
    unsafe { CRYPTO_set_mem_functions(ptr::null(), ptr::null(), free) };
}

/// Drops `value`, and wipes all that OpenSSL frees for it.
pub fn drop_wiped<T>(value: T) {
    IS_WIPING.set(true);
    drop(value);
    IS_WIPING.set(false);
}

unsafe extern "C" fn free(block: *mut c_void, _file: *const c_char, _line: c_int) {
    // SAFETY: `block` is null or came from `malloc`, OpenSSL has given it up, and the allocator
    // says how long it is.
    unsafe {
        if IS_WIPING.get() && !block.is_null() {
            block.cast::<u8>().write_bytes(0, malloc_usable_size(block));
            // Without this, the compiler would drop a write to memory that is about to be freed.
            zeroize::optimization_barrier(&block);
        }
        libc::free(block);
    }
}
