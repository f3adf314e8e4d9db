//! The handle to an expression, and the memory of its nodes.
//!
//! A small evaluation takes about as long as a few calls to the allocator. So a term fits in two
//! registers, and each thread keeps the nodes that it frees, to use again.

use super::node::{Inherited, Kind, Node};
use crate::counter::{Counter, Turn};
use crate::{Error, Shape, Site};
use evenkeel_ir::DType;
use std::cell::Cell;
use std::mem::{ManuallyDrop, MaybeUninit, transmute};
use std::ptr::{self, NonNull};

/// The most free nodes that a thread keeps.
const SPARES: usize = 256;

/// An expression: a scalar, a shared node, or a mistake. The inputs of a node are never mistakes.
pub(crate) struct Term {
    tag: Tag,
    /// A scalar's bits, or else the address of a [`Slot`] that this holds a reference to.
    word: u64,
}

/// One of the constants, or else a scalar's type. An enum would take longer to test.
#[derive(Clone, Copy, PartialEq)]
struct Tag(u32);

impl Tag {
    const NODE: Self = Self(1 << 8);
    /// Its node is of [`Kind::Failed`].
    const FAILED: Self = Self(2 << 8);
}

/// A node on the heap. It is initialised while there are references to it, and its shape always is.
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
    /// How many more it takes. That is 0 unless this thread has a [`Sweeper`].
    room: Cell<usize>,
}

/// Frees a thread's spares when it ends. They have no destructor, which every use would check for.
struct Sweeper;

thread_local! {
    static FREE: Spares = const { Spares { first: Cell::new(None), room: Cell::new(0) } };
    static SWEEPER: Sweeper = {
        with_spares(|free| free.room.set(SPARES));
        Sweeper
    };
}

/// This thread's spares. [`LocalKey::with`](std::thread::LocalKey::with) is not always inlined.
#[inline(always)]
fn with_spares<R>(body: impl FnOnce(&Spares) -> R) -> R {
    let spares = FREE.try_with(ptr::from_ref);
    // SAFETY: they have no destructor, so they last as long as the thread.
    body(unsafe { &*spares.unwrap_unchecked() })
}

impl Spares {
    #[inline(always)]
    fn pop(&self) -> Link {
        let slot = self.first.get()?;
        // SAFETY: the list owns its slots.
        self.first.set(unsafe { slot.as_ref().next });
        self.room.set(self.room.get() + 1);
        Some(slot)
    }

    /// Says whether there was room.
    ///
    /// # Safety
    /// The slot is from a `Box`, has nothing to drop, and is the caller's alone.
    #[inline(always)]
    unsafe fn push(&self, mut slot: NonNull<Slot>) -> bool {
        let Some(room) = self.room.get().checked_sub(1) else {
            return false;
        };
        // SAFETY: the caller's promise.
        unsafe { slot.as_mut().next = self.first.replace(Some(slot)) };
        self.room.set(room);
        true
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        while let Some(slot) = with_spares(Spares::pop) {
            // SAFETY: the slot is from a `Box`, and has left the list that owned it.
            drop(unsafe { Box::from_raw(slot.as_ptr()) });
        }
        with_spares(|free| free.room.set(0));
    }
}

/// Keeps a slot as a spare, or else frees it.
///
/// # Safety
/// As for [`Spares::push`].
#[inline(always)]
unsafe fn recycle(slot: NonNull<Slot>) {
    // SAFETY: the caller's promise.
    unsafe {
        if !with_spares(|free| free.push(slot)) {
            std::hint::cold_path();
            drop(Box::from_raw(slot.as_ptr()));
        }
    }
}

/// A node that has only its site and its shape. It is made in place: a move to the heap would cost
/// as much again.
pub(super) struct Draft(NonNull<Slot>);

impl Draft {
    /// Its shape is any. That is often the one wanted, as a loop's nodes get the same slots.
    #[inline(always)]
    pub fn new(site: Site) -> Self {
        #[cold]
        fn allocate() -> NonNull<Slot> {
            let _ = SWEEPER.try_with(|_| {});
            let slot = Box::leak(Box::new(Slot {
                references: Counter::new(0),
                next: None,
                node: MaybeUninit::uninit(),
            }));
            // SAFETY: that is a field of the new slot.
            unsafe { (*slot.node.as_mut_ptr()).shape = Shape::SCALAR };
            slot.into()
        }
        let mut draft = Self(with_spares(Spares::pop).unwrap_or_else(allocate));
        // SAFETY: nothing else refers to a slot that was spare or is new.
        unsafe { (*draft.as_mut_ptr()).site = site };
        draft
    }

    #[inline(always)]
    pub fn as_mut_ptr(&mut self) -> *mut Node {
        // SAFETY: a draft owns its slot.
        unsafe { &raw mut (*self.0.as_ptr()).node }.cast()
    }

    #[inline(always)]
    pub fn parts(&mut self) -> (&mut Shape, &Site) {
        let node = self.as_mut_ptr();
        // SAFETY: a draft owns its slot, which has a shape, and `new` has set the site.
        unsafe { (&mut (*node).shape, &(*node).site) }
    }

