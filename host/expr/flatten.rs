//! Flattens expressions into a [`Program`] and its [`Arguments`].

use super::{Kind, Node, Term};
use crate::Shape;
use crate::device::Device;
use crate::program::{Arguments, Instruction, Operation, Program};
use crate::shape::View;
use foldhash::HashMap;
use smallvec::SmallVec;
use std::collections::hash_map::Entry;

/// Flattened expressions. Flattening others reuses its memory.
#[derive(Default)]
pub(crate) struct Flat {
    pub program: Program,
    pub arguments: Arguments,
    /// Each use of a placeholder, whose address or scalar is still to be added to the arguments.
    pub holes: Vec<Hole>,
    /// The slot of each input, by its placeholder's [`Node::id`] or else 0, and its address.
    slots: HashMap<(usize, usize), u32>,
    /// The instruction of each node that may be met again, by [`Node::id`].
    shared: HashMap<usize, u32>,
}

/// A place in the arguments that waits for the value of a placeholder.
#[derive(Clone, Copy)]
pub(crate) struct Hole {
    /// The placeholder's [`Node::id`], and the site that made it.
    pub placeholder: usize,
    pub site: crate::Site,
    /// Whether it is a scalar, or else an address that so far holds an offset in bytes.
    pub is_scalar: bool,
    pub index: usize,
}

impl Hole {
    /// Fills it with an array's address or a scalar's bits.
    #[inline]
    pub fn fill(&self, word: u64, addresses: &mut [usize], scalars: &mut [u64]) {
        match self.is_scalar {
            true => scalars[self.index] = word,
            false => addresses[self.index] = addresses[self.index].wrapping_add(word as usize),
        }
    }
}

impl Flat {
    /// Flattens roots that carry no error, and gives the device of their data. It calls `emitted`
    /// with the node of each instruction, if that has one.
    pub fn flatten<'a>(
        &mut self,
        roots: &'a [Term],
        mut emitted: impl FnMut(Option<&'a Node>),
    ) -> Option<&'a Device> {
        self.program.instructions.clear();
        self.arguments.addresses.clear();
        self.arguments.scalars.clear();
        self.arguments.sizes.clear();
        self.holes.clear();
        self.slots.clear();
        self.shared.clear();
        let mut device = None;
        // Each node whose inputs are being visited, whether it is shared, and the terms after it.
        let mut open = SmallVec::<(&Node, bool, &[Term]), 32>::new();
        let mut terms = roots;
        loop {
            let Some(term) = terms.split_off_first() else {
                let Some((node, is_shared, rest)) = open.pop() else {
                    return device;
                };
                if is_shared {
                    let instruction = self.program.instructions.len() as u32;
                    self.shared.insert(node.id(), instruction);
                }
                self.operation(node);
                emitted(Some(node));
                terms = rest;
                continue;
            };
            let Some(node) = term.node() else {
                if let Term::Scalar(dtype, bits) = *term {
                    self.arguments.scalars.push(bits);
                    self.push(Instruction::Scalar(dtype));
                    emitted(None);
                }
                continue;
            };
            let (leaf, view) = match &node.kind {
                Kind::View(view) => (node.inputs[0].node(), Some(view)),
                Kind::Apply(Operation::Reshape) => (node.inputs[0].node(), None),
                Kind::Data(_) | Kind::Placeholder(_) | Kind::Source(..) | Kind::Apply(_) => {
                    (Some(node), None)
                }
            };
            device = device.or_else(|| leaf?.kind.device());
            if let Some(array) = leaf.and_then(array_of) {
                self.input(node, array, view.map_or(0, |view| view.offset));
                emitted(Some(node));
                if let Some(view) = view {
                    self.view(&node.shape, view, 0);
                    emitted(Some(node));
                }
                continue;
            }
            let is_shared = term.is_shared();
            if is_shared && let Some(&instruction) = self.shared.get(&node.id()) {
                self.push(Instruction::Repeat(instruction));
                emitted(None);
            } else {
                open.push((node, is_shared, std::mem::replace(&mut terms, &node.inputs)));
            }
        }
    }

    #[inline]
    fn push(&mut self, instruction: Instruction) {
        self.program.instructions.push(instruction);
    }

    #[inline]
    fn shape(&mut self, shape: &Shape) -> u8 {
        for &size in shape.iter() {
            self.arguments.sizes.push(size as isize);
        }
        shape.len() as u8
    }

    fn hole(&mut self, placeholder: &Node, is_scalar: bool, index: usize) {
        self.holes.push(Hole {
            placeholder: placeholder.id(),
            site: placeholder.site,
            is_scalar,
            index,
        });
    }

    /// An array, or a view or a reshape of one. A view's offset is added to the address, so that
    /// slices at different offsets share a plan.
    #[inline]
    fn input(&mut self, node: &Node, (placeholder, start): Storage, offset: isize) {
        let address = start.wrapping_add_signed(offset.wrapping_mul(node.dtype.size() as isize));
        let next = self.arguments.addresses.len();
        let slot = match self.slots.entry((placeholder.map_or(0, Node::id), address)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                new.insert(next as u32);
                self.arguments.addresses.push(address);
                placeholder.inspect(|placeholder| self.hole(placeholder, false, next));
                next as u32
            }
        };
        let (dtype, rank) = (node.dtype, self.shape(&node.shape));
        self.push(Instruction::Input { slot, dtype, rank });
    }

    fn view(&mut self, shape: &Shape, view: &View, offset: isize) {
        let (rank, axes) = (self.shape(shape), view.axes.len() as u8);
        self.arguments.sizes.push(offset);
        for &(size, stride) in &view.axes {
            self.arguments.sizes.extend([size as isize, stride]);
        }
        self.push(Instruction::View { rank, axes });
    }

    /// A node that is not an input, once its operands have been flattened.
    #[inline]
    fn operation(&mut self, node: &Node) {
        let operation = match node.kind {
            Kind::Apply(operation) => operation,
            Kind::Source(source, _) => Operation::Source(source),
            Kind::View(ref view) => return self.view(&node.shape, view, view.offset),
            Kind::Placeholder(_) => {
                self.hole(node, true, self.arguments.scalars.len());
                self.arguments.scalars.push(0);
                return self.push(Instruction::Scalar(node.dtype));
            }
            Kind::Data(_) => unreachable!("data is an input"),
        };
        let rank = match operation.is_elementwise() {
            true => 0,
            false => self.shape(&node.shape),
        };
        self.push(Instruction::Apply {
            operation,
            operands: node.inputs.len() as u32,
            dtype: node.dtype,
            rank,
        });
    }
}

/// Where an array is: at an address, or so many bytes into the one that a placeholder stands for.
type Storage<'a> = (Option<&'a Node>, usize);

/// The storage of a node that is an array. A placeholder of rank 0 on no device is a scalar.
#[inline]
fn array_of(node: &Node) -> Option<Storage<'_>> {
    match &node.kind {
        Kind::Data(buffer) => Some((None, buffer.address())),
        Kind::Placeholder(device) => {
            (device.is_some() || !node.shape.is_empty()).then_some((Some(node), 0))
        }
        Kind::Source(..) | Kind::View(_) | Kind::Apply(_) => None,
    }
}

/// The node of each instruction of the program of some roots, so each node after its inputs.
pub(crate) fn nodes_of(roots: &[Term]) -> Vec<Option<&Node>> {
    let mut nodes = Vec::new();
    Flat::default().flatten(roots, |node| nodes.push(node));
    nodes
}
