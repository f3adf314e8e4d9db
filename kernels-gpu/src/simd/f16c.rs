//! Loops on x86's own conversions between `f16` and `f32`, which no plain loop compiles to.

use super::map::Loops;
use crate::Op;

/// What a loop does.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(super) enum Work {
    /// `f16` to `f32`.
    Widen,
    /// `f32` to `f16`.
    Narrow,
    /// `f32` to the nearest `f32` that is an `f16`.
    Round,
    /// An operation on two `f16`, done in `f32`, to `f16`.
    Binary(Op),
}

/// The loops for some work, if the processor has them.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn loops(_: Work) -> Option<Loops> {
    None
}

/// The loops for some work, if the processor has them.
#[cfg(target_arch = "x86_64")]
pub(super) fn loops(work: Work) -> Option<Loops> {
    use super::{Bases, map::Operands};
    use core::arch::x86_64::{
        __m128i, __m256, _MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps as widen,
    };
    use core::arch::x86_64::{
        _mm256_add_ps, _mm256_cvtps_ph, _mm256_div_ps, _mm256_mul_ps, _mm256_sub_ps,
    };
    use core::{array, mem::transmute};

    #[target_feature(enable = "f16c")]
    fn narrow(x: __m256) -> __m128i {
        _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x)
    }

    /// The loops of `$body`, on vectors of eight elements.
    macro_rules! eights {
        ([$($splats:literal)*] |$($operand:ident $position:literal),*: $input:ty, $from:ty| -> $output:ty, $to:ty { $body:expr }) => {{
            #[target_feature(enable = "avx2,f16c")]
            unsafe fn run<const SPLATS: u8>(operands: &Operands, bases: Bases) {
                // SAFETY: the contract of `Loop`.
                unsafe { operands.each_row(bases, |[to, $($operand),*]| row::<SPLATS>(to.cast(), &[$($operand.cast_const().cast()),*], operands.width)) }
            }

            #[target_feature(enable = "avx2,f16c")]
            #[inline]
            unsafe fn row<const SPLATS: u8>(to: *mut $to, inputs: &[*const $from], len: usize) {
                let is_splat = |position: usize| SPLATS >> position & 1 == 1;
                // SAFETY: `Loop`'s contract, and no access goes past `len` elements, or a splat's one.
                unsafe {
                    let padded = |position: usize| {
                        let last = if is_splat(position) { 0 } else { len - 1 };
                        transmute::<[$from; 8], $input>(array::from_fn(|lane| *inputs[position].add(lane.min(last))))
                    };
                    if len < 8 {
                        $(let $operand = padded($position);)*
                        let results: $output = $body;
                        return to.copy_from_nonoverlapping((&raw const results).cast(), len);
                    }
                    $(let $operand = is_splat($position).then(|| padded($position));)*
                    let eight = |at: usize| {
                        $(let $operand = $operand.unwrap_or_else(|| inputs[$position].add(at).cast::<$input>().read_unaligned());)*
                        to.add(at).cast::<$output>().write_unaligned($body);
                    };
                    for block in 0..len / 32 {
                        [0, 8, 16, 24].into_iter().for_each(|at| eight(block * 32 + at));
                    }
                    (len / 32 * 32..len).step_by(8).for_each(|at| eight(at.min(len - 8)));
                }
            }
            const LOOPS: Loops = &[$(($splats, run::<$splats>)),*];
            LOOPS
        }};
    }
    macro_rules! binary {
        ($op:ident) => {
            eights!([0 0b01 0b10] |x 0, y 1: __m128i, u16| -> __m128i, u16 { narrow($op(widen(x), widen(y))) })
        };
    }

    super::LEVEL.as_avx2()?;
    Some(match work {
        Work::Widen => eights!([0] |x 0: __m128i, u16| -> __m256, f32 { widen(x) }),
        Work::Narrow => eights!([0] |x 0: __m256, f32| -> __m128i, u16 { narrow(x) }),
        Work::Round => eights!([0] |x 0: __m256, f32| -> __m256, f32 { widen(narrow(x)) }),
        Work::Binary(Op::add) => binary!(_mm256_add_ps),
        Work::Binary(Op::sub) => binary!(_mm256_sub_ps),
        Work::Binary(Op::mul) => binary!(_mm256_mul_ps),
        Work::Binary(Op::div) => binary!(_mm256_div_ps),
        Work::Binary(_) => return None,
    })
}
