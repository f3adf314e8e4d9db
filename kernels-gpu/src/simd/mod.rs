//! The CPU's kernels: loops over a tile, compiled for each SIMD level and chosen at run time.

/// Evaluates `$body` with `$T` standing for the type of `$dtype`, which must be in `$class`.
macro_rules! by_type {
    ($class:ident, $dtype:expr, $T:ident => $body:expr) => {
        with_class!($class, by_type!(@match $dtype, $T, $body))
    };
    (@match $dtype:expr, $T:ident, $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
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

/// Runs `$body`, inlined whole into a function compiled for the SIMD level in use.
macro_rules! vectorized {
    ($body:expr) => {
        $crate::simd::at_level(
            #[inline(always)]
            move || $body,
        )
    };
}

pub mod copy;
mod f16c;
pub mod fold;
pub mod indexed;
pub mod map;
pub mod memory;
mod stretch;

use fearless_simd::Level;
use std::sync::LazyLock;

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

#[inline(always)]
fn at_level<R>(body: impl FnOnce() -> R) -> R {
    /// Out of line, so that the other levels do not pay for its stack frame.
    #[inline(never)]
    fn baseline<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    match *LEVEL {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(simd) => fearless_simd::Simd::vectorize(simd, body),
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(simd) => fearless_simd::Simd::vectorize(simd, body),
        _ => baseline(body),
    }
}
