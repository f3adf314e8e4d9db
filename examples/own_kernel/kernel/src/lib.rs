//! A recurrence, which no fused expression can state. `scripts/ptx` compiles it to `../kernel.ptx`.
#![no_std]
#![feature(abi_ptx)]

use evenkeel_kernels::gpu::{block_index, block_size, block_sum_into, thread_index};
use evenkeel_kernels::scalar::sigmoid;

/// Replaces each column of a `[steps, channels]` array with its gated moving average, and adds the
/// squares of all the results to `energy`.
///
/// # Safety
/// Both pointers are to global memory of those sizes. The blocks are whole warps, with a thread for
/// each channel at least.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn smooth(
    series: *mut f32,
    steps: u64,
    channels: u64,
    energy: *mut f64,
) {
    let channel = u64::from(block_index()) * u64::from(block_size()) + u64::from(thread_index());
    let (mut state, mut squares) = (0f32, 0f64);
    if channel < channels {
        for step in 0..steps {
            // SAFETY: the element is in the array, and in this thread's own column.
            let value = unsafe { &mut *series.add((step * channels + channel) as usize) };
            state += sigmoid(*value) * (*value - state);
            *value = state;
            squares += f64::from(state) * f64::from(state);
        }
    }
    // SAFETY: every thread of the block gets here, and only atomics touch `energy`.
    unsafe { block_sum_into(energy, squares) };
}
