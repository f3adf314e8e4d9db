//! The graph behind an expression, without its element type.

use super::term::Draft;
pub(crate) use super::term::Term;
use crate::device::{Buffer, Device};
use crate::element::word_of;
use crate::shape::View;
use crate::{Element, Error, Result, Shape, Site};
use evenkeel_kernels::{DType, Op};
use smallvec::SmallVec;
use std::mem::{ManuallyDrop, forget, replace};

pub(crate) type Inputs = SmallVec<[Term; 3]>;

/// The inputs of a new node. An array of them needs no loops.
pub(crate) trait Terms: AsRef<[Term]> {
    /// Moves them to a list that is new, and so owns nothing.
    fn move_to(self, list: &mut Inputs);
}

impl Terms for Inputs {
    #[inline(always)]
    fn move_to(self, list: &mut Inputs) {
        forget(replace(list, self));
    }
}

impl<const N: usize> Terms for [Term; N] {
    #[inline(always)]
    fn move_to(self, list: &mut Inputs) {
        forget(std::mem::take(list));
        if N > list.inline_size() {
            return list.extend(self);
        }
        let (terms, places) = (ManuallyDrop::new(self), list.as_mut_ptr());
        // SAFETY: the list is empty and has room, and each term is read once and never dropped here.
        unsafe {
            for (at, term) in terms.iter().enumerate() {
                places.add(at).write(term.moved());
            }
            list.set_len(N);
        }
    }
}

pub(crate) struct Node {
    pub kind: Kind,
    pub inputs: Inputs,
    pub shape: Shape,
    pub dtype: DType,
    pub site: Site,
    /// Whether evaluating it can find a bad index.
    pub checked: bool,
    /// The [`Device::id`] of the data below it, or 0.
    pub home: usize,
    /// The address of its first element, if it is data or a view of data.
    pub address: Option<usize>,
    /// Its [`Kind::code`], type, rank and number of inputs, from the lowest bits up.
    pub code: u64,
    /// A hash of the codes and the packed shapes of it and all below it. Its highest bits are its best.
    pub hash: u64,
}

/// An operation, as the user named it. Element-wise kinds broadcast their inputs.
#[repr(u32)]
pub(crate) enum Kind {
    Data(Buffer),
    Placeholder,
    /// Only in a term that is a mistake.
    Failed(Box<Error>),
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
    /// Its first input, with the third added at the checked indices of the second, which has one axis.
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

impl Node {
    /// The bits of a `code` below its number of inputs.
    pub const CODE_WITHOUT_INPUTS: u64 = (1 << 29) - 1;

    /// A placeholder.
    #[inline(always)]
    pub(super) fn new(site: Site, dtype: DType) -> Self {
        Self {
            kind: Kind::Placeholder,
            inputs: Inputs::new(),
            shape: Shape::scalar(),
            dtype,
            site,
            checked: false,
            home: 0,
            address: None,
            code: 0,
            hash: 0,
        }
    }

    /// Gives a placeholder its kind and its inputs, once it has its shape.
    #[inline(always)]
    fn complete(&mut self, kind: Kind, inputs: impl Terms) {
        // Being ready to drop it would keep it out of registers.
        let (kind, below) = (ManuallyDrop::new(kind), inputs.as_ref());
        let (rank, count) = (self.shape.rank() as u64, below.len());
        self.code =
            u64::from(kind.code()) | (self.dtype as u64) << 21 | rank << 25 | (count as u64) << 29;
        self.hash = (self.hash ^ self.code ^ self.shape.packed().rotate_left(31))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let data = || below.first()?.buffer().map(Buffer::address);
        match &*kind {
            Kind::Data(buffer) => {
                (self.home, self.address) = (buffer.device().id(), Some(buffer.address()))
            }
            Kind::Reshape => self.address = data(),
            Kind::View(view) => {
                let offset = (view.offset as usize).wrapping_mul(self.dtype.size());
                self.address = data().map(|address| address.wrapping_add(offset));
            }
            Kind::Source(_, device) => self.home = device.id(),
            kind => self.checked |= kind.checks_indices(count),
        }
        // A placeholder owns nothing.
        forget(replace(&mut self.kind, ManuallyDrop::into_inner(kind)));
        inputs.move_to(&mut self.inputs);
    }

    /// Whether its code and its inputs decide its shape and its values.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.code & Kind::PLAIN != 0
    }
}

