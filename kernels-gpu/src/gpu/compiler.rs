//! All that depends on which compiler makes the PTX: rustc's own back end, or with the `nvvm`
//! feature rust-cuda's, which drops every function that is not marked as a kernel or as used.

/// Exports a kernel under a name, with one parameter.
#[cfg(feature = "templates")]
macro_rules! entry {
    ($name:ident($parameter:ident: $type:ty) $body:block) => {
        #[cfg(feature = "nvvm")]
        #[cuda_std::kernel]
        unsafe fn $name($parameter: $type) $body

        #[cfg(not(feature = "nvvm"))]
        #[unsafe(no_mangle)]
        unsafe extern "ptx-kernel" fn $name($parameter: $type) $body
    };
}

/// Exports a function with no parameters, named by joining `$part`s, for its text to be spliced.
#[cfg(feature = "templates")]
macro_rules! export {
    ([$($part:tt)*] $body:block) => {
        const _: () = {
            #[cfg_attr(feature = "nvvm", nvvm_internal::used)]
            #[unsafe(export_name = concat!($(stringify!($part)),*))]
            unsafe extern "C" fn snippet() $body
        };
    };
}

/// Calls a function of `cuda_std::thread` under NVVM, and else one of `core::arch::nvptx`.
macro_rules! intrinsic {
    ($nvvm:ident, $rustc:ident) => {
        cfg_select! {
            feature = "nvvm" => { cuda_std::thread::$nvvm() }
            // SAFETY: it reads a special register, or is a barrier that the whole block reaches.
            _ => { unsafe { core::arch::nvptx::$rustc() as _ } }
        }
    };
}

/// This thread's place in its block, along x.
#[inline(always)]
pub fn thread_index() -> u32 {
    intrinsic!(thread_idx_x, _thread_idx_x)
}

/// This block's place in the grid, along x.
#[inline(always)]
pub fn block_index() -> u32 {
    intrinsic!(block_idx_x, _block_idx_x)
}

/// The threads in a block, along x.
#[inline(always)]
pub fn block_size() -> u32 {
    intrinsic!(block_dim_x, _block_dim_x)
}

/// The blocks in the grid, along x.
#[inline(always)]
pub fn block_count() -> u32 {
    intrinsic!(grid_dim_x, _grid_dim_x)
}

/// Waits for the whole block, and orders its memory accesses.
///
/// # Safety
/// Every thread of the block makes this same call.
#[inline(always)]
pub unsafe fn barrier() {
    intrinsic!(sync_threads, _syncthreads)
}