    /// # Safety
    /// Every field of the node is set.
    #[inline(always)]
    pub unsafe fn finish(self) -> Term {
        let slot = ManuallyDrop::new(self).0.as_ptr();
        // SAFETY: a draft owns its slot.
        unsafe { (*slot).references = Counter::new(1) };
        let (tag, word) = (Tag::NODE, slot.expose_provenance() as u64);
        Term { tag, word }
    }
}

impl Drop for Draft {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: a draft owns its slot, and neither a site nor a shape has anything to drop.
        unsafe { recycle(self.0) }
    }
}

impl Term {
    #[inline(always)]
    pub const fn from_bits(dtype: DType, word: u64) -> Self {
        // SAFETY: a `DType` is one initialised byte.
        let tag = Tag(unsafe { transmute::<DType, u8>(dtype) } as u32);
        Self { tag, word }
    }

    /// A scalar's type and bits.
    #[inline(always)]
    pub fn bits(&self) -> Option<(DType, u64)> {
        let byte = u8::try_from(self.tag.0).ok()?;
        // SAFETY: such a tag is from `from_bits`.
        Some((unsafe { transmute::<u8, DType>(byte) }, self.word))
    }

    #[inline(always)]
    fn slot(&self) -> Link {
        let slot = ptr::with_exposed_provenance_mut(self.word as usize);
        // SAFETY: the word of all but a scalar is the address of a slot.
        (self.tag.0 >= Tag::NODE.0).then(|| unsafe { NonNull::new_unchecked(slot) })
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
            Tag::NODE => Some(self.shared()?.1),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn is_failed(&self) -> bool {
        self.tag == Tag::FAILED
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

    /// Gives up this term's reference, by `lessen` if it has to, and returns its slot if that was the last.
    ///
    /// # Safety
    /// The term is not used or dropped afterwards.
    #[inline(always)]
    unsafe fn release(&self, lessen: impl FnOnce(&Counter) -> u64) -> Link {
        let slot = self.slot()?;
        // SAFETY: the reference keeps the slot alive until it is given up, by the last access here.
        let references = unsafe { &(*slot.as_ptr()).references };
        // Nothing can be cloning the only reference, so it needs no atomic change.
        (references.get() == 1 || lessen(references) == 1).then_some(slot)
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
        let (draft, mistake) = (Draft::new(Site::new("error")), Kind::Failed(error));
        let mut term = draft.complete((mistake, DType::Bool), [], Inherited::default());
        term.tag = Tag::FAILED;
        term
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
        unsafe {
            if let Some(slot) = self.release(|references| references.add(-1)) {
                destroy(slot);
            }
        }
    }
}

/// Drops a node and those that only it refers to.
///
/// # Safety
/// The slot has a node, and nothing else refers to it.
#[inline(always)]
unsafe fn destroy(mut slot: NonNull<Slot>) {
    // SAFETY: the caller's promise. Data has no inputs.
    unsafe {
        match &mut slot.as_mut().node.assume_init_mut().kind {
            Kind::Data(_) => dispose(slot),
            _ => destroy_graph(slot),
        }
    }
}

/// [`destroy`], in a loop: recursion could overflow the stack. All that takes a call is left until
/// the turn is over.
///
/// # Safety
/// As for [`destroy`].
unsafe fn destroy_graph(mut slot: NonNull<Slot>) {
    let (turn, mut waiting, mut left): (_, Link, Link) = (Turn::new(), None, None);
    // SAFETY: this slot, those waiting and those left have nodes and no references. Each input is
    // released once and then forgotten.
    unsafe {
        loop {
            let node = slot.as_ref().node.assume_init_ref();
            for input in &node.inputs {
                if let Some(mut below) = input.release(|references| turn.add(references, -1)) {
                    below.as_mut().next = waiting.replace(below);
                }
            }
            if node.owns_memory || !with_spares(|free| free.push(slot)) {
                slot.as_mut().next = left.replace(slot);
            }
            let Some(next) = waiting else { break };
            (slot, waiting) = (next, next.as_ref().next);
        }
        drop(turn);
        while let Some(slot) = left {
            left = slot.as_ref().next;
            dispose(slot);
        }
    }
}

/// Drops a node, but for the terms that are its inputs.
///
/// # Safety
/// As for [`destroy`], and the inputs have been released.
#[inline(never)]
unsafe fn dispose(mut slot: NonNull<Slot>) {
    #[inline(never)]
    unsafe fn drop_fields(node: &mut Node) {
        // SAFETY: the caller's promise, and these are all that a node has to drop.
        unsafe {
            node.inputs.set_len(0);
            ptr::drop_in_place(&raw mut node.inputs);
            ptr::drop_in_place(&raw mut node.kind);
        }
    }
    // SAFETY: the caller's promise. Data has nothing else to drop.
    unsafe {
        let node = slot.as_mut().node.assume_init_mut();
        match &mut node.kind {
            Kind::Data(buffer) => buffer.drop_in_place(),
            _ => drop_fields(node),
        }
        recycle(slot);
    }
}
