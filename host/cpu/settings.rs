//! The environment variables that configure the CPU device. Each is read once, and empty means unset.

use super::affinity;
use crate::{Error, Result};
use std::sync::LazyLock;

/// The thread count that `EVENKEEL_THREADS` asks for, if any, or else its invalid value.
static THREADS: LazyLock<Result<Option<usize>, String>> = LazyLock::new(|| {
    let value = std::env::var_os("EVENKEEL_THREADS").unwrap_or_default();
    let value = value.to_string_lossy();
    match value.trim().parse() {
        Ok(count @ 1..=1024) => Ok(Some(count)),
        _ if value.trim().is_empty() => Ok(None),
        _ => Err(value.into_owned()),
    }
});

/// The number of threads that share a large step.
pub(super) fn threads() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| match *THREADS {
        Ok(Some(count)) => count,
        _ => affinity::parallelism(),
    });
    *COUNT
}

/// Fails if a variable has an invalid value.
pub(super) fn check() -> Result<()> {
    let (name, value, allowed) = match (&*THREADS, evenkeel_simd::invalid_level()) {
        (Ok(_), None) => return Ok(()),
        (Err(value), _) => (
            "EVENKEEL_THREADS",
            &**value,
            "a whole number from 1 to 1024",
        ),
        (_, Some(value)) => ("EVENKEEL_SIMD", value, "baseline, avx2, avx512 or neon"),
    };
    let value = value.to_owned();
    Err(Error::Setting {
        name,
        value,
        allowed,
    })
}
