//! The graph behind an expression, and the reuse of its nodes' memory.

use crate::device::{Buffer, Device};
use crate::program::{Operation, Source};
use crate::shape::View;
use crate::{Error, Shape, Site};
use evenkeel_ir::DType;
use std::cell::RefCell;
use std::ops::Deref;
use triomphe::{Arc, UniqueArc};

/// The most free nodes that a thread keeps.
const FREE_NODES: usize = 256;

thread_local! {
    /// Nodes with no inputs, whose kinds own nothing. The allocator would double a small call's time.
    static FREE: RefCell<Vec<UniqueArc<Node>>> = const { RefCell::new(Vec::new()) };
}

/// An expression without its element type: a counted reference to a node. It is `None` only on
/// its way to being dropped.
#[derive(Clone)]
pub(crate) struct Term(Option<Arc<Node>>);

pub(crate) struct Node {
    pub kind: Kind,
    /// No input has failed.
    pub inputs: Vec<Term>,
    pub shape: Shape,
    pub dtype: DType,
    pub site: Site,
    /// The [`Device::id`] of the data below it, or 0.
    pub device_id: usize,
    /// Whether evaluating it can find a bad index.
    pub checks_indices: bool,
}

#[repr(u32)]
pub(crate) enum Kind {
    Apply(Operation),
    /// A value's bits.
    Scalar(u64),
    Data(Buffer),
    /// A shape with no values. One on a device stands for an array argument of a compiled function.
    Placeholder(Option<Device>),
    Source(Source, Device),
    /// Neither a view nor a reshape is ever directly over a reshape.
    View(View),
    /// A deferred error, which every term built from this one passes on.
    Failed(Box<Error>),
}

impl Kind {
    /// The device that a leaf of the graph is on.
    #[inline]
    pub fn device(&self) -> Option<&Device> {
        match self {
            Self::Data(buffer) => Some(buffer.device()),
            Self::Placeholder(device) => device.as_ref(),
            Self::Source(_, device) => Some(device),
            Self::Apply(_) | Self::Scalar(_) | Self::View(_) | Self::Failed(_) => None,
        }
    }

    #[inline]
    pub fn operation(&self) -> Option<Operation> {
        match *self {
            Self::Source(source, _) => Some(Operation::Source(source)),
            Self::Apply(operation) => Some(operation),
            Self::Scalar(_)
            | Self::Data(_)
            | Self::Placeholder(_)
            | Self::View(_)
            | Self::Failed(_) => None,
        }
    }
}

impl Node {
    /// A node with no inputs and a kind that owns nothing, whose other fields the caller sets.
    #[inline]
    pub(super) fn blank() -> UniqueArc<Self> {
        #[cold]
        fn allocate() -> UniqueArc<Node> {
            UniqueArc::new(Node {
                kind: Kind::Scalar(0),
                inputs: Vec::new(),
                shape: Shape::SCALAR,
                dtype: DType::Bool,
                site: Site::new("scalar"),
                device_id: 0,
                checks_indices: false,
            })
        }
        let free = FREE.try_with(|free| free.borrow_mut().pop());
        free.ok().flatten().unwrap_or_else(allocate)
    }

    /// Gives a blank node, which has its inputs, its kind.
    #[inline(always)]
    pub(super) fn set_kind(&mut self, kind: Kind) {
        let checked =
            (kind.operation()).and_then(|operation| operation.checked_axis(self.inputs.len()));
        self.checks_indices |= checked.is_some();
        self.device_id = kind.device().map_or(self.device_id, Device::id);
        std::mem::forget(std::mem::replace(&mut self.kind, kind));
    }

    /// An address that no other live node has.
    #[inline]
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Term {
    /// Whether anything else refers to the node. This is an acquire load.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.0.as_ref().is_some_and(|node| !node.is_unique())
    }

    /// Moves the reference out of a term that will only be dropped.
    #[inline]
    pub(super) fn move_out(&mut self) -> Self {
        Self(self.0.take())
    }

    /// Gives up the reference, and returns the node if that was the last.
    #[inline]
    fn release(&mut self) -> Option<UniqueArc<Node>> {
        // Trying first spares the last reference an atomic decrement.
        Arc::try_unique(self.0.take()?).map_or_else(Arc::into_unique, Some)
    }
}

impl Deref for Term {
    type Target = Node;

    #[inline]
    fn deref(&self) -> &Node {
        self.0.as_deref().expect("a term has a node")
    }
}

impl From<UniqueArc<Node>> for Term {
    #[inline]
    fn from(node: UniqueArc<Node>) -> Self {
        Self(Some(node.shareable()))
    }
}

impl Drop for Term {
    #[inline]
    fn drop(&mut self) {
        if let Some(node) = self.release() {
            recycle(node);
        }
    }
}

/// Frees a node and those that only it refers to, in a loop: recursion could overflow the stack.
fn recycle(node: UniqueArc<Node>) {
    // Dropping a buffer can run its owner's code, which must not find the list borrowed.
    let mut free = FREE.try_with(RefCell::take).unwrap_or_default();
    let mut next = free.len();
    free.push(node);
    while let Some(node) = free.get_mut(next) {
        if !matches!(node.kind, Kind::Apply(_) | Kind::Scalar(_)) {
            node.kind = Kind::Scalar(0);
        }
        while let Some(mut input) = free[next].inputs.pop() {
            if let Some(input) = input.release() {
                free.push(input);
            }
        }
        next += 1;
    }
    if free.len() > FREE_NODES {
        // A large graph may have left long lists of inputs too.
        free = Vec::new();
    }
    let _ = FREE.try_with(|kept| kept.replace(free));
}
