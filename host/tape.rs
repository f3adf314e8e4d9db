//! Flattens expressions into a key that names their plan, and the addresses and scalars it takes.

use crate::expr::node::{Kind, Node, Term};
use crate::expr::walk::{Event, walk};
use crate::{Error, Result};
use arrayvec::ArrayVec;
use evenkeel_ir::DType;
use foldhash::HashMap;

use crate::plan::PACK_BYTES;

/// The most that a root can nest, and the most inputs, scalars and shared nodes that it can have,
/// for a [`Scan`].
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
}

impl Tape {
    /// Records roots that carry no mistake.
    #[inline(always)]
    pub fn record(&mut self, roots: &[&Term]) -> Result<()> {
        self.key.clear();
        self.addresses.clear();
        self.scalars.clear();
        let mut scan = Scan::new();
        for root in roots {
            if scan
                .term(&mut self.key, root, roots.len() > 1, DEPTH)
                .is_none()
            {
                return self.record_any(roots);
            }
        }
        // Word by word, as they were just written.
        scan.addresses
            .iter()
            .for_each(|&address| self.addresses.push(address));
        scan.scalars
            .iter()
            .for_each(|&bits| self.scalars.push(bits));
        Ok(())
    }

    #[inline(never)]
    fn record_any(&mut self, roots: &[&Term]) -> Result<()> {
        let Self {
            key,
            addresses,
            scalars,
        } = self;
        key.clear();
        let (mut slots, mut placeholder) = (HashMap::default(), None);
        walk(roots, |event| {
            match event {
                Event::Scalar(dtype, bits) => {
                    scalars.push(bits);
                    key.scalar(dtype)
                }
                Event::Input(node, address) => {
                    let slot = *slots.entry(address).or_insert_with(|| {
                        addresses.push(address);
                        addresses.len() - 1
                    });
                    key.input(node, address, slot)
                }
                Event::Repeat(number) => key.repeat(number),
                Event::Node(node) if let Kind::Placeholder = node.kind => {
                    placeholder.get_or_insert(node.site);
                    None
                }
                Event::Node(node) => key.node(node),
            };
        });
        placeholder.map_or(Ok(()), |site| Err(Error::Placeholder { site }))
    }
}

/// A place in a key that is being written, or compared. Each method moves past some words, unless
/// they differ.
pub(crate) trait Key: Sized {
    fn word(self, word: u64) -> Option<Self>;

    #[inline(always)]
    fn scalar(self, dtype: DType) -> Option<Self> {
        self.word(tag::SCALAR | (dtype as u64) << 2)
    }

    fn repeat(self, number: usize) -> Option<Self> {
        self.word(tag::REPEAT | (number as u64) << 2)
    }

    /// `slot` is the position of the address among those met.
    #[inline(always)]
    fn input(self, node: &Node, address: usize, slot: usize) -> Option<Self> {
        let aligned = u64::from(address.is_multiple_of(PACK_BYTES));
        // Data and its reshapes have the same low bits in their codes.
        let code = node.code & Node::CODE_WITHOUT_INPUTS;
        self.word(tag::INPUT | aligned << 2 | code << 3 | (slot as u64) << 32)?
            .layout(node)
    }

    /// A placeholder has no words.
    #[inline(always)]
    fn node(self, node: &Node) -> Option<Self> {
        let key = self.word(tag::NODE | node.code << 2)?;
        if node.is_plain() {
            Some(key)
        } else {
            key.details(node)
        }
    }

    #[inline(never)]
    fn details(self, node: &Node) -> Option<Self> {
        match &node.kind {
            Kind::Placeholder => None,
            Kind::View(view) => self.layout(node)?.word(view.offset as u64),
            _ => self.layout(node),
        }
    }

    /// A node's sizes, and its strides if it is a view.
    #[inline(always)]
    fn layout(self, node: &Node) -> Option<Self> {
        let key = self.word(node.shape.packed().word())?;
        if node.shape.packed().is_none() || matches!(node.kind, Kind::View(_)) {
            return key.long_layout(node);
        }
        Some(key)
    }

    #[inline(never)]
    fn long_layout(mut self, node: &Node) -> Option<Self> {
        if node.shape.packed().is_none() {
            self = node
                .shape
                .iter()
                .try_fold(self, |key, &size| key.word(size as u64))?;
        }
        if let Kind::View(view) = &node.kind {
            self = self.word(view.axes.len() as u64)?;
            for &(size, stride) in &view.axes {
                self = self.word(size as u64)?.word(stride as u64)?;
            }
        }
        Some(self)
    }
}

impl Key for &mut Vec<u64> {
    #[inline(always)]
    fn word(self, word: u64) -> Option<Self> {
        self.push(word);
        Some(self)
    }
}

impl Key for &[u64] {
    #[inline(always)]
    fn word(self, word: u64) -> Option<Self> {
        let (&first, rest) = self.split_first()?;
        (first == word).then_some(rest)
    }
}

/// Goes over a small expression by recursion and by searching lists, which is quicker than a
/// [`walk`] and hashing. It gives up at its limits, or at a placeholder.
struct Scan {
    /// As in a [`Tape`].
    addresses: ArrayVec<usize, FEW>,
    scalars: ArrayVec<u64, FEW>,
    /// How many nodes there have been, and the address and number of each that may come again.
    nodes: usize,
    shared: ArrayVec<(usize, usize), FEW>,
}

impl Scan {
    #[inline(always)]
    fn new() -> Self {
        Self {
            addresses: ArrayVec::new(),
            scalars: ArrayVec::new(),
            nodes: 0,
            shared: ArrayVec::new(),
        }
    }

    /// A node with one reference comes once, unless it is one of `several` roots.
    #[inline(always)]
    fn term(&mut self, key: &mut Vec<u64>, term: &Term, several: bool, depth: u32) -> Option<()> {
        let Some(node) = term.node() else {
            let (dtype, bits) = term.bits()?;
            self.scalars.try_push(bits).ok()?;
            return key.scalar(dtype).map(drop);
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
                if slot == self.addresses.len() {
                    self.addresses.try_push(address).ok()?;
                }
                key.input(node, address, slot).map(drop)
            }
            None if several || term.is_shared() => self.shared_node(key, node, depth),
            None => self.inner_node(key, node, depth),
        }
    }

    #[inline(never)]
    fn inner_node(&mut self, key: &mut Vec<u64>, node: &Node, depth: u32) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        for input in &node.inputs {
            self.term(key, input, false, depth)?;
        }
        self.nodes += 1;
        key.node(node).map(drop)
    }

    #[inline(never)]
    fn shared_node(&mut self, key: &mut Vec<u64>, node: &Node, depth: u32) -> Option<()> {
        let address = (&raw const *node).addr();
        if let Some(&(_, number)) = self.shared.iter().find(|entry| entry.0 == address) {
            return key.repeat(number).map(drop);
        }
        self.inner_node(key, node, depth)?;
        self.shared.try_push((address, self.nodes - 1)).ok()
    }
}
