//! Flattens expressions into a key that names their plan, and the addresses and scalars it takes.

use crate::expr::node::{Kind, Node, Term};
use crate::shape::View;
use crate::{Error, MAX_RANK, Result};
use foldhash::HashMap;

/// The alignment that lets a device use its widest loads.
pub(crate) const PACK_BYTES: usize = 16;

/// What a word of the key stands for, in its lowest bits.
mod tag {
    pub const SCALAR: u64 = 0;
    pub const REPEAT: u64 = 1;
    pub const INPUT: u64 = 2;
    pub const NODE: u64 = 3;
}

/// Expressions, flattened: each node once, before its inputs.
#[derive(Default)]
pub(crate) struct Tape {
    /// Equal for expressions that have the same plan.
    pub key: Vec<u64>,
    /// Each different input's address, in the order met. That includes a view's offset.
    pub addresses: Vec<usize>,
    /// Each scalar's bits, in the order met.
    pub scalars: Vec<u64>,
    /// The address of each different node that has several references.
    shared: Vec<usize>,
    /// Where each of those is in the key.
    firsts: Vec<usize>,
    /// The terms still to record.
    pending: Vec<*const Term>,
}

/// The positions of a list's later addresses. A search beats hashing for the few that most have.
#[derive(Default)]
struct Positions(Option<HashMap<usize, usize>>);

impl Positions {
    const FEW: usize = 16;

    /// The position of an address in `list`: an error if it had to be added.
    #[inline(always)]
    fn find(&mut self, list: &mut Vec<usize>, address: usize) -> Result<usize, usize> {
        let end = list.len();
        let mut few = list.iter().take(Self::FEW);
        let position = match few.position(|&other| other == address) {
            Some(position) => position,
            None if end < Self::FEW => end,
            None => self.among_many(address, end),
        };
        if position < end {
            return Ok(position);
        }
        list.push(address);
        Err(position)
    }

    #[cold]
    fn among_many(&mut self, address: usize, end: usize) -> usize {
        *self.0.get_or_insert_default().entry(address).or_insert(end)
    }
}

impl Tape {
    /// Records roots that carry no mistake.
    #[inline(always)]
    pub fn record(&mut self, roots: &[&Term]) -> Result<()> {
        self.key.clear();
        self.addresses.clear();
        self.scalars.clear();
        self.shared.clear();
        self.firsts.clear();
        self.pending.clear();
        let (mut slots, mut seen) = (Positions::default(), Positions::default());
        for &root in roots {
            let mut term = root;
            loop {
                let mut inputs: &[Term] = &[];
                match term.node() {
                    None => self.scalar(term),
                    Some(node) if let Some(address) = node.address => {
                        self.input(node, address, &mut slots)
                    }
                    // A node with one reference has one parent, or is a root.
                    Some(node)
                        if (term.is_shared() || roots.len() > 1)
                            && self.repeat(node, &mut seen) => {}
                    Some(node) => {
                        self.node(node)?;
                        inputs = &node.inputs;
                    }
                }
                term = match inputs {
                    [first, rest @ ..] => {
                        rest.iter().rev().for_each(|term| self.pending.push(term));
                        first
                    }
                    // SAFETY: it is an input of a node below the roots, which keep it alive.
                    [] if let Some(term) = self.pending.pop() => unsafe { &*term },
                    [] => break,
                };
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn scalar(&mut self, term: &Term) {
        if let Some((dtype, bits)) = term.bits() {
            self.key.push(tag::SCALAR | (dtype as u64) << 2);
            self.scalars.push(bits);
        }
    }

    /// Records that a node has been met before, if it has.
    #[inline(always)]
    fn repeat(&mut self, node: &Node, seen: &mut Positions) -> bool {
        let found = seen.find(&mut self.shared, (&raw const *node).addr());
        match found {
            Ok(number) => self
                .key
                .push(tag::REPEAT | (self.firsts[number] as u64) << 2),
            Err(_) => self.firsts.push(self.key.len()),
        }
        found.is_ok()
    }

    #[inline(always)]
    fn input(&mut self, node: &Node, address: usize, slots: &mut Positions) {
        let (Ok(slot) | Err(slot)) = slots.find(&mut self.addresses, address);
        let is_view = matches!(node.kind, Kind::View(_));
        let aligned = address.is_multiple_of(PACK_BYTES);
        let detail = (slot as u64) << 2 | u64::from(is_view) << 1 | u64::from(aligned);
        self.shape(word(tag::INPUT, node, detail), node);
        if let Kind::View(view) = &node.kind {
            self.axes(view);
        }
    }

    #[inline(always)]
    fn node(&mut self, node: &Node) -> Result<()> {
        let detail = u64::from(node.code) | (node.inputs.len() as u64) << Kind::CODE_BITS;
        let word = word(tag::NODE, node, detail);
        if Kind::is_plain(node.code) {
            self.key.push(word);
            return Ok(());
        }
        self.shape(word, node);
        match &node.kind {
            Kind::Placeholder => return Err(Error::Placeholder { site: node.site }),
            Kind::View(view) => {
                self.key.push(view.offset as u64);
                self.axes(view);
            }
            _ => {}
        }
        Ok(())
    }

    /// Records a node's word, and its sizes. Copying more than it has takes fewer instructions.
    #[inline(always)]
    fn shape(&mut self, word: u64, node: &Node) {
        let (end, sizes) = (self.key.len() + 1 + node.shape.len(), node.shape.padded());
        let words: [u64; 1 + MAX_RANK] =
            std::array::from_fn(|at| at.checked_sub(1).map_or(word, |axis| sizes[axis] as u64));
        self.key.extend_from_slice(&words);
        self.key.truncate(end);
    }

    fn axes(&mut self, view: &View) {
        self.key.push(view.axes.len() as u64);
        for &(size, stride) in &view.axes {
            self.key.extend_from_slice(&[size as u64, stride as u64]);
        }
    }
}

/// A tag, a node's type and rank, and 54 bits more.
#[inline(always)]
fn word(tag: u64, node: &Node, detail: u64) -> u64 {
    tag | (node.dtype as u64) << 2 | (node.shape.len() as u64) << 6 | detail << 10
}
