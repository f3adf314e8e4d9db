//! The loop forms that apply a scalar function to rows, written so that the compiler vectorises them.
//!
//! These are most of this crate's build time, so each function gets only the [`Form`] that it needs.

use crate::Bases;
use crate::map::Operands;
use core::mem::MaybeUninit;
use core::slice;
use fearless_simd::Simd;

/// The most inputs of a scalar function.
const ARITY: usize = 4;

/// The start of a row of each input. Those past the function's arity are ignored.
type Rows = [*const u8; ARITY];

/// How a function's loops are compiled.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    /// Whether rows are cut into unrolled blocks of a fixed size, so that short rows are fast too.
    /// Otherwise a row is one plain loop, so that a long body is compiled only once for a level.
    pub is_unrolled: bool,
    /// Whether generated code normally runs instead. Then AVX-512 makes do with AVX2's loop.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub is_fallback: bool,
}

/// A scalar function at particular types.
pub(crate) trait ScalarFunction {
    type Inputs: Inputs;
    type Output: 'static;
    const FORM: Form;

    fn apply(inputs: Self::Inputs) -> Self::Output;
}

/// A tuple of one element from each input.
pub(crate) trait Inputs: Copy {
    /// The bytes of the widest element.
    const WIDEST: usize;

    /// Reads element `at` of each row, but takes the inputs in the bit set `SPLATS` from `first`.
    ///
    /// # Safety
    /// Each row that is read is aligned, and initialised at `at`.
    unsafe fn read<const SPLATS: u8>(rows: &Rows, at: usize, first: Self) -> Self;

    /// Reads the first element of each row.
    ///
    /// # Safety
    /// Each row is aligned, and its first element is initialised.
    unsafe fn first(rows: &Rows) -> Self;
}

macro_rules! impl_inputs {
    ($(($($type:ident $index:tt),*))*) => {$(
        impl<$($type: Copy),*> Inputs for ($($type,)*) {
            const WIDEST: usize = greatest(&[$(size_of::<$type>()),*]);

            #[cfg_attr(optimized, inline(always))]
            unsafe fn read<const SPLATS: u8>(rows: &Rows, at: usize, first: Self) -> Self {
                ($(match const { SPLATS >> $index & 1 == 1 } {
                    true => first.$index,
                    // SAFETY: the caller guarantees that this row has an element at `at`.
                    false => unsafe { *(rows[$index] as *const $type).add(at) },
                },)*)
            }

            #[cfg_attr(optimized, inline(always))]
            unsafe fn first(rows: &Rows) -> Self {
                // SAFETY: the caller guarantees that no row is empty.
                unsafe { ($(*(rows[$index] as *const $type),)*) }
            }
        }
    )*};
}
impl_inputs!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

const fn greatest(numbers: &[usize]) -> usize {
    match numbers {
        [] => 0,
        [first, rest @ ..] if *first > greatest(rest) => *first,
        [_, rest @ ..] => greatest(rest),
    }
}

/// The elements in the wide and the narrow blocks of an unrolled loop.
pub(crate) const fn block_sizes<F: ScalarFunction>() -> (usize, usize) {
    let widest = greatest(&[F::Inputs::WIDEST, size_of::<F::Output>()]);
    let wide = if widest < 4 { 128 / widest } else { 32 };
    // The compiler would assemble a block of under 16 bytes in an integer register.
    (wide, greatest(&[wide / 4, 16 / size_of::<F::Output>()]))
}

/// The [`Loop`](crate::map::Loop) of a function, given its [`block_sizes`].
///
/// # Safety
/// The operands meet the contract of `Loop`, with splats in the bit set `SPLATS`.
pub(crate) unsafe fn run<F, const SPLATS: u8, const WIDE: usize, const NARROW: usize>(
    operands: &Operands,
    bases: Bases,
) where
    F: ScalarFunction,
{
    // SAFETY: the caller guarantees that the rows are valid. `unrolled` gets only rows that fill a
    // narrow block, and a loop for a SIMD level runs only where that level was detected.
    unsafe {
        let by_rows = |row: PlainLoop| each_row(operands, bases, size_of::<F::Output>(), row);
        #[cfg(target_arch = "x86_64")]
        if const { F::FORM.is_unrolled && F::FORM.is_fallback } {
            return match crate::level::current().as_avx2() {
                Some(simd) if operands.width >= NARROW => {
                    vectorized!(@at simd, unrolled::<F, SPLATS, WIDE, NARROW>(simd, operands, bases))
                }
                _ => by_rows(scalar::<F, SPLATS>),
            };
        }
        if const { F::FORM.is_unrolled } {
            if operands.width < NARROW {
                return short_rows::<F, SPLATS, NARROW>(operands, bases);
            }
            return vectorized!(
                simd => unrolled::<F, SPLATS, WIDE, NARROW>(simd, operands, bases),
                else by_rows(scalar::<F, SPLATS>)
            );
        }
        by_rows(cfg_select! {
            target_arch = "x86_64" => match crate::x86_vector_bytes() {
                Some(64) if const { !F::FORM.is_fallback } => plain_avx512::<F, SPLATS>,
                Some(_) => plain_avx2::<F, SPLATS>,
                None => scalar::<F, SPLATS>,
            },
            _ => plain::<F, SPLATS>,
        })
    }
}