impl Term {
    #[inline]
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::from_bits(T::DTYPE, word_of(value))
    }

    /// The node that `describe` makes of `inputs`, or the first mistake in or about them.
    #[inline(always)]
    pub fn build(
        site: Site,
        dtype: DType,
        inputs: impl Terms,
        describe: impl FnOnce(&[Term]) -> Result<(Kind, Shape)>,
    ) -> Self {
        Self::build_in_place(
            site,
            dtype,
            inputs,
            #[inline(always)]
            |inputs, shape, _| {
                let kind;
                (kind, *shape) = describe(inputs)?;
                Ok(kind)
            },
        )
    }

    /// [`build`](Self::build), where `describe` sets a shape that starts with rank 0. Moving a shape
    /// that was just made would cost more than making it. So would moving the site, so `describe` gets
    /// the node's own, for its errors.
    #[inline(always)]
    pub fn build_in_place(
        site: Site,
        dtype: DType,
        inputs: impl Terms,
        describe: impl FnOnce(&[Term], &mut Shape, &Site) -> Result<Kind, Box<Error>>,
    ) -> Self {
        let (mut home, mut hash, mut checked, mut mixed) = (0, 0u64, false, false);
        for input in inputs.as_ref() {
            if let Some(below) = input.node() {
                if below.home != home {
                    mixed |= home != 0 && below.home != 0;
                    home = home.max(below.home);
                }
                checked |= below.checked;
                hash = hash.rotate_left(23) ^ below.hash;
            } else if input.is_failed() {
                return input.clone();
            }
        }
        let mut node = Draft::new(site, dtype);
        (node.home, node.hash, node.checked) = (home, hash, checked);
        let Node { shape, site, .. } = &mut *node;
        match describe(inputs.as_ref(), shape, site) {
            Err(error) => error.into(),
            Ok(kind) if mixed => {
                drop(kind);
                mismatch(*site, inputs.as_ref()).into()
            }
            Ok(kind) => {
                node.complete(kind, inputs);
                node.finish()
            }
        }
    }

    /// A term of values that are yet to be written, to the address that comes with it.
    #[inline(always)]
    pub fn allocated(
        site: Site,
        device: &Device,
        bytes: u128,
        like: &Self,
    ) -> Result<(Self, usize), Box<Error>> {
        let mut node = Draft::new(site, like.dtype());
        node.shape = *like.shape();
        node.complete(Kind::Data(device.allocate(bytes)?), []);
        let address = node.address.unwrap_or_default();
        Ok((node.finish(), address))
    }

    /// The term that `make` derives from this one's shape, or the mistake in either.
    #[inline]
    pub fn derive(&self, make: impl FnOnce(&Shape) -> Result<Self>) -> Self {
        if self.is_failed() {
            return self.clone();
        }
        make(self.shape()).unwrap_or_else(Self::from)
    }

    /// Fails with the mistake that this carries, if any.
    #[inline(always)]
    pub fn check(&self) -> Result<&Self> {
        match self.is_failed() {
            true => Err(self.mistake()),
            false => Ok(self),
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
        let scalar = || self.bits().map_or(DType::Bool, |scalar| scalar.0);
        self.node().map_or_else(scalar, |node| node.dtype)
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
        let below = self.node().and_then(|node| node.inputs.first());
        self.node().is_some() && !self.is_shared() && !below.is_some_and(Self::is_shared)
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
    /// The bits of a [`code`](Self::code) that only the plain kinds set.
    const PLAIN: u64 = 0b11000 << 16;

    /// A number of 21 bits for the kind, and for all that it holds if it is plain.
    #[inline(always)]
    fn code(&self) -> u32 {
        let (tag, detail) = match *self {
            Self::Placeholder | Self::Failed(_) => (0, 0),
            Self::Data(_) | Self::Reshape => (1, 0),
            Self::View(_) => (2, 0),
            Self::Source(source, _) => (3, source as u32),
            Self::Map(op) => (8, op as u32),
            Self::Select => (9, 0),
            Self::Cast => (10, 0),
            Self::Reduce(reduction, axes) => (11, reduction as u32 | u32::from(axes) << 8),
            Self::Softmax { axis, log } => (12, u32::from(log) | u32::from(axis) << 8),
            Self::Concat(axis) => (13, axis.into()),
            Self::Gather(axis) => (14, axis.into()),
            Self::Claim(axis) => (15, axis.into()),
            Self::Scatter(axis) => (16, axis.into()),
            Self::Put(axis) => (17, axis.into()),
            Self::Write => (18, 0),
        };
        tag << 16 | detail
    }

    /// Whether dropping it does anything.
    #[inline(always)]
    pub(super) fn owns_anything(&self) -> bool {
        matches!(
            self,
            Self::Data(_) | Self::Failed(_) | Self::Source(..) | Self::View(_)
        )
    }

    /// Whether a node of this kind, with so many inputs, reports a bad index in its second.
    #[inline(always)]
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
