//! Makes the loops of a scalar function, in a form that the compiler vectorises.

/// The greatest of some numbers.
pub(crate) const fn greatest(numbers: &[usize]) -> usize {
    match numbers {
        [] => 0,
        [first, rest @ ..] if *first > greatest(rest) => *first,
        [_, rest @ ..] => greatest(rest),
    }
}

/// The `Loops` of `$body` for some sets of splats, with a name and a type for each input.
///
/// A row is cut into whole vectors: the last part goes back over some elements, rather than leave
/// them to a scalar loop. A short body's parts have fixed sizes, so that the compiler unrolls them
/// with no checks, and short rows are quick. A `long` one is in a loop of any length.
macro_rules! tile_loops {
    ([$($splats:literal)*] $(long: $long:expr,)? |$($input:ident: $type:ty),*| -> $output:ty { $body:expr }) => {{
        use core::{mem::MaybeUninit, slice};
        use fearless_simd::Simd;
        use $crate::blocks::greatest;
        use $crate::memory::store;

        const WIDEST: usize = greatest(&[size_of::<$output>(), $(size_of::<$type>()),*]);
        const WIDE: usize = if WIDEST < 4 { 128 / WIDEST } else { 32 };
        const LONG: bool = false $(|| $long)?;
        // The compiler would put a block of fewer bytes together in an integer register.
        const NARROW: usize = greatest(&[WIDE / 4, 16 / size_of::<$output>()]);

        /// Each input is a row, or else its one value.
        ///
        /// # Safety
        /// The rows have an element for each result, from `at` on.
        #[inline(always)]
        unsafe fn compute(results: &mut [MaybeUninit<$output>], at: usize, $($input: Result<*const $type, $type>),*) {
            for index in 0..results.len() {
                // SAFETY: the caller's promise.
                $(let $input = $input.map_or_else(|one| one, |row| unsafe { *row.add(at + index) });)*
                results[index].write($body);
            }
        }

        /// # Safety
        /// The rows have that many elements, which fill a narrow block unless the body is long.
        /// The results overlap no input.
        #[inline(always)]
        unsafe fn row(simd: impl Simd, width: usize, output: *mut MaybeUninit<$output>, $($input: Result<*const $type, $type>),*) {
            // SAFETY: each part is within the row.
            unsafe {
                let part = |at: usize, len: usize| slice::from_raw_parts_mut(output.add(at), len);
                if LONG {
                    // One call of `compute` is one copy of the body.
                    let whole = if width < 32 { width } else { width / 32 * 32 };
                    let parts = [(0, whole), (width.wrapping_sub(32), 32)];
                    for &(at, len) in &parts[..1 + usize::from(whole < width)] {
                        compute(part(at, len), at, $($input),*);
                    }
                    return;
                }
                // A block is computed apart, where the compiler can see that it overlaps no input.
                let mut at = 0;
                while at < width / WIDE * WIDE {
                    let mut block = [MaybeUninit::uninit(); WIDE];
                    compute(&mut block, at, $($input),*);
                    store::<$output, WIDE, WIDEST>(simd, block, output.add(at));
                    at += WIDE;
                }
                while at < width {
                    let (mut block, start) = ([MaybeUninit::uninit(); NARROW], at.min(width - NARROW));
                    compute(&mut block, start, $($input),*);
                    store::<$output, NARROW, WIDEST>(simd, block, output.add(start));
                    at += NARROW;
                }
            }
        }

        /// # Safety
        /// The contract of `Loop`.
        #[inline(always)]
        unsafe fn each_row<const SPLATS: u8>(
            operands: &Operands,
            bases: Bases,
            row: impl Fn(usize, *mut MaybeUninit<$output>, $(Result<*const $type, $type>),*),
        ) {
            let width = operands.width;
            // SAFETY: the caller's promise.
            unsafe {
                operands.each_row(bases, #[inline(always)] |[output, $($input),*]| {
                    let mut is_splat = (0..).map(|position: u8| SPLATS >> position & 1 == 1);
                    row(width, output.cast(), $(match is_splat.next() {
                        Some(true) => Err(*$input.cast()),
                        _ => Ok($input.cast_const().cast()),
                    }),*)
                })
            }
        }

        /// For rows that fill no block. It is out of line, so that the others need no stack frame.
        #[inline(never)]
        unsafe fn one_by_one<const SPLATS: u8>(operands: &Operands, bases: Bases) {
            // SAFETY: the contract of `Loop`.
            unsafe {
                each_row::<SPLATS>(operands, bases, #[inline(always)] |width, output, $($input),*| {
                    compute(slice::from_raw_parts_mut(output, width % NARROW), 0, $($input),*)
                })
            }
        }

        unsafe fn run<const SPLATS: u8>(operands: &Operands, bases: Bases) {
            // SAFETY: the contract of `Loop`.
            unsafe {
                if !LONG && operands.width < NARROW {
                    return one_by_one::<SPLATS>(operands, bases);
                }
                vectorized!(simd => {
                    each_row::<SPLATS>(operands, bases, #[inline(always)] |width, output, $($input),*| {
                        row(simd, width, output, $($input),*)
                    })
                })
            }
        }
        const LOOPS: Loops = &[$(($splats, run::<$splats>)),*];
        LOOPS
    }};
}