/// Where the results and the inputs of a loop's current row start.
struct Cursor {
    results: *mut u8,
    inputs: Rows,
}

impl Cursor {
    /// # Safety
    /// `bases` has the base of each of the operands' places, used or not.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn new(operands: &Operands, bases: Bases) -> Self {
        // SAFETY: the caller guarantees that these bases exist.
        let start = |place: usize| unsafe { operands.places[place].address(bases) };
        Self {
            results: start(0),
            inputs: [start(1), start(2), start(3), start(4)],
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn advance(&mut self, pitches: &[isize]) {
        let next = |input: usize| self.inputs[input].wrapping_offset(pitches[input + 1]);
        self.inputs = [next(0), next(1), next(2), next(3)];
        self.results = self.results.wrapping_offset(pitches[0]);
    }
}

/// Fills the bytes of some results from the inputs' elements at an index and after it.
///
/// The results are a parameter of their own so that the compiler knows that they alias no input.
///
/// # Safety
/// The results are aligned, and each input is a splat or has an element for each result.
type PlainLoop = unsafe fn(&mut [MaybeUninit<u8>], &Rows, usize);

macro_rules! plain_loops {
    ($($(#[$attribute:meta])* $name:ident)*) => {$(
        $(#[$attribute])*
        unsafe fn $name<F: ScalarFunction, const SPLATS: u8>(results: &mut [MaybeUninit<u8>], rows: &Rows, start: usize) {
            let len = results.len() / size_of::<F::Output>();
            // SAFETY: by the contract of `PlainLoop`, each index below `len` is valid in every row.
            unsafe { compute::<F, SPLATS>(results as *mut _ as *mut _, len, rows, start, Inputs::first(rows)) }
        }
    )*};
}
plain_loops! {
    #[cfg(not(target_arch = "x86_64"))]
    plain
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,bmi2,fma")]
    plain_avx2
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512bw,avx512dq,avx512vbmi,avx512vbmi2,avx512vl,bmi1,bmi2,gfni")]
    plain_avx512
}

/// The [`PlainLoop`] of x86-64's baseline level, where vectors would not repay their build time.
#[cfg(target_arch = "x86_64")]
unsafe fn scalar<F: ScalarFunction, const SPLATS: u8>(
    results: &mut [MaybeUninit<u8>],
    rows: &Rows,
    start: usize,
) {
    let mut index = 0;
    while index < results.len() / size_of::<F::Output>() {
        // SAFETY: by the contract of `PlainLoop`, this index is valid in the results and in every row.
        unsafe {
            let result = (results as *mut _ as *mut F::Output).add(index);
            compute::<F, SPLATS>(result, 1, rows, start + index, Inputs::first(rows));
        }
        // This keeps the compiler from vectorising or unrolling the loop.
        core::hint::black_box(());
        index += 1;
    }
}

/// # Safety
/// `results` is valid for `len` elements, and so is each row from `start` on, unless it is a splat.
#[cfg_attr(optimized, inline(always))]
unsafe fn compute<F: ScalarFunction, const SPLATS: u8>(
    results: *mut F::Output,
    len: usize,
    rows: &Rows,
    start: usize,
    first: F::Inputs,
) {
    let mut index = 0;
    while index < len {
        // SAFETY: the caller guarantees that an index below `len` is valid.
        unsafe {
            let inputs = F::Inputs::read::<SPLATS>(rows, start + index, first);
            results.add(index).write(F::apply(inputs));
        }
        index += 1;
    }
}

/// Runs a plain loop, whose results have `size` bytes, over whole vectors of each row. The last
/// vectors overlap earlier ones, rather than leave elements to a scalar loop.
///
/// # Safety
/// The operands meet the contract of `Loop`, and this processor can run `row`.
#[inline(never)]
unsafe fn each_row(operands: &Operands, bases: Bases, size: usize, row: PlainLoop) {
    const GRANULE: usize = 32;
    let width = operands.width;
    let whole = if width < GRANULE {
        width
    } else {
        width / GRANULE * GRANULE
    };
    // SAFETY: both parts are within a row, and the results overlap no input.
    unsafe {
        let mut cursor = Cursor::new(operands, bases);
        for _ in 0..operands.rows {
            let part = |start: usize, len: usize| {
                let results = cursor.results.add(start * size).cast();
                row(
                    slice::from_raw_parts_mut(results, len * size),
                    &cursor.inputs,
                    start,
                );
            };
            part(0, whole);
            if whole < width {
                part(width - GRANULE, GRANULE);
            }
            cursor.advance(&operands.pitches);
        }
    }
}

/// Rows that fill no block. This is out of line so that the others need no stack frame.
///
/// # Safety
/// The operands meet the contract of `Loop`, and their width is below `NARROW`.
#[inline(never)]
unsafe fn short_rows<F: ScalarFunction, const SPLATS: u8, const NARROW: usize>(
    operands: &Operands,
    bases: Bases,
) {
    // The remainder tells the compiler how short the loop is.
    let (width, pitches, mut rows) = (operands.width % NARROW, operands.pitches, operands.rows);
    // SAFETY: the caller guarantees that each row is valid for that width.
    unsafe {
        let mut cursor = Cursor::new(operands, bases);
        while rows > 0 {
            let first = Inputs::first(&cursor.inputs);
            compute::<F, SPLATS>(cursor.results.cast(), width, &cursor.inputs, 0, first);
            cursor.advance(&pitches);
            rows -= 1;
        }
    }
}

/// Cuts each row into wide blocks and then narrow ones, of which the last overlaps earlier ones.
///
/// # Safety
/// The operands meet the contract of `Loop`, and their width is at least `NARROW`.
#[cfg_attr(optimized, inline(always))]
unsafe fn unrolled<F: ScalarFunction, const SPLATS: u8, const WIDE: usize, const NARROW: usize>(
    simd: impl Simd,
    operands: &Operands,
    bases: Bases,
) {
    let (width, pitches, mut rows) = (operands.width, operands.pitches, operands.rows);
    // SAFETY: each block is within its row.
    unsafe {
        let mut cursor = Cursor::new(operands, bases);
        while rows > 0 {
            let (first, mut at) = (Inputs::first(&cursor.inputs), 0);
            while at < width / WIDE * WIDE {
                block::<F, SPLATS, WIDE>(simd, &cursor, at, first);
                at += WIDE;
            }
            while at < width {
                block::<F, SPLATS, NARROW>(simd, &cursor, at.min(width - NARROW), first);
                at += NARROW;
            }
            cursor.advance(&pitches);
            rows -= 1;
        }
    }
}

/// Computes `N` results in a local array, which the compiler knows aliases no input, and stores it.
///
/// # Safety
/// The cursor's rows are valid for `N` elements from `start` on, except the splats.
#[cfg_attr(optimized, inline(always))]
unsafe fn block<F: ScalarFunction, const SPLATS: u8, const N: usize>(
    simd: impl Simd,
    cursor: &Cursor,
    start: usize,
    first: F::Inputs,
) {
    let mut block = MaybeUninit::<[F::Output; N]>::uninit();
    // SAFETY: the caller guarantees those elements, and `compute` initialises the whole block.
    unsafe {
        compute::<F, SPLATS>(&raw mut block as *mut _, N, &cursor.inputs, start, first);
        store::<F, N>(simd, block, (cursor.results as *mut F::Output).add(start));
    }
    // Or the compiler would vectorise the loop over blocks instead, with gathers.
    core::hint::black_box(());
}

/// # Safety
/// The block is initialised, and `to` is aligned and valid for it.
#[cfg_attr(optimized, inline(always))]
unsafe fn store<F: ScalarFunction, const N: usize>(
    simd: impl Simd,
    block: MaybeUninit<[F::Output; N]>,
    to: *mut F::Output,
) {
    // The compiler would cross the vector's halves three times to pack masks, where once will do.
    #[cfg(target_arch = "x86_64")]
    if const { N == 32 && F::Inputs::WIDEST == 4 && size_of::<F::Output>() == 1 }
        && core::any::TypeId::of::<F::Output>() == core::any::TypeId::of::<bool>()
        && let fearless_simd::Level::Avx2(_) = simd.level()
    {
        use core::arch::x86_64::*;
        // SAFETY: the block is 32 initialised `bool`s, `to` has room for them, and the level has AVX2.
        return unsafe {
            let mut masks = [0; 32];
            for (mask, &set) in masks.iter_mut().zip(&*block.as_ptr().cast::<[bool; 32]>()) {
                *mask = -i32::from(set);
            }
            let [a, b, c, d] = core::mem::transmute::<[i32; 32], [__m256i; 4]>(masks);
            let bytes = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
            let bytes =
                _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
            _mm256_storeu_si256(to.cast(), _mm256_and_si256(bytes, _mm256_set1_epi8(1)));
        };
    }
    let _ = simd;
    // SAFETY: the caller guarantees that `to` is aligned and valid for the block.
    unsafe { *to.cast() = block }
}
