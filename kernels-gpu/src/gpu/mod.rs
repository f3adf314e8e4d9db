//! What runs only on a GPU: thread indices, and warp and block primitives.
//!
//! A kernel of your own can end in one atomic per block:
//!
//! ```ignore
//! let mut total = 0.0;
//! // .. each thread adds to `total` ..
//! unsafe { evenkeel_kernels::gpu::block_sum_into(result, total) };
//! ```

#[macro_use]
mod compiler;
mod collective;
mod hardware;
mod plain;
#[cfg(feature = "templates")]
mod templates;

pub use collective::{block_reduce, block_sum_into};
pub use compiler::{barrier, block_count, block_index, block_size, thread_index};
pub use hardware::AtomicAdd;
pub use plain::Plain;
