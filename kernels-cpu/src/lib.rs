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
        by_size!(@match $size, $T, $body; 1 u8, 2 u16, 4 u32, 8 u64)
    };
    (@match $size:expr, $T:ident, $body:expr; $($pattern:tt $type:ty),*) => {
        match $size {
            $($pattern => {
                type $T = $type;
                $body
            })*
            other => unreachable!("no element has {other} bytes"),
        }
    };
}

/// Runs `$body`, inlined whole into a function compiled for the SIMD level in use, which `$simd` names.
///
/// With `else`, x86-64's baseline level runs that expression instead, which saves a third of the build time.
macro_rules! vectorized {
    ($simd:ident => $body:expr, else $baseline:expr) => {
        cfg_select! {
            target_arch = "x86_64" => { match $crate::level::current() {
                fearless_simd::Level::Avx2($simd) => vectorized!(@at $simd, $body),
                fearless_simd::Level::Avx512($simd) => vectorized!(@at $simd, $body),
                _ => $baseline,
            } }
            _ => { fearless_simd::dispatch!($crate::level::current(), $simd => $body) }
        }
    };
    (@at $simd:ident, $body:expr) => {
        fearless_simd::Simd::vectorize($simd, #[cfg_attr(optimized, inline(always))] move || $body)
    };
    ($simd:ident => $body:expr) => {
        vectorized!($simd => $body, else $crate::level::baseline(#[cfg_attr(optimized, inline(always))] move |$simd| $body))
    };
    ($body:expr $(, else $baseline:expr)?) => {
        vectorized!(_simd => $body $(, else $baseline)?)
    };
}

pub mod copy;
pub mod indexed;
mod level;
pub mod map;
pub mod memory;
pub mod reduce;
mod rows;
pub mod transpose;

#[cfg(target_arch = "x86_64")]
pub use level::x86_vector_bytes;
pub use level::{invalid_level, level_name};

/// Whether machine code is generated on this target. It is only where a system that refuses
/// executable memory returns an error: macOS's hardened runtime and OpenBSD's `pledge` kill instead.
pub const HAS_JIT: bool = cfg!(all(
    target_arch = "x86_64",
    any(target_os = "linux", target_os = "freebsd", windows),
    not(miri)
));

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
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn address(&self, bases: Bases) -> *mut u8 {
        // SAFETY: the caller guarantees that this base is in the table.
        unsafe { *bases.add(self.base) }.wrapping_add(self.offset) as *mut u8
    }
}
