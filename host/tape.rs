//! Flattens expressions into a key that names their plan, and the addresses and scalars it takes.

use crate::device::Device;
use crate::expr::node::{Kind, Node, Term};
use crate::shape::View;
use crate::{Error, Result};
use evenkeel_kernels::DType;
use foldhash::HashMap;
use smallvec::SmallVec;
use std::sync::Arc;

/// The alignment that lets a device use its widest loads.
pub(crate) const PACK_BYTES: usize = 16;

/// A step of a post-order walk. Each pushes one value; a `Node` first pops its inputs.
pub(crate) enum Event<'a> {
    Scalar(DType, u64),
    /// Data, or a view of it. `address` includes the view's offset, so the plan need not.
    Input {
        node: &'a Node,
        view: Option<&'a View>,
        device: &'a Device,
        address: usize,
    },
    Node(&'a Node),
    /// The value of an earlier `Node` event, counting those from 0.
    Repeat(usize),
}

/// Numbers for addresses. A search beats hashing for the few that most expressions have.
#[derive(Default)]
struct Numbers {
    few: SmallVec<[(usize, usize); Self::FEW]>,
    many: Option<HashMap<usize, usize>>,
}

impl Numbers {
    const FEW: usize = 12;

    #[inline]
    fn get(&self, address: usize) -> Option<usize> {
        let found = self
            .few
            .iter()
            .find(|entry| entry.0 == address)
            .map(|entry| entry.1);
        found.or_else(|| self.many.as_ref()?.get(&address).copied())
    }

    #[inline]
    fn insert(&mut self, address: usize, number: usize) {
        if self.few.len() < Self::FEW {
            self.few.push((address, number));
        } else {
            self.many.get_or_insert_default().insert(address, number);
        }
    }
}

/// Visits each node once, after its inputs, without recursion.
#[inline(always)]
pub(crate) fn walk<'a>(roots: &[&'a Term], mut visit: impl FnMut(Event<'a>)) {
    let (mut seen, mut count) = (Numbers::default(), 0);
    let mut open: SmallVec<[(&Arc<Node>, usize); 16]> = SmallVec::new();
    // A node with one reference has one parent, or is a root.
    let may_repeat =
        |node, is_root: bool| Arc::strong_count(node) > 1 || is_root && roots.len() > 1;
    for &root in roots {
        let mut next = Some(root);
        loop {
            match next {
                Some(&Term::Scalar(dtype, bits)) => visit(Event::Scalar(dtype, bits)),
                Some(term @ Term::Node(node)) => {
                    if let Some(input) = input(term, node) {
                        visit(input);
                    } else if may_repeat(node, open.is_empty())
                        && let Some(number) = seen.get(Arc::as_ptr(node).addr())
                    {
                        visit(Event::Repeat(number));
                    } else {
                        open.push((node, 0));
                    }
                }
                _ => {}
            }
            let Some((node, position)) = open.last_mut() else {
                break;
            };
            let node = *node;
            next = node.inputs.get(*position);
            *position += 1;
            if next.is_none() {
                open.pop();
                if may_repeat(node, open.is_empty()) {
                    seen.insert(Arc::as_ptr(node).addr(), count);
                }
                count += 1;
                visit(Event::Node(node));
            }
        }
    }
}

#[inline(always)]
fn input<'a>(term: &'a Term, node: &'a Node) -> Option<Event<'a>> {
    let (buffer, view) = match &node.kind {
        Kind::View(view) => (node.inputs[0].buffer()?, Some(&**view)),
        _ => (term.buffer()?, None),
    };
    let offset = view.map_or(0, |view| view.offset as usize * node.dtype.size());
    let address = buffer.address().wrapping_add(offset);
    Some(Event::Input {
        node,
        view,
        device: buffer.device(),
        address,
    })
}

