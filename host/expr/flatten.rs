//! Flattens expressions into a [`Program`] and its [`Arguments`].

use super::{Kind, Node, Term};
use crate::Shape;
use crate::program::{Arguments, Instruction, Operation, Program};
use crate::shape::View;
use foldhash::HashMap;
use std::hash::Hash;

/// Flattened expressions. Flattening others reuses its memory.
#[derive(Default)]
pub(crate) struct Flat {
    pub program: Program,
    pub arguments: Arguments,
    /// Each use of a placeholder, whose address or scalar is still to be added to the arguments.
    pub holes: Vec<Hole>,
    /// The slot of each input, by its placeholder's [`Node::id`] or else 0, and its address.
    slots: Numbers<(usize, usize)>,
    /// The instruction of each node that may be met again, by [`Node::id`].
    shared: Numbers<usize>,
    /// Only the memory of the stack of open nodes.
    open: Vec<[usize; 3]>,
}

/// A map to numbers. Most expressions have so few entries that searching beats hashing.
#[derive(Default)]
struct Numbers<K> {
    first: Vec<(K, u32)>,
    rest: HashMap<K, u32>,
}

impl<K: Copy + Eq + Hash> Numbers<K> {
    const SEARCHED: usize = 24;

    #[inline]
    fn clear(&mut self) {
        self.first.clear();
        if !self.rest.is_empty() {
            self.rest.clear();
        }
    }

    #[inline]
    fn get(&self, key: K) -> Option<u32> {
        match self.first.iter().find(|entry| entry.0 == key) {
            Some(entry) => Some(entry.1),
            None if self.rest.is_empty() => None,
            None => self.rest.get(&key).copied(),
        }
    }

    #[inline]
    fn insert(&mut self, key: K, number: usize) {
        if self.first.len() < Self::SEARCHED {
            return self.first.push((key, number as u32));
        }
        self.rest.insert(key, number as u32);
    }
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

impl Flat {
    /// Flattens roots that carry no error. It calls `emitted`
    /// with the node of each instruction, if that has one.
    pub fn flatten<'a>(&mut self, roots: &'a [Term], mut emitted: impl FnMut(Option<&'a Node>)) {
        self.program.clear();
        self.arguments.addresses.clear();
        self.arguments.scalars.clear();
        self.arguments.sizes.clear();
        self.holes.clear();
        self.slots.clear();
        self.shared.clear();
        // Each node whose inputs are being visited, and the terms after it.
        let mut open: Vec<(&Term, &[Term])> = reuse(std::mem::take(&mut self.open));
        let mut terms = roots;
        loop {
            let Some(term) = terms.split_off_first() else {
                let Some((term, rest)) = open.pop() else {
                    break;
                };
                let (node, instruction): (&Node, _) = (term, self.program.instructions().len());
                match node.kind {
                    Kind::Apply(operation) => self.operation(node, operation),
                    Kind::Source(source, _) => self.operation(node, Operation::Source(source)),
                    Kind::View(ref view) => self.view(&node.shape, view, view.offset),
                    Kind::Scalar(_) | Kind::Data(_) | Kind::Placeholder(_) | Kind::Failed(_) => {
                        unreachable!("a leaf is never open")
                    }
                }
                emitted(Some(node));
                if term.is_shared() {
                    self.shared.insert(node.id(), instruction);
                }
                terms = rest;
                continue;
            };
            let node: &Node = term;
            match node.kind {
                Kind::Scalar(bits) => {
                    self.scalar(node, bits);
                    emitted(None);
                }
                Kind::Data(_)
                | Kind::Placeholder(_)
                | Kind::View(_)
                | Kind::Apply(Operation::Reshape)
                    if let Some(array) = array_below(node) =>
                {
                    let view = if let Kind::View(view) = &node.kind {
                        Some(view)
                    } else {
                        None
                    };
                    self.input(node, array, view.map_or(0, |view| view.offset));
                    emitted(Some(node));
                    if let Some(view) = view {
                        self.view(&node.shape, view, 0);
                        emitted(Some(node));
                    }
                }
                Kind::Placeholder(_) => {
                    self.hole(node, true, self.arguments.scalars.len());
                    self.scalar(node, 0);
                    emitted(Some(node));
                }
                _ if term.is_shared()
                    && let Some(instruction) = self.shared.get(node.id()) =>
                {
                    self.program.push(Instruction::Repeat(instruction));
                    emitted(None);
                }
                _ => open.push((term, std::mem::replace(&mut terms, &node.inputs))),
            }
        }
        self.open = reuse(open);
    }

    #[inline(always)]
    fn scalar(&mut self, node: &Node, bits: u64) {
        self.arguments.scalars.push(bits);
        self.program.push(Instruction::Scalar(node.dtype));
    }

    #[inline(always)]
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
    #[inline(always)]
    fn input(&mut self, node: &Node, (placeholder, start): Storage, offset: isize) {
        let address = start.wrapping_add_signed(offset.wrapping_mul(node.dtype.size() as isize));
        let key = (placeholder.map_or(0, Node::id), address);
        let slot = self.slots.get(key).unwrap_or_else(|| {
            let slot = self.arguments.addresses.len();
            self.slots.insert(key, slot);
            self.arguments.addresses.push(address);
            placeholder.inspect(|placeholder| self.hole(placeholder, false, slot));
            slot as u32
        });
        let (dtype, rank) = (node.dtype, self.shape(&node.shape));
        self.program.push(Instruction::Input { slot, dtype, rank });
    }

    fn view(&mut self, shape: &Shape, view: &View, offset: isize) {
        let (rank, axes) = (self.shape(shape), view.axes.len() as u8);
        self.arguments.sizes.push(offset);
        for &(size, stride) in &view.axes {
            self.arguments.sizes.extend([size as isize, stride]);
        }
        self.program.push(Instruction::View { rank, axes });
    }

    #[inline(always)]
    fn operation(&mut self, node: &Node, operation: Operation) {
        let rank = match operation.is_elementwise() {
            true => 0,
            false => self.shape(&node.shape),
        };
        self.program.push(Instruction::Apply {
            operation,
            operands: node.inputs.len() as u32,
            dtype: node.dtype,
            rank,
        });
    }
}

/// Where an array is: at an address, or so many bytes into the one that a placeholder stands for.
type Storage<'a> = (Option<&'a Node>, usize);

/// The storage of a node that is an array, or a view or a reshape of one. A placeholder of rank 0 on
/// no device is a scalar instead.
#[inline(always)]
fn array_below(node: &Node) -> Option<Storage<'_>> {
    let is_view = matches!(node.kind, Kind::View(_) | Kind::Apply(Operation::Reshape));
    let array: &Node = if is_view { &node.inputs[0] } else { node };
    match &array.kind {
        Kind::Data(buffer) => Some((None, buffer.address())),
        Kind::Placeholder(device) if device.is_some() || !array.shape.is_empty() => {
            Some((Some(array), 0))
        }
        _ => None,
    }
}

/// The memory of an empty list, for items of the same size with another lifetime.
#[inline]
fn reuse<A, B>(list: Vec<A>) -> Vec<B> {
    list.into_iter().filter_map(|_| None).collect()
}

/// The node of each instruction of the program of some roots: each computed node once, after its inputs.
pub(crate) fn nodes_of(roots: &[Term]) -> Vec<Option<&Node>> {
    let mut nodes = Vec::new();
    Flat::default().flatten(roots, |node| nodes.push(node));
    nodes
}
