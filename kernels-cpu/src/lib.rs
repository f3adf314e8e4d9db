//! The CPU's kernels: loops over a tile, compiled for each SIMD level and chosen at run time.

/// Evaluates `$body` with `$T` standing for the type of `$dtype`, which must be in `$class`.
macro_rules! by_type {
    ($class:ident, $dtype:expr, $T:ident => $body:expr) => {
        evenkeel_kernels::with_class!($class, by_type!(@match $dtype, $T, $body))
    };
    (@match $dtype:expr, $T:ident, $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype {
            $(evenkeel_ir::DType::$variant => {
                type $T = $type;
                $body
            })*
            #[allow(unreachable_patterns)]
            other => unreachable!("the public API admits no {other:?} here"),
        }
    };
}

/// Evaluates `$body` with `$T` standing for the unsigned integer of `$size` bytes.
macro_rules! by_size {
    ($size:expr, $T:ident => $body:expr) => {
        by_size!(@match $size, $T, $body; 1 u8, 2 u16, 4 u32, _ u64)
    };
    (@match $size:expr, $T:ident, $body:expr; $($pattern:tt $type:ty),*) => {
        match $size {
            $($pattern => {
                type $T = $type;
                $body
            })*
        }
    };
}

/// Runs `$body`, inlined whole into a function compiled for the SIMD level in use, which `$simd` names.
macro_rules! vectorized {
    ($simd:ident => $body:expr) => {
        cfg_select! {
            // The levels between the baseline and AVX2 would take longer to compile than they save.
            target_arch = "x86_64" => { match *$crate::LEVEL {
                fearless_simd::Level::Avx2($simd) => vectorized!(@at $simd, $body),
                fearless_simd::Level::Avx512($simd) => vectorized!(@at $simd, $body),
                _ => $crate::baseline(#[inline(always)] move |$simd| $body),
            } }
            _ => { fearless_simd::dispatch!(*$crate::LEVEL, $simd => $body) }
        }
    };
    (@at $simd:ident, $body:expr) => {
        fearless_simd::Simd::vectorize($simd, #[inline(always)] move || $body)
    };
    ($body:expr) => {
        vectorized!(_simd => $body)
    };
}

#[macro_use]
mod blocks;
mod column_sums;
mod columns;
pub mod copy;
pub mod fold;
pub mod indexed;
pub mod map;
pub mod memory;
mod stretch;
mod totals;
mod transpose;
mod vectors;

use fearless_simd::Level;
use std::sync::LazyLock;

/// Addresses that [`Place`]s are measured from.
pub type Bases = *const usize;

/// Some bytes past one of the [`Bases`].
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Place {
    /// Which base.
    pub base: usize,
    /// How many bytes.
    pub offset: usize,
}

impl Place {
    /// Its address.
    ///
    /// # Safety
    /// `bases` has this base.
    #[inline(always)]
    pub unsafe fn address(&self, bases: Bases) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { *bases.add(self.base) }.wrapping_add(self.offset) as *mut u8
    }
}

/// The best level the processor has, or the one that `EVENKEEL_SIMD` caps it at.
static LEVEL: LazyLock<Level> = LazyLock::new(|| {
    let best = Level::new();
    match std::env::var("EVENKEEL_SIMD").as_deref() {
        Ok("baseline") => Level::baseline(),
        #[cfg(target_arch = "x86_64")]
        Ok("avx2") => best.as_avx2().map_or(best, Level::Avx2),
        _ => best,
    }
});

/// The name of the SIMD level in use.
pub fn level_name() -> &'static str {
    match *LEVEL {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(_) => "avx512",
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(_) => "avx2",
        _ if cfg!(target_arch = "aarch64") => "neon",
        _ => "baseline",
    }
}

/// The bytes of a vector, if the level in use is AVX2 or AVX-512.
#[cfg(target_arch = "x86_64")]
pub fn x86_vector_bytes() -> Option<usize> {
    match *LEVEL {
        Level::Avx512(_) => Some(64),
        Level::Avx2(_) => Some(32),
        _ => None,
    }
}

/// Out of line, so that the other levels do not pay for its stack frame.
#[cfg(target_arch = "x86_64")]
#[inline(never)]
fn baseline<R>(body: impl FnOnce(fearless_simd::Sse2) -> R) -> R {
    body(Level::baseline().as_sse2().expect("SSE2 is part of x86-64"))
}
