//! The graph behind an expression, and the reuse of its nodes' memory.

use super::Term;
use crate::device::{Buffer, Device};
use crate::program::{Operation, Source};
use crate::shape::View;
use crate::{Shape, Site};
use evenkeel_ir::DType;
use smallvec::SmallVec;
use std::cell::RefCell;
use triomphe::{Arc, UniqueArc};

/// The most free nodes that a thread keeps.
const FREE_NODES: usize = 256;

thread_local! {
    /// Nodes with no inputs and no buffer. The allocator would take half the time of a small call.
    static FREE: RefCell<Vec<UniqueArc<Node>>> = const { RefCell::new(Vec::new()) };
}

pub(crate) type Inputs = SmallVec<Term, 3>;

pub(crate) struct Node {
    pub kind: Kind,
    /// None is an error.
    pub inputs: Inputs,
    pub shape: Shape,
    pub dtype: DType,
    pub site: Site,
    /// The [`Device::id`] of the data below it, or 0.
    pub device_id: usize,
    /// Whether evaluating it can find a bad index.
    pub checks_indices: bool,
}

pub(crate) enum Kind {
    Data(Buffer),
    /// A shape with no values. One on a device stands for an array argument of a compiled function.
    Placeholder(Option<Device>),
    Source(Source, Device),
    /// Neither a view nor a reshape is ever directly over a reshape.
    View(View),
    Apply(Operation),
}

impl Kind {
    /// The device that a leaf of the graph is on.
    pub fn device(&self) -> Option<&Device> {
        match self {
            Self::Data(buffer) => Some(buffer.device()),
            Self::Placeholder(device) => device.as_ref(),
            Self::Source(_, device) => Some(device),
            Self::View(_) | Self::Apply(_) => None,
        }
    }

    pub fn operation(&self) -> Option<Operation> {
        match *self {
            Self::Source(source, _) => Some(Operation::Source(source)),
            Self::Apply(operation) => Some(operation),
            Self::Data(_) | Self::Placeholder(_) | Self::View(_) => None,
        }
    }
}

impl Node {
    /// A node with no inputs, whose other fields the caller sets.
    #[inline]
    pub(super) fn blank(site: Site) -> UniqueArc<Self> {
        let free = FREE.try_with(|free| free.borrow_mut().pop());
        let mut node = free.ok().flatten().unwrap_or_else(|| {
            UniqueArc::new(Self {
                kind: Kind::Apply(Operation::Cast),
                inputs: Inputs::new(),
                shape: Shape::SCALAR,
                dtype: DType::Bool,
                site,
                device_id: 0,
                checks_indices: false,
            })
        });
        node.site = site;
        node
    }

    /// An address that no other live node has.
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

/// A counted reference to a node. It is `None` only while it is being dropped.
#[derive(Clone)]
pub(crate) struct NodeRef(Option<Arc<Node>>);

impl NodeRef {
    #[inline]
    pub fn get(&self) -> Option<&Node> {
        self.0.as_deref()
    }

    /// Whether anything else refers to the node. This is an acquire load.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.0.as_ref().is_some_and(|node| !node.is_unique())
    }

    /// Gives up the reference, and returns the node if that was the last.
    #[inline]
    fn release(&mut self) -> Option<UniqueArc<Node>> {
        // Trying first spares the last reference an atomic decrement.
        Arc::try_unique(self.0.take()?).map_or_else(Arc::into_unique, Some)
    }
}

impl From<UniqueArc<Node>> for NodeRef {
    #[inline]
    fn from(node: UniqueArc<Node>) -> Self {
        Self(Some(node.shareable()))
    }
}

impl Drop for NodeRef {
    #[inline]
    fn drop(&mut self) {
        if let Some(node) = self.release() {
            recycle(node);
        }
    }
}

/// Frees a node and those that only it refers to, in a loop: recursion could overflow the stack.
fn recycle(node: UniqueArc<Node>) {
    let (mut next, mut waiting) = (Some(node), SmallVec::<_, 16>::new());
    while let Some(mut node) = next.take().or_else(|| waiting.pop()) {
        while let Some(input) = node.inputs.pop() {
            if let Term::Node(mut input) = input
                && let Some(input) = input.release()
            {
                waiting.extend(next.replace(input));
            }
        }
        // Dropping a buffer can run its owner's code, so the free list is not borrowed yet.
        node.kind = Kind::Apply(Operation::Cast);
        let _ = FREE.try_with(|free| {
            let mut free = free.borrow_mut();
            if free.len() < FREE_NODES && !node.inputs.spilled() {
                free.push(node);
            }
        });
    }
}
