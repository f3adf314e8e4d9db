//! Evaluation: expression, to plan, to device.

use crate::device::{Outputs, Stop, evaluate, evaluate_again};
use crate::expr::node::{Kind, Node, Term, mismatch};
use crate::expr::walk::{Event, walk};
use crate::{Array, Device, Element, Error, Expr, Result, Site};
use std::mem::MaybeUninit;
use std::panic::Location;

/// Runs roots that carry no mistake, and are all on one device.
pub(crate) fn run(roots: &[&Term], outputs: Outputs) -> Result<()> {
    evaluate(roots, outputs).map_err(|stop| error_of(stop, roots))
}

/// [`run`] for one root, to an array or else a mistake. This much is all in registers.
fn run_to_array(root: &Term, op: &'static str, location: &'static Location) -> Term {
    #[inline(never)]
    fn by_tape(root: &Term, op: &'static str, location: &'static Location) -> Term {
        let (site, mut results) = (Site { op, location }, [Term::scalar(false)]);
        if let Err(stop) = evaluate(&[root], Outputs::Arrays(site, &mut results)) {
            return error_of(stop, &[root]).into();
        }
        let [result] = results;
        result
    }
    // SAFETY: the buffer is new, and of the result's bytes.
    let again = unsafe {
        evaluate_again(
            root,
            #[inline(always)]
            |bytes| Term::allocated(Site { op, location }, &Device::CPU, bytes, root).ok(),
        )
    };
    again.unwrap_or_else(|| by_tape(root, op, location))
}

/// [`run`] for one root, to the host's memory, which is aligned for it and as long.
fn run_to_host(root: &Term, bytes: &mut [MaybeUninit<u8>]) -> Result<()> {
    // SAFETY: those bytes are borrowed, and fit the result.
    match unsafe { evaluate_again(root, |_| Some(((), bytes.as_mut_ptr() as usize))) } {
        Some(()) => Ok(()),
        None => run(&[root], Outputs::Host(bytes)),
    }
}

#[cold]
fn error_of(stop: Stop, roots: &[&Term]) -> Error {
    match stop {
        Stop::Failed(error) => *error,
        Stop::BadIndex => find_bad_index(roots).expect_err("an operation has the bad index found"),
    }
}

/// Fails with the first bad index of the first operation that has one.
fn find_bad_index(roots: &[&Term]) -> Result<()> {
    let mut checked: Vec<&Node> = Vec::new();
    walk(roots, |event| match event {
        Event::Node(node) if node.kind.checks_indices(node.inputs.len()) => checked.push(node),
        _ => {}
    });
    for node in checked {
        let (axis, size) = match (&node.kind, &node.inputs[..]) {
            (&Kind::Claim(axis), [_, _, size]) if let Some((_, size)) = size.bits() => {
                (axis.into(), size as usize)
            }
            (&(Kind::Gather(axis) | Kind::Scatter(axis)), [source, ..]) => {
                (axis.into(), source.shape()[usize::from(axis)])
            }
            _ => continue,
        };
        let indices =
            Expr::<i64>::new(node.inputs[1].cast(node.site, evenkeel_ir::DType::I64)).reshape([-1]);
        let bad = indices.less(0) | indices.greater_equal(size as i64);
        if bad.any(..).item()? {
            let index = indices
                .slice(crate::s![bad.argmax(..).item()?])
                .item()?
                .into();
            return Err(Error::Index {
                site: node.site,
                index,
                axis,
                size,
            });
        }
    }
    Ok(())
}

impl Term {
    /// A term with the same values, in a buffer.
    #[inline(always)]
    pub(crate) fn evaluated(&self, site: Site) -> Result<Self> {
        if self.check()?.buffer().is_some() {
            return Ok(self.clone());
        }
        let result = run_to_array(self, site.op, site.location);
        result.check()?;
        Ok(result)
    }
}

impl<T: Element> Expr<T> {
    /// Computes the values. On a GPU it returns once the work is enqueued.
    #[track_caller]
    #[inline]
    pub fn eval(&self) -> Result<Array<T>> {
        self.term.evaluated(Site::new("eval")).map(Array::new)
    }

    /// Computes the values, and gives them in row-major order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let len = self.infer_shape()?.size();
        let mut values = crate::cpu::memory::vec_with_capacity(len)?;
        self.read_into(&mut values.spare_capacity_mut()[..len])?;
        // SAFETY: `read_into` has initialised that many.
        unsafe { values.set_len(len) };
        Ok(values)
    }

    /// Computes the value of an expression that has exactly one.
    #[track_caller]
    pub fn item(&self) -> Result<T> {
        let shape = self.term.check()?.shape();
        if shape.size() != 1 {
            return Err(Error::Length {
                site: Site::new("item"),
                shape: shape.to_vec(),
                len: 1,
            });
        }
        let mut value = [MaybeUninit::uninit()];
        self.read_into(&mut value)?;
        // SAFETY: `read_into` has initialised it.
        Ok(unsafe { value[0].assume_init() })
    }

    /// Initialises `values`, which is as long as the expression, unless it fails.
    fn read_into(&self, values: &mut [MaybeUninit<T>]) -> Result<()> {
        // SAFETY: the bytes are those of `values`, and may stay uninitialised as it may.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values))
        };
        match self.term.buffer() {
            Some(buffer) => buffer.read(bytes),
            None => run_to_host(&self.term, bytes),
        }
    }
}

