//! The handle to an expression, and the memory of its nodes.
//!
//! A small evaluation takes about as long as a few calls to the allocator. So a term fits in two
//! registers, and each thread keeps the nodes that it frees, to use again.

use super::node::{Kind, Node};
use crate::counter::Counter;
use crate::{Error, Site};
use evenkeel_kernels::DType;
use std::cell::Cell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};

/// The most free nodes that a thread keeps.
const SPARES: usize = 256;

/// An expression: a scalar, a shared node, or a mistake. The inputs of a node are never mistakes.
pub(crate) struct Term {
    tag: Tag,
    /// A scalar's bits, or else the address of a [`Slot`] that this holds a reference to.
    word: u64,
}

#[derive(Clone, Copy)]
enum Tag {
    Scalar(DType),
    Node,
    /// Its node is of [`Kind::Failed`].
    Failed,
}

/// A node on the heap. It is initialised while there are references to it.
struct Slot {
    references: Counter,
    /// The next in a list of slots that have no references.
    next: Link,
    node: MaybeUninit<Node>,
}

type Link = Option<NonNull<Slot>>;

// A term is `Send` and `Sync` by its fields, which is sound only if the node that it shares is.
const _: fn(&Node) -> &(dyn Send + Sync) = |node| node;

/// A list of slots from `Box`es, with no nodes in them.
struct Spares {
    first: Cell<Link>,
    count: Cell<usize>,
}

thread_local! {
    static FREE: Spares = const { Spares { first: Cell::new(None), count: Cell::new(0) } };
}

impl Spares {
    #[inline(always)]
    fn pop(&self) -> Link {
        let slot = self.first.get()?;
        // SAFETY: the list owns its slots.
        self.first.set(unsafe { slot.as_ref().next });
        self.count.set(self.count.get() - 1);
        Some(slot)
    }

    /// Says whether there was room.
    ///
    /// # Safety
    /// The slot is from a `Box`, has no node, and is the caller's alone.
    #[inline]
    unsafe fn push(&self, mut slot: NonNull<Slot>) -> bool {
        let room = self.count.get() < SPARES;
        if room {
            // SAFETY: the caller's promise.
            unsafe { slot.as_mut().next = self.first.replace(Some(slot)) };
            self.count.set(self.count.get() + 1);
        }
        room
    }
}

impl Drop for Spares {
    fn drop(&mut self) {
        while let Some(slot) = self.pop() {
            // SAFETY: the slot is from a `Box`, and has left the list that owned it.
            drop(unsafe { Box::from_raw(slot.as_ptr()) });
        }
    }
}

/// A node that is not yet shared. It is made in place: a move to the heap would cost as much again.
pub(super) struct Draft(NonNull<Slot>);

impl Draft {
    #[inline(always)]
    pub fn new(site: Site, dtype: DType) -> Self {
        #[cold]
        fn allocate() -> NonNull<Slot> {
            NonNull::from(Box::leak(Box::new(Slot {
                references: Counter::new(0),
                next: None,
                node: MaybeUninit::uninit(),
            })))
        }
        let spare = FREE
            .try_with(
                #[inline(always)]
                |free| free.pop(),
            )
            .ok()
            .flatten();
        let mut slot = spare.unwrap_or_else(allocate);
        // SAFETY: nothing else refers to a slot that was spare or is new.
        let fresh = unsafe { slot.as_mut() };
        fresh.references = Counter::new(1);
        fresh.node.write(Node::new(site, dtype));
        Self(slot)
    }

    #[inline(always)]
    pub fn finish(self) -> Term {
        self.into_term(Tag::Node)
    }

    #[inline(always)]
    fn into_term(self, tag: Tag) -> Term {
        let word = ManuallyDrop::new(self).0.as_ptr().expose_provenance() as u64;
        Term { tag, word }
    }
}

impl Deref for Draft {
    type Target = Node;

    #[inline(always)]
    fn deref(&self) -> &Node {
        // SAFETY: a draft holds the one reference to its slot.
        unsafe { self.0.as_ref().node.assume_init_ref() }
    }
}

impl DerefMut for Draft {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Node {
        // SAFETY: a draft holds the one reference to its slot.
        unsafe { self.0.as_mut().node.assume_init_mut() }
    }
}

impl Drop for Draft {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: a draft holds the one reference to its slot.
        unsafe { destroy(self.0) }
    }
}

impl Term {
    #[inline(always)]
    pub const fn from_bits(dtype: DType, word: u64) -> Self {
        let tag = Tag::Scalar(dtype);
        Self { tag, word }
    }

