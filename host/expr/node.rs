//! The graph behind an expression, without its element type.

use super::term::Draft;
pub(crate) use super::term::Term;
use crate::device::{Buffer, Device};
use crate::element::word_of;
use crate::shape::View;
use crate::{Element, Error, Result, Shape, Site};
use evenkeel_ir::{DType, Op};
use smallvec::SmallVec;
use std::mem::{ManuallyDrop, MaybeUninit};

const INLINE_INPUTS: usize = 3;

pub(crate) type Inputs = SmallVec<Term, INLINE_INPUTS>;

/// The inputs of a new node. An array of them needs no loops.
pub(crate) trait Terms: AsRef<[Term]> {
    /// Whether a list of them is on the heap.
    fn spills(&self) -> bool;

    /// Initialises a list with them.
    fn move_to(self, list: &mut MaybeUninit<Inputs>);
}

impl Terms for Inputs {
    #[inline(always)]
    fn spills(&self) -> bool {
        self.spilled()
    }

    #[inline(always)]
    fn move_to(self, list: &mut MaybeUninit<Inputs>) {
        list.write(self);
    }
}

impl<const N: usize> Terms for [Term; N] {
    #[inline(always)]
    fn spills(&self) -> bool {
        N > INLINE_INPUTS
    }

    #[inline(always)]
    fn move_to(self, list: &mut MaybeUninit<Inputs>) {
        let list = list.write(Inputs::new());
        if self.spills() {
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
    /// Whether dropping it does more than give up its inputs.
    pub owns_memory: bool,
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
    View(View),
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

    /// Whether its code and its inputs decide its shape and its values.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.code & Kind::PLAIN != 0
    }
}

/// What a node takes from its inputs.
#[derive(Clone, Copy, Default)]
pub(super) struct Inherited {
    home: usize,
    hash: u64,
    checked: bool,
}

impl Draft {
    /// Gives it the rest of its fields, once it has its shape.
    #[inline(always)]
    pub(super) fn complete(
        mut self,
        (kind, dtype): (Kind, DType),
        inputs: impl Terms,
        mut inherited: Inherited,
    ) -> Term {
        // Being ready to drop it would keep it out of registers.
        let (kind, below, shape) = (ManuallyDrop::new(kind), inputs.as_ref(), self.parts().0);
        let (rank, count) = (shape.rank() as u64, below.len());
        let code =
            u64::from(kind.code()) | (dtype as u64) << 21 | rank << 25 | (count as u64) << 29;
        let hash = (inherited.hash ^ code ^ shape.packed().word().rotate_left(31))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let data = || below.first()?.buffer().map(Buffer::address);
        let mut address = None;
        match &*kind {
            Kind::Data(buffer) => {
                (inherited.home, address) = (buffer.device().id(), Some(buffer.address()))
            }
            Kind::Reshape => address = data(),
            Kind::View(view) => {
                let offset = (view.offset as usize).wrapping_mul(dtype.size());
                address = data().map(|address| address.wrapping_add(offset));
            }
            Kind::Source(_, device) => inherited.home = device.id(),
            kind => inherited.checked |= kind.checks_indices(count),
        }
        let owns_memory = kind.owns_anything() || inputs.spills();
        let node = self.as_mut_ptr();
        // SAFETY: the draft owns the node, and these are all its fields but the shape and the site.
        unsafe {
            (&raw mut (*node).kind).write(ManuallyDrop::into_inner(kind));
            inputs.move_to(&mut *(&raw mut (*node).inputs).cast());
            ((*node).dtype, (*node).code, (*node).hash) = (dtype, code, hash);
            ((*node).home, (*node).checked) = (inherited.home, inherited.checked);
            ((*node).address, (*node).owns_memory) = (address, owns_memory);
            self.finish()
        }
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

    /// [`build`](Self::build), where `describe` sets a shape that starts as any. Moving a shape
    /// that was just made would cost more than making it. So would moving the site, so `describe` gets
    /// the node's own, for its errors.
    #[inline(always)]
    pub fn build_in_place(
        site: Site,
        dtype: DType,
        inputs: impl Terms,
        describe: impl FnOnce(&[Term], &mut Shape, &Site) -> Result<Kind, Box<Error>>,
    ) -> Self {
        let (mut inherited, mut mixed) = (Inherited::default(), false);
        for input in inputs.as_ref() {
            if let Some(below) = input.node() {
                if inherited.home == 0 {
                    inherited.home = below.home;
                } else if below.home != inherited.home {
                    std::hint::cold_path();
                    mixed |= below.home != 0;
                }
                inherited.checked |= below.checked;
                inherited.hash = inherited.hash.rotate_left(23) ^ below.hash;
            } else if input.is_failed() {
                std::hint::cold_path();
                return input.clone();
            }
        }
        let mut draft = Draft::new(site);
        let (shape, site) = draft.parts();
        let term = match describe(inputs.as_ref(), shape, site) {
            Ok(kind) => draft.complete((kind, dtype), inputs, inherited),
            Err(error) => return error.into(),
        };
        if mixed { term.into_mismatch() } else { term }
    }

    /// The mistake in a node whose inputs are not all on one device.
    #[cold]
    fn into_mismatch(self) -> Self {
        let node = self.node().expect("it has just been built");
        mismatch(node.site, &node.inputs).into()
    }

    /// A term of values that are yet to be written, to the address that comes with it.
    #[inline(always)]
    pub fn allocated(
        site: Site,
        device: &Device,
        bytes: u128,
        like: &Self,
    ) -> Result<(Self, usize), Box<Error>> {
        let mut draft = Draft::new(site);
        draft.parts().0.set_like(like.shape());
        let buffer = device.allocate(bytes)?;
        let (address, data) = (buffer.address(), (Kind::Data(buffer), like.dtype()));
        Ok((draft.complete(data, [], Inherited::default()), address))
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
        match self.node() {
            Some(node) => &node.shape,
            None => &Shape::SCALAR,
        }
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
    fn owns_anything(&self) -> bool {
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
