//! Flattens expressions into a key that names their plan, and the addresses and scalars it takes.

use crate::expr::node::{Kind, Node, Term};
use crate::expr::walk::{Event, walk};
use crate::{Error, Result};
use evenkeel_kernels::DType;
use foldhash::HashMap;

/// The alignment that lets a device use its widest loads.
pub(crate) const PACK_BYTES: usize = 16;

/// The most that a root can nest, and the most inputs and shared nodes that it can have, to be
/// recorded by recursion and by searching lists. That is quicker than a [`walk`] and hashing.
const DEPTH: u32 = 64;
const FEW: usize = 32;

/// What a word of the key stands for, in its lowest two bits.
mod tag {
    pub const SCALAR: u64 = 0;
    pub const REPEAT: u64 = 1;
    pub const INPUT: u64 = 2;
    pub const NODE: u64 = 3;
}

/// Expressions, flattened: the [`Event`]s of a [`walk`].
#[derive(Default)]
pub(crate) struct Tape {
    /// Equal for expressions that have the same plan.
    pub key: Vec<u64>,
    /// Each different input's address, in the order met. That includes a view's offset.
    pub addresses: Vec<usize>,
    /// Each scalar's bits, in the order met.
    pub scalars: Vec<u64>,
    /// How many nodes there have been, and the address and number of each that may come again.
    nodes: usize,
    shared: Vec<(usize, usize)>,
}

impl Tape {
    /// Records roots that carry no mistake.
    #[inline(always)]
    pub fn record(&mut self, roots: &[&Term]) -> Result<()> {
        self.clear();
        for root in roots {
            if !self.term(root, roots.len() > 1, DEPTH) {
                return self.record_any(roots);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn clear(&mut self) {
        self.key.clear();
        self.addresses.clear();
        self.scalars.clear();
        self.shared.clear();
        self.nodes = 0;
    }

    #[inline(never)]
    fn record_any(&mut self, roots: &[&Term]) -> Result<()> {
        self.clear();
        let (mut slots, mut placeholder) = (HashMap::default(), None);
        walk(roots, |event| match event {
            Event::Scalar(dtype, bits) => self.scalar(dtype, bits),
            Event::Input(node, address) => {
                let slot = *slots.entry(address).or_insert(self.addresses.len());
                self.input(node, address, slot);
            }
            Event::Repeat(number) => self.repeat(number),
            Event::Node(node) if let Kind::Placeholder = node.kind => {
                placeholder.get_or_insert(node.site);
            }
            Event::Node(node) => _ = self.node(node),
        });
        placeholder.map_or(Ok(()), |site| Err(Error::Placeholder { site }))
    }

    /// Records a term, unless it is past the limits or has a placeholder. A node with one reference
    /// comes once, unless it is one of `several` roots.
    #[inline(always)]
    fn term(&mut self, term: &Term, several: bool, depth: u32) -> bool {
        let Some(node) = term.node() else {
            term.bits()
                .into_iter()
                .for_each(|(dtype, bits)| self.scalar(dtype, bits));
            return true;
        };
        match node.address {
            Some(address) => {
                let mut slot = 0;
                while self
                    .addresses
                    .get(slot)
                    .is_some_and(|&other| other != address)
                {
                    slot += 1;
                }
                self.input(node, address, slot);
                slot < FEW
            }
            None if several || term.is_shared() => self.shared_node(node, depth),
            None => self.computed(node, depth),
        }
    }

    #[inline(never)]
    fn computed(&mut self, node: &Node, depth: u32) -> bool {
        for input in &node.inputs {
            if depth == 0 || !self.term(input, false, depth - 1) {
                return false;
            }
        }
        self.nodes += 1;
        self.node(node)
    }

    #[inline(never)]
    fn shared_node(&mut self, node: &Node, depth: u32) -> bool {
        let address = (&raw const *node).addr();
        if let Some(&(_, number)) = self.shared.iter().find(|entry| entry.0 == address) {
            self.repeat(number);
            return true;
        }
        self.computed(node, depth) && {
            self.shared.push((address, self.nodes - 1));
            self.shared.len() <= FEW
        }
    }

    #[inline(always)]
    fn scalar(&mut self, dtype: DType, bits: u64) {
        self.key.push(tag::SCALAR | (dtype as u64) << 2);
        self.scalars.push(bits);
    }

    fn repeat(&mut self, number: usize) {
        self.key.push(tag::REPEAT | (number as u64) << 2);
    }

    /// `slot` is the position of the address among those met, or the next.
    #[inline(always)]
    fn input(&mut self, node: &Node, address: usize, slot: usize) {
        if slot == self.addresses.len() {
            self.addresses.push(address);
        }
        let aligned = u64::from(address.is_multiple_of(PACK_BYTES));
        // Data and its reshapes have the same low bits in their codes.
        let code = node.code & Node::CODE_WITHOUT_INPUTS;
        self.shaped(
            tag::INPUT | aligned << 2 | code << 3 | (slot as u64) << 32,
            node,
        );
    }

    /// Says whether the node has values.
    #[inline(always)]
    fn node(&mut self, node: &Node) -> bool {
        let word = tag::NODE | node.code << 2;
        if !node.is_plain() {
            return self.details(word, node);
        }
        self.key.push(word);
        true
    }

    #[inline(never)]
    fn details(&mut self, word: u64, node: &Node) -> bool {
        self.shaped(word, node);
        if let Kind::View(view) = &node.kind {
            self.key.push(view.offset as u64);
        }
        !matches!(node.kind, Kind::Placeholder)
    }

    /// A node's word and its sizes, and its strides if it is a view.
    #[inline(always)]
    fn shaped(&mut self, word: u64, node: &Node) {
        self.key.extend_from_slice(&[word, node.shape.packed()]);
        if node.shape.packed() == 0 || matches!(node.kind, Kind::View(_)) {
            self.long_layout(node);
        }
    }

    #[inline(never)]
    fn long_layout(&mut self, node: &Node) {
        if node.shape.packed() == 0 {
            node.shape
                .iter()
                .for_each(|&size| self.key.push(size as u64));
        }
        if let Kind::View(view) = &node.kind {
            self.key.push(view.axes.len() as u64);
            for &(size, stride) in &view.axes {
                self.key.push(size as u64);
                self.key.push(stride as u64);
            }
        }
    }
}