    /// A scalar's type and bits.
    #[inline(always)]
    pub fn bits(&self) -> Option<(DType, u64)> {
        match self.tag {
            Tag::Scalar(dtype) => Some((dtype, self.word)),
            _ => None,
        }
    }

    #[inline(always)]
    fn slot(&self) -> Link {
        let slot = ptr::with_exposed_provenance_mut(self.word as usize);
        // SAFETY: the word of all but a scalar is the address of a slot.
        (self.bits().is_none()).then(|| unsafe { NonNull::new_unchecked(slot) })
    }

    #[inline(always)]
    fn shared(&self) -> Option<(&Counter, &Node)> {
        // SAFETY: this term's reference keeps the slot alive and initialised, and others only read it.
        self.slot().map(|slot| unsafe {
            let slot = slot.as_ref();
            (&slot.references, slot.node.assume_init_ref())
        })
    }

    #[inline(always)]
    pub fn node(&self) -> Option<&Node> {
        match self.tag {
            Tag::Node => Some(self.shared()?.1),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn is_failed(&self) -> bool {
        matches!(self.tag, Tag::Failed)
    }

    /// The mistake in a term that [`is_failed`](Self::is_failed).
    #[cold]
    pub(super) fn mistake(&self) -> Error {
        match self.shared().map(|(_, node)| &node.kind) {
            Some(Kind::Failed(error)) => Error::clone(error),
            _ => unreachable!("a failed term has a mistake"),
        }
    }

    /// Whether another term refers to the same node. If not, all that others did with it is over.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.shared()
            .is_some_and(|(references, _)| references.get() > 1)
    }

    /// The term itself, read field by field: a wider load would wait for the stores that made it.
    ///
    /// # Safety
    /// The original is not used or dropped afterwards.
    #[inline(always)]
    pub(super) unsafe fn moved(&self) -> Self {
        Self { ..*self }
    }

    /// Gives up this term's reference, and returns its slot if that was the last.
    ///
    /// # Safety
    /// The term is not used or dropped afterwards.
    #[inline(always)]
    unsafe fn release(&self) -> Link {
        let slot = self.slot()?;
        // SAFETY: the reference keeps the slot alive until it is given up, by the last access here.
        let references = unsafe { &(*slot.as_ptr()).references };
        // Nothing can be cloning the only reference, so it needs no atomic change.
        (references.get() == 1 || references.add(-1) == 1).then_some(slot)
    }
}

impl From<Error> for Term {
    #[cold]
    fn from(error: Error) -> Self {
        Box::new(error).into()
    }
}

impl From<Box<Error>> for Term {
    #[cold]
    fn from(error: Box<Error>) -> Self {
        let mut draft = Draft::new(Site::new("error"), DType::Bool);
        draft.kind = Kind::Failed(error);
        draft.into_term(Tag::Failed)
    }
}

impl Clone for Term {
    #[inline(always)]
    fn clone(&self) -> Self {
        // Leaked clones would take centuries to wrap 64 bits.
        if let Some((references, _)) = self.shared() {
            references.add(1);
        }
        Self { ..*self }
    }
}

impl Drop for Term {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this is the term's last use, and `release` gives only a slot with no references.
        unsafe { self.release().into_iter().for_each(|slot| destroy(slot)) }
    }
}

/// Drops a node and those that only it refers to, in a loop: recursion could overflow the stack.
///
/// # Safety
/// The slot has a node, and nothing else refers to it.
unsafe fn destroy(mut slot: NonNull<Slot>) {
    let mut waiting: Link = None;
    loop {
        // SAFETY: this slot and those waiting have nodes and no references. Each input is released
        // once and then forgotten, and `kind` and `inputs` are all that a node has to drop.
        unsafe {
            let Node { kind, inputs, .. } = slot.as_mut().node.assume_init_mut();
            let mut release = |input: &Term| {
                if let Some(mut below) = input.release() {
                    below.as_mut().next = waiting.replace(below);
                }
            };
            if inputs.spilled() {
                inputs.iter().for_each(release);
                inputs.set_len(0);
                ptr::drop_in_place(inputs);
            } else {
                inputs
                    .iter()
                    .take(inputs.inline_size())
                    .for_each(&mut release);
            }
            match kind {
                Kind::Data(buffer) => ptr::drop_in_place(buffer),
                _ if kind.owns_anything() => ptr::drop_in_place(kind),
                _ => {}
            }
            if FREE.try_with(|free| free.push(slot)) != Ok(true) {
                drop(Box::from_raw(slot.as_ptr()));
            }
            let Some(next) = waiting else { return };
            (slot, waiting) = (next, next.as_ref().next);
        }
    }
}
