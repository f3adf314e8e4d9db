//! The layout of a kernel's parameter block: the skeleton's words, and then the step's.

use super::layout::{KernelKey, Mapper, Mapping};
use crate::plan::Param;
use evenkeel_kernels::mapping;
use smallvec::SmallVec;

/// The word at which each part starts.
#[derive(Clone, Copy)]
pub(super) struct ParameterLayout {
    /// The number of points, of results, and of elements in each result.
    pub sizes: usize,
    dims: usize,
    accesses: usize,
    rank: usize,
    pub params: usize,
    pub len: usize,
}

impl ParameterLayout {
    pub fn of(key: &KernelKey) -> Self {
        let sizes = match key.mapping {
            Mapping::Flat { .. } => size_of::<mapping::Flat>(),
            Mapping::Bins { .. } => size_of::<mapping::Bins>(),
            Mapping::Transpose { .. } => size_of::<mapping::Transpose>(),
            Mapping::Rows { .. } => size_of::<mapping::Rows>(),
            Mapping::Columns { .. } => size_of::<mapping::Columns>(),
        } / 8;
        let (dims, rank) = (sizes + 3, key.rank);
        let accesses = dims + 3 * rank;
        let params = accesses + (2 + rank) * key.accesses.len();
        Self {
            sizes,
            dims,
            accesses,
            rank,
            params,
            len: params + key.params,
        }
    }

    /// A dimension's size, as a `Divisor`.
    pub fn dim(self, dim: usize) -> usize {
        self.dims + 3 * dim
    }

    /// An access's address, then its gather stride in bytes, then its strides in elements.
    pub fn access(self, access: usize) -> usize {
        self.accesses + (2 + self.rank) * access
    }
}

/// A parameter block, less the addresses and scalars of a launch.
pub(super) struct Parameters {
    words: Vec<u64>,
    /// Words that a slot's address is added to, and those that are a scalar.
    slots: Vec<(usize, usize)>,
    scalars: Vec<(usize, usize)>,
}

impl Parameters {
    /// Appends the step's words to the skeleton's, in the order of [`ParameterLayout`].
    pub fn new(mapper: &Mapper, mut words: Vec<u64>) -> Self {
        let (step, mut slots, mut scalars) = (mapper.step, Vec::new(), Vec::new());
        words.extend([step.all(), step.kept(), step.reduced].map(|dims| step.size(dims) as u64));
        for &size in &step.dims {
            words.extend(bytemuck::cast::<_, [u64; 3]>(mapper.divisor(size)));
        }
        for access in &step.accesses {
            slots.extend(access.slot.map(|slot| (words.len(), slot)));
            let unit = access.slot.map_or(1, |_| access.dtype.size() as isize);
            let signed = [access.offset, access.gather_stride]
                .map(|elements| elements.wrapping_mul(unit))
                .into_iter()
                .chain(access.strides.iter().copied());
            words.extend(signed.map(|word| word as u64));
        }
        for &param in &step.params {
            match param {
                Param::Constant(bits) | Param::Size(bits) => words.push(bits),
                Param::Scalar(scalar) => {
                    scalars.push((words.len(), scalar));
                    words.push(0);
                }
            }
        }
        Self {
            words,
            slots,
            scalars,
        }
    }

    #[inline]
    pub fn filled(&self, slots: &[usize], scalars: &[u64]) -> SmallVec<u64, 64> {
        let mut words = SmallVec::<u64, 64>::from(&self.words[..]);
        self.slots
            .iter()
            .for_each(|&(word, slot)| words[word] = words[word].wrapping_add(slots[slot] as u64));
        self.scalars
            .iter()
            .for_each(|&(word, scalar)| words[word] = scalars[scalar]);
        words
    }
}
