//! The floating-point mode, which is each thread's own.
//!
//! Audio code and libraries built with `-ffast-math` turn on flush-to-zero. Every kernel runs in
//! IEEE 754's default mode instead, so that a result does not depend on which thread ran a task.

cfg_select! {
    all(target_arch = "x86_64", not(miri)) => {
        /// MXCSR with every exception masked, rounding to nearest, and subnormals kept.
        const DEFAULT: u32 = 0x1f80;
        /// The bits that only record exceptions.
        const STATUS: u32 = 0x3f;

        #[inline(always)]
        fn get() -> u32 {
            let mut mode = 0u32;
            // SAFETY: the instruction writes only the four bytes of `mode`.
            unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &mut mode, options(nostack, preserves_flags)) };
            mode & !STATUS
        }

        /// # Safety
        /// `mode` is the default, which Rust assumes, or else the one that the caller of evenkeel had.
        unsafe fn set(mode: u32) {
            // SAFETY: the instruction reads only `mode`, and neither of those values sets a reserved bit.
            unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &mode, options(nostack)) };
        }
    }
    all(target_arch = "aarch64", not(miri)) => {
        /// FPCR with no exception trapped, rounding to nearest, and subnormals and NaN payloads kept.
        const DEFAULT: u32 = 0;

        #[inline(always)]
        fn get() -> u32 {
            let mode: u64;
            // SAFETY: the instruction only reads a register that user code may read.
            unsafe { std::arch::asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags)) };
            mode as u32
        }

        /// # Safety
        /// `mode` is the default, which Rust assumes, or else the one that the caller of evenkeel had.
        unsafe fn set(mode: u32) {
            // SAFETY: user code may write this register, and neither of those values sets a reserved bit.
            unsafe { std::arch::asm!("msr fpcr, {}", in(reg) u64::from(mode), options(nostack)) };
        }
    }
    _ => {
        const DEFAULT: u32 = 0;

        fn get() -> u32 {
            DEFAULT
        }

        unsafe fn set(_: u32) {}
    }
}

/// Keeps this thread in the default mode until it is dropped.
pub(super) struct DefaultFloatMode {
    before: u32,
}

impl DefaultFloatMode {
    #[inline(always)]
    pub fn enter() -> Self {
        let before = get();
        if before != DEFAULT {
            // SAFETY: that is the default mode.
            unsafe { set(DEFAULT) };
        }
        Self { before }
    }
}

impl Drop for DefaultFloatMode {
    #[inline(always)]
    fn drop(&mut self) {
        if self.before != DEFAULT {
            // SAFETY: that is the mode that this thread had on entry.
            unsafe { set(self.before) };
        }
    }
}
