//! What can go wrong, and where.

use std::fmt;
use std::panic::Location;

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An operation, and the line of the caller that asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// The operation's name.
    pub op: &'static str,
    /// The caller's file, line and column.
    pub location: &'static Location<'static>,
}

impl Site {
    #[track_caller]
    #[inline]
    pub(crate) fn new(op: &'static str) -> Self {
        Self {
            op,
            location: Location::caller(),
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.op, self.location)
    }
}

/// An error in an expression, or a failure of a device.
#[allow(
    missing_docs,
    reason = "each variant's message says what its fields are"
)]
#[derive(Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Two operands' shapes do not broadcast together.
    #[error("{site}: cannot broadcast {left:?} with {right:?}")]
    Broadcast {
        site: Site,
        left: Vec<usize>,
        right: Vec<usize>,
    },
    /// A value does not broadcast to the shape it must fill.
    #[error("{site}: cannot broadcast {from:?} to {to:?}")]
    BroadcastTo {
        site: Site,
        from: Vec<usize>,
        to: Vec<usize>,
    },
    /// The sizes asked for do not hold the same number of elements.
    #[error("{site}: cannot reshape {from:?} to {to:?}")]
    Reshape {
        site: Site,
        from: Vec<usize>,
        to: Vec<i128>,
    },
    /// Parts differ in rank, or along an axis other than the one joined.
    #[error("{site}: cannot join {left:?} and {right:?} along axis {axis}")]
    Concat {
        site: Site,
        left: Vec<usize>,
        right: Vec<usize>,
        axis: usize,
    },
    /// There are no parts to join.
    #[error("{site}: there is nothing to join")]
    NoParts { site: Site },
    /// The shape has no such axis.
    #[error("{site}: axis {axis} is out of range for shape {shape:?}")]
    Axis {
        site: Site,
        axis: i128,
        shape: Vec<usize>,
    },
    /// An axis is named twice.
    #[error("{site}: axis {axis} of shape {shape:?} is named twice")]
    RepeatedAxis {
        site: Site,
        axis: usize,
        shape: Vec<usize>,
    },
    /// The axes, slices or indices given are for another rank.
    #[error("{site}: {given} axes were given where {expected} are expected, with shape {shape:?}")]
    Rank {
        site: Site,
        given: usize,
        expected: usize,
        shape: Vec<usize>,
    },
    /// The shape has more than [`MAX_RANK`](crate::MAX_RANK) axes.
    #[error("{site}: shape {shape:?} has rank {}, above the limit of 8", shape.len())]
    RankTooHigh { site: Site, shape: Vec<usize> },
    /// The shape's number of elements overflows.
    #[error("{site}: the size of shape {shape:?} overflows")]
    SizeOverflow { site: Site, shape: Vec<usize> },
    /// A slice, or a single item, is not as long as the shape needs.
    #[error("{site}: shape {shape:?} has {} elements, not {len}", shape.iter().product::<usize>())]
    Length {
        site: Site,
        shape: Vec<usize>,
        len: usize,
    },
    /// An index is negative or too large.
    #[error("{site}: index {index} is out of range for axis {axis} of size {size}")]
    Index {
        site: Site,
        index: i128,
        axis: usize,
        size: usize,
    },
    /// A slice has a step of 0.
    #[error("{site}: the step for axis {axis} is 0")]
    ZeroStep { site: Site, axis: usize },
    /// A reduction that has no value for no elements was given none.
    #[error("{site}: the axes reduced in shape {shape:?} are empty")]
    EmptyReduction { site: Site, shape: Vec<usize> },
    /// The operands are on two devices.
    #[error("{site}: the operands are on different devices, {left} and {right}")]
    DeviceMismatch {
        site: Site,
        left: String,
        right: String,
    },
    /// An expression over a placeholder was evaluated.
    #[error("{site}: a placeholder has a shape but no data, so it cannot be evaluated")]
    Placeholder { site: Site },
    /// A compiled function was given something other than what it was compiled for.
    #[error("{site}: {role} {position} is {given}, where {expected} is expected")]
    Signature {
        site: Site,
        role: &'static str,
        position: usize,
        given: String,
        expected: String,
    },
    /// Memory could not be had, even after emptying the pool.
    #[error("out of memory on {device}: cannot allocate {bytes} bytes")]
    OutOfMemory { device: String, bytes: u128 },
    /// The crate was built without CUDA.
    #[error("evenkeel was built without CUDA: turn on its `cuda` feature")]
    CudaDisabled,
    /// The NVIDIA driver's library could not be loaded, or is only the toolkit's stub.
    #[error("there is no NVIDIA driver ({detail}): install one, or use `Device::cpu()`")]
    NoDriver { detail: String },
    /// There is no GPU of that ordinal.
    #[error(
        "there is no CUDA GPU {ordinal}: the driver finds {count}. \
         Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use `Device::cpu()`"
    )]
    NoGpu { ordinal: usize, count: usize },
    /// The driver is older than the kernels need. Versions are `1000 * major + 10 * minor`.
    #[error(
        "the NVIDIA driver is too old: it supports CUDA {}.{} and evenkeel needs {}.{}. \
         Update the driver",
        found / 1000, found % 1000 / 10, needed / 1000, needed % 1000 / 10
    )]
    OldDriver { found: i32, needed: i32 },
    /// The GPU is older than the kernels need.
    #[error(
        "{name} has compute capability {major}.{minor}, and evenkeel needs 7.5 (Turing) or later. \
         Use a newer GPU, or `Device::cpu()`"
    )]
    OldGpu {
        name: String,
        major: i32,
        minor: i32,
    },
    /// A call to the CUDA driver failed. `detail` is its description, and any compiler log.
    #[error("{call} failed with {name} ({code}): {detail}")]
    Driver {
        call: &'static str,
        code: u32,
        name: String,
        detail: String,
    },
    /// A step has more elements than one launch can cover.
    #[error("a step over {elements} elements is too large for one launch")]
    TooLarge { elements: usize },
    /// `EVENKEEL_TUNING` has a setting that is not one of those allowed.
    #[error("EVENKEEL_TUNING has `{setting}`, but takes name=value with{allowed}")]
    Tuning {
        setting: String,
        allowed: &'static str,
    },
    /// An environment variable has a value that is not one of those allowed.
    #[error("{name} is `{value}`, but must be {allowed}")]
    Setting {
        name: &'static str,
        value: String,
        allowed: &'static str,
    },
    /// The device's stream is being captured into a CUDA graph, and this call could not be replayed.
    #[error(
        "the device's stream is being captured into a CUDA graph, where only `Compiled::call_into` \
         of a function that checks no index can be replayed safely"
    )]
    Capturing,
    /// GPU memory or a stream cannot be shared as asked.
    #[error("{site}: {problem}")]
    Sharing { site: Site, problem: &'static str },
}

/// The same sentence as `Display`, because that is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Hot paths box their errors, so that what they return fits in registers.
#[doc(hidden)]
impl From<Box<Error>> for Error {
    fn from(error: Box<Error>) -> Self {
        *error
    }
}
