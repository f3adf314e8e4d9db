//! Confirms that a small expression has a known plan, and finds what that plan takes.
//!
//! Recording a [`Tape`] has to discover the graph. A pattern knows where each part of it should be,
//! so it needs no recursion and fewer instructions.

use crate::expr::node::{Kind, Node, Term};
use crate::packed::Packed;
use crate::tape::Key;
#[cfg(doc)]
use crate::tape::Tape;
use evenkeel_ir::DType;
use std::mem::MaybeUninit;
use std::{ptr, slice};

/// The most computed nodes in a pattern, the most addresses, and the most scalars.
pub(crate) const MOST: usize = 32;

/// Where a term is: among the inputs of which computed node, counting from 1, or 0 for the root.
#[derive(Clone, Copy)]
struct Edge {
    parent: u32,
    position: u32,
}

struct Input {
    edge: Edge,
    code: u64,
    shape: Packed,
    /// The position of its address in a tape.
    slot: usize,
}

/// Matches the roots whose tapes have one key, but for the alignment of their addresses.
#[derive(Default)]
pub(crate) struct Pattern {
    /// The code of the root, if it is computed.
    root: Option<u64>,
    /// The code of each other computed node, after that of the node that it is first met below.
    computed: Vec<(Edge, u64)>,
    /// These two are in a tape's order.
    inputs: Vec<Input>,
    scalars: Vec<(Edge, DType)>,
    /// The computed nodes that are met again, and their numbers.
    repeats: Vec<(Edge, usize)>,
    /// The [`details`] of the nodes that have any.
    details: Vec<(Edge, Vec<u64>)>,
}

/// What a node's code and, for an input, its packed shape do not say about it.
#[inline(always)]
fn details<K: Key>(key: K, node: &Node) -> Option<K> {
    match node.address {
        Some(_) => key.word(0)?.layout(node),
        None => key.word(1)?.details(node),
    }
}

impl Pattern {
    /// That of a root that has a plan, unless it is too large.
    pub fn new(root: &Term) -> Option<Self> {
        let (mut pattern, parent, position) = (Self::default(), 0, 0);
        pattern.add(root, Edge { parent, position }, &mut Default::default())?;
        Some(pattern)
    }

    /// `met` has the computed nodes and the addresses so far.
    fn add(&mut self, term: &Term, edge: Edge, met: &mut [Vec<usize>; 2]) -> Option<()> {
        let Some(node) = term.node() else {
            self.scalars.push((edge, term.bits()?.0));
            return (self.scalars.len() <= MOST).then_some(());
        };
        let list = &mut met[usize::from(node.address.is_some())];
        let identity = node.address.unwrap_or(ptr::from_ref(node).addr());
        let known = list.iter().position(|&other| other == identity);
        let number = known.unwrap_or(list.len());
        list.extend(known.is_none().then_some(identity));
        if number == MOST {
            return None;
        }
        let shape = node.shape.packed();
        let has_details = match (node.address, known) {
            (Some(_), _) => {
                let (code, slot) = (node.code & Node::CODE_WITHOUT_INPUTS, number);
                self.inputs.push(Input {
                    edge,
                    code,
                    shape,
                    slot,
                });
                shape.is_none() || matches!(node.kind, Kind::View(_))
            }
            (None, Some(_)) => {
                self.repeats.push((edge, number));
                false
            }
            (None, None) => {
                match number {
                    0 => self.root = Some(node.code),
                    _ => self.computed.push((edge, node.code)),
                }
                let parent = number as u32 + 1;
                for (position, input) in (0..).zip(&node.inputs) {
                    self.add(input, Edge { parent, position }, met)?;
                }
                !node.is_plain()
            }
        };
        if has_details {
            let mut words = Vec::new();
            details(&mut words, node)?;
            self.details.push((edge, words));
        }
        Some(())
    }

    /// If a root matches, writes the addresses of its tape, and gives their number and its scalars.
    #[inline(always)]
    pub fn gather<'a>(
        &self,
        root: &Term,
        addresses: &mut [MaybeUninit<usize>; MOST],
        scalars: &'a mut [MaybeUninit<u64>; MOST],
    ) -> Option<(usize, &'a [u64])> {
        // The first of the inputs of each parent, which also tells the parents apart.
        let mut lists = [const { MaybeUninit::<*const Term>::uninit() }; MOST + 1];
        let lists = lists.as_mut_ptr().cast::<*const Term>();
        // SAFETY: a pattern has at most `MOST` of each thing. An edge's parent has been matched and
        // put in `lists` before, and its code says how many inputs it has. Slots first come in
        // order, so those below `count` are set.
        unsafe {
            lists.write(root);
            let at = |edge: Edge| &*(*lists.add(edge.parent as usize)).add(edge.position as usize);
            if let Some(code) = self.root {
                lists.add(1).write(
                    root.node()
                        .filter(|node| node.code == code)?
                        .inputs
                        .as_ptr(),
                );
            }
            let nodes = lists.add(2);
            for (number, &(edge, code)) in self.computed.iter().enumerate() {
                let term = at(edge);
                let list = term
                    .node()
                    .filter(|node| node.code == code)?
                    .inputs
                    .as_ptr();
                if term.is_shared() && is_among(list, slice::from_raw_parts(nodes, number)) {
                    return None;
                }
                nodes.add(number).write(list);
            }
            let (addresses, mut count) = (addresses.as_mut_ptr().cast::<usize>(), 0);
            for input in &self.inputs {
                let node = at(input.edge).node()?;
                let address = node.address?;
                if node.code & Node::CODE_WITHOUT_INPUTS != input.code
                    || node.shape.packed() != input.shape
                {
                    return None;
                }
                if input.slot < count {
                    (*addresses.add(input.slot) == address).then_some(())?;
                } else if is_among(address, slice::from_raw_parts(addresses, count)) {
                    return None;
                } else {
                    addresses.add(count).write(address);
                    count += 1;
                }
            }
            for (number, &(edge, dtype)) in self.scalars.iter().enumerate() {
                let (_, bits) = at(edge).bits().filter(|scalar| scalar.0 == dtype)?;
                scalars.get_unchecked_mut(number).write(bits);
            }
            for &(edge, number) in &self.repeats {
                (at(edge).node()?.inputs.as_ptr() == *lists.add(number + 1)).then_some(())?;
            }
            for (edge, words) in &self.details {
                details(&words[..], at(*edge).node()?).filter(|rest| rest.is_empty())?;
            }
            Some((
                count,
                scalars
                    .get_unchecked(..self.scalars.len())
                    .assume_init_ref(),
            ))
        }
    }
}

/// One by one: wider loads would wait for the stores that have just written the list.
#[inline(always)]
fn is_among<T: Copy + PartialEq>(item: T, list: &[T]) -> bool {
    #[allow(clippy::manual_contains, reason = "that is vectorised")]
    list.iter().any(|&other| other == item)
}
