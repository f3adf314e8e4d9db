//! All that depends on which compiler makes the PTX.

use core::arch::nvptx;

/// Exports a kernel under a name, with one parameter.
#[cfg(feature = "templates")]
macro_rules! entry {
    ($name:ident($parameter:ident: $type:ty) $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "ptx-kernel" fn $name($parameter: $type) $body
    };
}

/// Exports a function with no parameters, named by joining `$part`s, for its text to be spliced.
#[cfg(feature = "templates")]
macro_rules! export {
    ([$($part:tt)*] $body:block) => {
        const _: () = {
            #[unsafe(export_name = concat!($(stringify!($part)),*))]
            unsafe extern "C" fn snippet() $body
        };
    };
}

/// This thread's place in its block, along x.
#[inline(always)]
pub fn thread_index() -> u32 {
    // SAFETY: it reads a special register.
    unsafe { nvptx::_thread_idx_x() as u32 }
}

/// This block's place in the grid, along x.
#[inline(always)]
pub fn block_index() -> u32 {
    // SAFETY: it reads a special register.
    unsafe { nvptx::_block_idx_x() as u32 }
}

/// The threads in a block, along x.
#[inline(always)]
pub fn block_size() -> u32 {
    // SAFETY: it reads a special register.
    unsafe { nvptx::_block_dim_x() as u32 }
}

/// The blocks in the grid, along x.
#[inline(always)]
pub fn block_count() -> u32 {
    // SAFETY: it reads a special register.
    unsafe { nvptx::_grid_dim_x() as u32 }
}

/// Waits for the whole block, and orders its memory accesses.
///
/// # Safety
/// Every thread of the block makes this same call.
#[inline(always)]
pub unsafe fn barrier() {
    // SAFETY: the caller's promise.
    unsafe { nvptx::_syncthreads() }
}
