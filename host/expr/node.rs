//! The graph behind an expression, without its element type.

use crate::device::{Buffer, Device};
use crate::element::word_of;
use crate::shape::View;
use crate::{Element, Error, Result, Shape, Site};
use evenkeel_kernels::{DType, Op};
use smallvec::SmallVec;
use std::sync::Arc;

/// An expression. The inputs of a node are never `Failed`.
#[derive(Clone)]
pub(crate) enum Term {
    Scalar(DType, u64),
    Node(Arc<Node>),
    Failed(Arc<Error>),
}

pub(crate) type Inputs = SmallVec<[Term; 3]>;

pub(crate) struct Node {
    pub kind: Kind,
    pub inputs: Inputs,
    pub shape: Shape,
    pub dtype: DType,
    pub site: Site,
    /// Whether evaluating it can find a bad index.
    pub checked: bool,
    /// The longest chain of nodes below it, saturating.
    depth: u8,
    /// The [`Device::id`] of the data below it, or 0.
    pub home: usize,
}

/// An operation, as the user named it. Element-wise kinds broadcast their inputs.
pub(crate) enum Kind {
    Data(Buffer),
    Placeholder,
    /// Values made on a device, from at most one scalar input.
    Source(Source, Device),
    Map(Op),
    Select,
    Cast,
    /// Over a bit set of axes. A second input is a variance's `ddof`.
    Reduce(Reduction, u8),
    Softmax {
        axis: u8,
        log: bool,
    },
    /// Never directly over another.
    Reshape,
    View(Box<View>),
    Concat(u8),
    /// `take_along_axis` of a source, indices and, unless they are checked, a fill.
    Gather(u8),
    /// The slot, in the table that is its first input, of each index; see `kernels::claim`.
    /// A third input is the size that the indices are checked against.
    Claim(u8),
    /// Its first input, with the third added at the checked indices of the second.
    Scatter(u8),
    /// Changes its first input: stores the third at the distinct indices of the second, if not -1.
    Put(u8),
    /// Changes its first input, a view of data: stores the second there.
    Write,
}

#[derive(Clone, Copy)]
pub(crate) enum Source {
    Fill,
    Arange,
    Uniform,
    Normal,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reduction {
    Sum,
    Mean,
    Min,
    Max,
    ArgMin,
    ArgMax,
    LogSumExp,
    Var,
    Std,
    NanSum,
    NanMean,
    NanMin,
    NanMax,
    NanVar,
    NanStd,
}

impl Term {
    #[inline]
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::Scalar(T::DTYPE, word_of(value))
    }

    /// The node that `describe` makes of `inputs`, or the first mistake in or about them.
    #[inline(always)]
    pub fn build(
        site: Site,
        dtype: DType,
        inputs: impl IntoIterator<Item = Self>,
        describe: impl FnOnce(&[Term]) -> Result<(Kind, Shape)>,
    ) -> Self {
        Self::build_in_place(site, dtype, inputs, |node| {
            (node.kind, node.shape) = describe(&node.inputs)?;
            Ok(())
        })
    }

    /// [`build`](Self::build), where `describe` sets the kind and shape of a rank-0 placeholder.
    /// Moving a finished node to the heap would cost as much as making it.
    #[inline(always)]
    pub fn build_in_place(
        site: Site,
        dtype: DType,
        inputs: impl IntoIterator<Item = Self>,
        describe: impl FnOnce(&mut Node) -> Result<()>,
    ) -> Self {
        let memory = Arc::<Node>::new_uninit();
        let place = Arc::as_ptr(&memory).cast::<Node>().cast_mut();
        let (kind, shape) = (Kind::Placeholder, Shape::SCALAR);
        // SAFETY: the allocation is new, so nothing else refers to it until it is returned.
        let (shared, node) = unsafe {
            place.write(Node {
                kind,
                inputs: Inputs::new(),
                shape,
                dtype,
                site,
                checked: false,
                depth: 0,
                home: 0,
            });
            (memory.assume_init(), &mut *place)
        };
        let mut mixed = false;
        for input in inputs {
            // Moving the fields, rather than the whole term, does not wait on the caller's stores.
            match input {
                Self::Failed(error) => return Self::Failed(error),
                Self::Node(below) => {
                    mixed |= node.home != 0 && below.home != 0 && below.home != node.home;
                    node.home = node.home.max(below.home);
                    node.depth = node.depth.max(below.depth.saturating_add(1));
                    node.checked |= below.checked;
                    node.inputs.push(Self::Node(below));
                }
                Self::Scalar(dtype, bits) => node.inputs.push(Self::Scalar(dtype, bits)),
            }
        }
        if let Err(error) = describe(node) {
            return error.into();
        }
        match &node.kind {
            _ if mixed => return mismatch(site, &node.inputs).into(),
            Kind::Data(buffer) => node.home = buffer.device().id(),
            Kind::Source(_, device) => node.home = device.id(),
            kind => node.checked |= kind.checks_indices(node.inputs.len()),
        }
        Self::Node(shared)
    }