/// Several expressions for [`eval`]: a tuple of up to eight, or an array, slice or `Vec` of one type.
pub trait Expressions {
    /// An [`Array`] for each.
    type Arrays;

    #[doc(hidden)]
    fn eval_at(self, site: Site) -> Result<Self::Arrays>;
}

/// Evaluates several expressions together, so that they share work and read their inputs once.
///
/// ```
/// # use evenkeel::{Device, arange, eval};
/// let x = arange::<f32>(&Device::best()?, 5).eval()?;
/// let (total, peak, doubled) = eval((x.sum(..), x.argmax(..), &x * 2.0))?; // one launch
/// assert_eq!((total.item()?, peak.item()?, doubled.len()), (10.0, 4, 5));
/// # Ok::<(), evenkeel::Error>(())
/// ```
#[track_caller]
pub fn eval<E: Expressions>(expressions: E) -> Result<E::Arrays> {
    expressions.eval_at(Site::new("eval"))
}

/// Replaces each term with one that has a buffer.
pub(crate) fn evaluate_all(site: Site, terms: &mut [Term]) -> Result<()> {
    let mut home = None;
    for term in terms.iter() {
        if let Some(node) = term.check()?.node()
            && node.home != 0
            && *home.get_or_insert(node.home) != node.home
        {
            return Err(mismatch(site, &*terms));
        }
    }
    let lazy: Vec<&Term> = terms
        .iter()
        .filter(|term| term.buffer().is_none())
        .collect();
    let mut results = vec![Term::scalar(false); lazy.len()];
    run(&lazy, Outputs::Arrays(site, &mut results))?;
    let lazy = terms.iter_mut().filter(|term| term.buffer().is_none());
    lazy.zip(results).for_each(|(term, result)| *term = result);
    Ok(())
}

/// An expression, owned or borrowed, whose element type follows from its own.
#[doc(hidden)]
pub trait Typed: Into<Expr<Self::Element>> {
    type Element: Element;
}

macro_rules! impl_typed {
    ($($type:ty),*) => {$(
        impl<T: Element> Typed for $type {
            type Element = T;
        }
    )*};
}
impl_typed!(
    Expr<T>,
    &Expr<T>,
    &&Expr<T>,
    Array<T>,
    &Array<T>,
    &&Array<T>
);

macro_rules! impl_tuple {
    () => {};
    ($first:ident $first_term:ident $($type:ident $term:ident)*) => {
        impl<$first: Typed, $($type: Typed),*> Expressions for ($first, $($type),*) {
            type Arrays = (Array<$first::Element>, $(Array<$type::Element>),*);

            fn eval_at(self, site: Site) -> Result<Self::Arrays> {
                let ($first_term, $($term),*) = self;
                let mut terms = [$first_term.into().term, $($term.into().term),*];
                evaluate_all(site, &mut terms)?;
                let [$first_term, $($term),*] = terms;
                Ok((Array::new($first_term), $(Array::new($term)),*))
            }
        }
        impl_tuple!($($type $term)*);
    };
}
impl_tuple!(A a B b C c D d E e F f G g H h);

impl<E: Typed> Expressions for Vec<E> {
    type Arrays = Vec<Array<E::Element>>;

    fn eval_at(self, site: Site) -> Result<Self::Arrays> {
        let mut terms: Vec<Term> = self.into_iter().map(|expr| expr.into().term).collect();
        evaluate_all(site, &mut terms)?;
        Ok(terms.into_iter().map(Array::new).collect())
    }
}

impl<E: Typed, const N: usize> Expressions for [E; N] {
    type Arrays = [Array<E::Element>; N];

    fn eval_at(self, site: Site) -> Result<Self::Arrays> {
        let mut terms = self.map(|expr| expr.into().term);
        evaluate_all(site, &mut terms)?;
        Ok(terms.map(Array::new))
    }
}

macro_rules! impl_borrowed {
    ($($type:ty),*) => {$(
        impl<E: Typed + Clone> Expressions for $type {
            type Arrays = Vec<Array<E::Element>>;

            fn eval_at(self, site: Site) -> Result<Self::Arrays> {
                self.to_vec().eval_at(site)
            }
        }
    )*};
}
impl_borrowed!(&[E], &Vec<E>);
