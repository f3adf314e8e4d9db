//! Compiled functions, which hold their executable and only run it.

mod arguments;
mod function;

pub use arguments::Arguments;

use crate::array::Arrays;
use crate::{Expressions, PlanReport, Result, Site};
use arguments::sealed::Exprs;
use function::Function;
use std::fmt;
use std::marker::PhantomData;

/// Compiles a function of arrays and scalars, so that calling it builds no graph and looks nothing up.
///
/// The `arguments` given here fix the types, the shapes and the device. `function` runs once, on an
/// expression for each, and gives whatever [`eval`](crate::eval) takes. Arrays and scalars that it
/// captures keep the values that they have now.
///
/// ```
/// # use evenkeel::{Array, Device, compile, s};
/// let device = Device::best()?;
/// let u = Array::from_slice(&device, &[8f32, 0.], [2])?;
/// let step = compile((&u, 0f32), |(u, rate)| &u + rate * (u.slice(s![..;-1]) - &u))?;
///
/// assert_eq!(step.call((&u, 0.25))?.to_vec()?, [6., 2.]);
/// let mut next = Array::zeros(&device, [2])?;
/// step.call_into((&u, 0.5), &mut next)?;
/// assert_eq!(next.to_vec()?, [4., 4.]);
/// assert_eq!(step.iterate(3, (&u, 0.25))?.to_vec()?, [4.5, 3.5]);
/// # Ok::<(), evenkeel::Error>(())
/// ```
#[track_caller]
pub fn compile<A: Arguments, E: Expressions>(
    arguments: A,
    function: impl FnOnce(A::Exprs) -> E,
) -> Result<Compiled<A::Signature, E::Arrays>> {
    let site = Site::new("compile");
    let parameters = function::parameters(site, &arguments.each());
    let results = function(Exprs::from_terms(&mut parameters.iter().cloned()));
    Ok(Compiled {
        function: Function::new(site, parameters, results.into_terms())?,
        types: PhantomData,
    })
}

/// A function from arguments of the signature `S` to the arrays `R`; see [`compile`].
///
/// Its results have the bits that [`eval`](crate::eval) gives. An argument of another shape or device
/// is an error.
pub struct Compiled<S, R> {
    function: Function,
    types: PhantomData<fn(S) -> R>,
}

impl<S, R: Arrays> Compiled<S, R> {
    /// Computes the results. On a GPU it returns once the work is enqueued.
    #[track_caller]
    #[inline]
    pub fn call(&self, arguments: impl Arguments<Signature = S>) -> Result<R> {
        let results = (self.function).call(&Site::new("call"), &arguments.each())?;
        Ok(R::from_terms(&mut results.into_iter()))
    }

    /// Computes the results into arrays of their shapes, which stay whole if it fails.
    ///
    /// It allocates nothing, once the first such call has made the temporaries that the function then
    /// keeps. There are two exceptions: a target that a clone or an expression still reads gets new
    /// memory, and a function that checks indices computes its results apart and then copies them.
    ///
    /// On a GPU, a call that checks no index may be captured into a CUDA graph. The graph is valid
    /// while this function, the arguments and the targets are alive and are written only in place.
    #[track_caller]
    #[inline]
    pub fn call_into(
        &self,
        arguments: impl Arguments<Signature = S>,
        targets: &mut R,
    ) -> Result<()> {
        Ok(self.function.call_into(
            &Site::new("call_into"),
            &arguments.each(),
            &mut targets.terms_mut(),
        )?)
    }

    /// Calls it so many times, with the results of each call as the leading arguments of the next,
    /// and gives the last results. On a GPU it replays a CUDA graph.
    ///
    /// Each result must have the type and the shape of the array that it replaces.
    #[track_caller]
    pub fn iterate(&self, times: usize, arguments: impl Arguments<Signature = S>) -> Result<R> {
        let results = (self.function).iterate(&Site::new("iterate"), times, &arguments.each())?;
        Ok(R::from_terms(&mut results.into_iter()))
    }

    /// What a call launches, and why each temporary exists.
    pub fn plan(&self) -> PlanReport {
        self.function.report()
    }
}

impl<S, R> fmt::Debug for Compiled<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Compiled {{\n{}\n}}", self.function.report())
    }
}