    /// The term that `make` derives from this one's shape, or the mistake in either.
    #[inline]
    pub fn derive(&self, make: impl FnOnce(&Shape) -> Result<Self>) -> Self {
        match self {
            Self::Failed(_) => self.clone(),
            _ => make(self.shape()).unwrap_or_else(Self::from),
        }
    }

    /// Fails with the mistake that this carries, if any.
    #[inline]
    pub fn check(&self) -> Result<&Self> {
        match self {
            Self::Failed(error) => Err(Error::clone(error)),
            _ => Ok(self),
        }
    }

    #[inline]
    pub fn node(&self) -> Option<&Node> {
        match self {
            Self::Node(node) => Some(node),
            _ => None,
        }
    }

    /// The shape. That of a mistake means nothing.
    #[inline]
    pub fn shape(&self) -> &Shape {
        self.node().map_or(&Shape::SCALAR, |node| &node.shape)
    }

    /// The element type. That of a mistake means nothing.
    #[inline]
    pub fn dtype(&self) -> DType {
        match self {
            Self::Scalar(dtype, _) => *dtype,
            Self::Node(node) => node.dtype,
            Self::Failed(_) => DType::Bool,
        }
    }

    /// The buffer that holds exactly these values, if there is one.
    #[inline]
    pub fn buffer(&self) -> Option<&Buffer> {
        let mut node = self.node()?;
        if let Kind::Reshape = node.kind {
            node = node.inputs[0].node()?;
        }
        if let Kind::Data(buffer) = &node.kind {
            Some(buffer)
        } else {
            None
        }
    }

    /// Whether this holds the only reference to its [`buffer`](Self::buffer).
    pub fn is_unique(&mut self) -> bool {
        let Self::Node(node) = self else { return false };
        Arc::get_mut(node).is_some_and(|node| node.inputs.iter_mut().all(Self::is_unique))
    }

    /// The device of the data below it.
    pub fn device(&self) -> Option<&Device> {
        let mut node = self.node()?;
        loop {
            match &node.kind {
                Kind::Data(buffer) => return Some(buffer.device()),
                Kind::Source(_, device) => return Some(device),
                _ => {
                    node = node
                        .inputs
                        .iter()
                        .filter_map(Self::node)
                        .find(|input| input.home != 0)?
                }
            }
        }
    }
}

impl Kind {
    /// Whether a node of this kind, with so many inputs, reports a bad index in its second.
    pub fn checks_indices(&self, inputs: usize) -> bool {
        matches!(
            (self, inputs),
            (Self::Gather(_), 2) | (Self::Claim(_) | Self::Scatter(_), _)
        )
    }
}

/// The error for terms that are not all on one device.
#[cold]
pub(crate) fn mismatch<'a>(site: Site, terms: impl IntoIterator<Item = &'a Term>) -> Error {
    let mut devices: Vec<_> = terms.into_iter().filter_map(Term::device).collect();
    devices.dedup();
    Error::DeviceMismatch {
        site,
        left: devices[0].to_string(),
        right: devices[1].to_string(),
    }
}

impl From<Error> for Term {
    #[cold]
    fn from(error: Error) -> Self {
        Self::Failed(Arc::new(error))
    }
}

/// Deep graphs are taken apart in a loop, where recursion would overflow the stack.
impl Drop for Node {
    #[inline]
    fn drop(&mut self) {
        const SHALLOW: u8 = 64;
        if self.depth > SHALLOW {
            let mut terms = std::mem::take(&mut self.inputs);
            while let Some(term) = terms.pop() {
                if let Term::Node(node) = term
                    && let Some(mut node) = Arc::into_inner(node)
                {
                    terms.append(&mut node.inputs);
                }
            }
        }
    }
}
