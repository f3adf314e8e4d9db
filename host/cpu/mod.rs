//! The CPU device. It runs a step over tiles that stay in the cache, with a vectorised loop for each group of instructions.

mod affinity;
mod capacity;
mod compile;
mod extents;
mod float_mode;
mod group;
mod jit;
mod kernel;
mod launch;
pub(crate) mod memory;
mod order;
mod prepared;
mod program;
mod reduction;
mod schedule;
mod settings;
mod streaming;
mod threads;
mod tiling;

use crate::Result;
use crate::plan::Step;
use crate::runtime::{Backend, Runtime};
use float_mode::DefaultFloatMode;
use std::fmt;
use std::mem::MaybeUninit;

pub(crate) static RUNTIME: Runtime<Cpu> = Runtime::new(Cpu);

pub(crate) struct Cpu;

impl Backend for Cpu {
    type Prepared = prepared::Prepared;
    type Kernel = kernel::Kernel;
    const IS_HOST: bool = true;

    fn prepare(&self, step: &Step) -> Self::Prepared {
        // Tracing folds constants, and its results are kept for every thread.
        let _mode = DefaultFloatMode::enter();
        prepared::Prepared::new(step)
    }

    fn compile(
        &self,
        prepared: &Self::Prepared,
        step: Step,
        _: &dyn Fn(usize) -> bool,
    ) -> Result<Self::Kernel> {
        settings::check()?;
        let _mode = DefaultFloatMode::enter();
        Ok(kernel::Kernel::new(prepared, step))
    }

    #[inline(always)]
    unsafe fn launch(&self, kernel: &Self::Kernel, slots: &[usize], scalars: &[u64]) -> Result<()> {
        let _mode = DefaultFloatMode::enter();
        // SAFETY: the caller guarantees that the slots are valid for this kernel.
        unsafe { kernel.launch(slots, scalars) }
    }

    fn synchronize(&self) -> Result<()> {
        settings::check()
    }

    fn allocate(&self, bytes: usize) -> Result<Option<usize>> {
        settings::check()?;
        Ok(memory::allocate(bytes))
    }

    unsafe fn free(&self, address: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller guarantees that `allocate` gave this block, and that it is unused.
        unsafe { memory::free(address, bytes) };
        Ok(())
    }

    fn capacity(&self) -> usize {
        capacity::bytes()
    }

    unsafe fn fill(&self, address: usize, bytes: usize, value: u8) -> Result<()> {
        // SAFETY: the caller guarantees that `address` is live for `bytes` bytes.
        unsafe { (address as *mut u8).write_bytes(value, bytes) };
        Ok(())
    }

    unsafe fn copy(&self, from: usize, to: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller guarantees that both ranges are live, and that they are disjoint.
        unsafe { memory::copy(from, to, bytes) };
        Ok(())
    }

    unsafe fn upload(&self, from: &[u8], to: usize) -> Result<()> {
        // SAFETY: the caller guarantees that `to` is live for that length, and is not borrowed.
        unsafe { self.copy(from.as_ptr() as usize, to, from.len()) }
    }

    unsafe fn download(&self, from: usize, to: &mut [MaybeUninit<u8>]) -> Result<()> {
        // SAFETY: the caller guarantees that `from` is initialised for that length.
        unsafe { self.copy(from, to.as_mut_ptr() as usize, to.len()) }
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (level, threads) = (evenkeel_simd::level_name(), threads::count());
        write!(
            f,
            "cpu ({level}, {threads} thread{})",
            if threads == 1 { "" } else { "s" }
        )
    }
}
