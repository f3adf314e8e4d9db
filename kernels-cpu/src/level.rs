//! The SIMD level in use: the best that the processor has, unless `EVENKEEL_SIMD` caps it.

use fearless_simd::Level;
use std::sync::LazyLock;

/// The level, and the value of `EVENKEEL_SIMD` if that names no level.
static SETTING: LazyLock<(Level, Option<String>)> = LazyLock::new(|| {
    let value = std::env::var_os("EVENKEEL_SIMD").unwrap_or_default();
    let (best, value) = (Level::new(), value.to_string_lossy());
    // A cap that is above the processor's level, or is another architecture's, changes nothing.
    let level = match value.trim().to_ascii_lowercase().as_str() {
        #[cfg(target_arch = "x86_64")]
        "baseline" => best.as_sse2().map_or(best, Level::Sse2),
        #[cfg(target_arch = "x86_64")]
        "avx2" => best.as_avx2().map_or(best, Level::Avx2),
        name if ["", "baseline", "avx2", "avx512", "neon"].contains(&name) => best,
        _ => return (best, Some(value.into_owned())),
    };
    (level, None)
});

#[cfg_attr(optimized, inline(always))]
pub(crate) fn current() -> Level {
    SETTING.0
}

/// The value of `EVENKEEL_SIMD`, if it names no level.
#[inline]
pub fn invalid_level() -> Option<&'static str> {
    SETTING.1.as_deref()
}

/// The name of the SIMD level in use.
pub fn level_name() -> &'static str {
    match current() {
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
#[inline(never)]
pub fn x86_vector_bytes() -> Option<usize> {
    match current() {
        Level::Avx512(_) => Some(64),
        Level::Avx2(_) => Some(32),
        _ => None,
    }
}

/// Runs `body` with SSE2: the levels between that and AVX2 would take longer to compile than they
/// save. It is out of line so that the other levels do not pay for its stack frame.
#[cfg(target_arch = "x86_64")]
#[inline(never)]
pub(crate) fn baseline<R>(body: impl FnOnce(fearless_simd::Sse2) -> R) -> R {
    body(Level::baseline().as_sse2().expect("SSE2 is part of x86-64"))
}