/// Expressions, flattened.
#[derive(Default)]
pub(crate) struct Tape {
    /// Equal for expressions that have the same plan.
    pub key: Vec<u64>,
    /// Each different input's address, in the order met.
    pub addresses: Vec<usize>,
    /// Which of those each [`Event::Input`] reads.
    pub inputs: Vec<usize>,
    /// Each [`Event::Scalar`]'s bits.
    pub scalars: Vec<u64>,
}

impl Tape {
    /// Records the roots, and gives the device of the first data met.
    pub fn record<'a>(&mut self, roots: &[&'a Term]) -> Result<Option<&'a Device>> {
        let Self {
            key,
            addresses,
            inputs,
            scalars,
        } = self;
        key.clear();
        addresses.clear();
        inputs.clear();
        scalars.clear();
        let (mut slots, mut home, mut placeholder) = (Numbers::default(), None, None);
        let token = |tag: u8, dtype: DType, detail: usize| {
            u64::from(tag) | (dtype as u64) << 8 | (detail as u64) << 16
        };
        let push_shape = |key: &mut Vec<u64>, node: &Node| {
            key.push(node.shape.len() as u64);
            key.extend(node.shape.iter().map(|&size| size as u64));
        };
        let push_axes = |key: &mut Vec<u64>, view: &View| {
            key.push(view.axes.len() as u64);
            key.extend(
                view.axes
                    .iter()
                    .flat_map(|&(size, stride)| [size as u64, stride as u64]),
            );
        };
        walk(
            roots,
            #[inline(always)]
            |event| match event {
                Event::Scalar(dtype, bits) => {
                    key.push(token(0, dtype, 0));
                    scalars.push(bits);
                }
                Event::Repeat(number) => key.push(token(1, DType::Bool, number)),
                Event::Input {
                    node,
                    view,
                    device,
                    address,
                } => {
                    let slot = slots.get(address).unwrap_or_else(|| {
                        slots.insert(address, addresses.len());
                        addresses.push(address);
                        addresses.len() - 1
                    });
                    inputs.push(slot);
                    home.get_or_insert(device);
                    let aligned = usize::from(address.is_multiple_of(PACK_BYTES));
                    key.push(token(
                        2 + u8::from(view.is_some()),
                        node.dtype,
                        slot << 1 | aligned,
                    ));
                    push_shape(key, node);
                    if let Some(view) = view {
                        push_axes(key, view);
                    }
                }
                Event::Node(node) => {
                    let (tag, detail) = match node.kind {
                        Kind::Data(_) | Kind::Placeholder => {
                            placeholder.get_or_insert(node.site);
                            return;
                        }
                        Kind::Map(op) => (4, op as usize),
                        Kind::Select => (5, 0),
                        Kind::Cast => (6, 0),
                        Kind::Reduce(reduction, axes) => (
                            7,
                            reduction as usize | usize::from(axes) << 8 | node.shape.len() << 16,
                        ),
                        Kind::Softmax { axis, log } => (8 + u8::from(log), axis.into()),
                        Kind::Concat(axis) => (10, usize::from(axis) | node.inputs.len() << 8),
                        Kind::Gather(axis) => (11, usize::from(axis) | node.inputs.len() << 8),
                        Kind::Claim(axis) => (12, axis.into()),
                        Kind::Scatter(axis) => (13, axis.into()),
                        Kind::Put(axis) => (14, axis.into()),
                        Kind::Write => (15, 0),
                        Kind::Reshape => (16, 0),
                        Kind::View(_) => (17, 0),
                        Kind::Source(source, ref device) => {
                            home.get_or_insert(device);
                            (18, source as usize)
                        }
                    };
                    key.push(token(tag, node.dtype, detail));
                    // Every other kind's shape follows from its inputs.
                    if let Kind::Reshape | Kind::View(_) | Kind::Source(..) = node.kind {
                        push_shape(key, node);
                    }
                    if let Kind::View(view) = &node.kind {
                        key.push(view.offset as u64);
                        push_axes(key, view);
                    }
                }
            },
        );
        placeholder.map_or(Ok(home), |site| Err(Error::Placeholder { site }))
    }
}
