//! x86's own conversions between `f16` and `f32`, which no plain loop compiles to.

use super::map::Loops;
use crate::DType;

/// The loop of a cast, if the processor has one for it.
pub(super) fn cast(from: DType, to: DType) -> Option<Loops> {
    let [widen, narrow, _] = loops()?;
    match (from, to) {
        (DType::F16, DType::F32) => Some(widen),
        (DType::F32, DType::F16) => Some(narrow),
        _ => None,
    }
}

/// The loop that rounds `f32` to the values of `f16`, if the processor has one.
pub(super) fn round() -> Option<Loops> {
    loops().map(|[.., round]| round)
}

#[cfg(not(target_arch = "x86_64"))]
fn loops() -> Option<[Loops; 3]> {
    None
}

#[cfg(target_arch = "x86_64")]
fn loops() -> Option<[Loops; 3]> {
    use super::map::{Loop, Operands};
    use core::arch::x86_64::*;
    use core::mem::zeroed;

    /// A loop that converts vectors of eight `$from` elements.
    macro_rules! eights {
        (|$vector:ident: $input:ty, $from:ty| -> $output:ty, $to:ty { $body:expr }) => {{
            #[target_feature(enable = "avx2,f16c")]
            unsafe fn run(operands: &Operands) {
                let (from, to, len) = (
                    operands.inputs[0].cast::<$from>(),
                    operands.output.cast::<$to>(),
                    operands.len,
                );
                let convert = |$vector: $input| -> $output { $body };
                // SAFETY: `Loop`'s contract, and no access goes past `len` elements.
                unsafe {
                    let eight = |at| {
                        to.add(at).cast::<$output>().write_unaligned(convert(
                            from.add(at).cast::<$input>().read_unaligned(),
                        ))
                    };
                    if len < 8 {
                        let mut padded: $input = zeroed();
                        from.copy_to_nonoverlapping((&raw mut padded).cast(), len);
                        let converted = convert(padded);
                        return to.copy_from_nonoverlapping((&raw const converted).cast(), len);
                    }
                    for block in 0..len / 32 {
                        [0, 8, 16, 24]
                            .into_iter()
                            .for_each(|at| eight(block * 32 + at));
                    }
                    (len / 32 * 32..len)
                        .step_by(8)
                        .for_each(|at| eight(at.min(len - 8)));
                }
            }
            const { &[(0u8, run as Loop)] as Loops }
        }};
    }

    const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
    super::LEVEL.as_avx2().map(|_| {
        [
            eights!(|x: __m128i, u16| -> __m256, f32 { _mm256_cvtph_ps(x) }),
            eights!(|x: __m256, f32| -> __m128i, u16 { _mm256_cvtps_ph::<NEAREST>(x) }),
            eights!(|x: __m256, f32| -> __m256, f32 { _mm256_cvtph_ps(_mm256_cvtps_ph::<NEAREST>(x)) }),
        ]
    })
}
