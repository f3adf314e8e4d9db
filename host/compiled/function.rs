//! A compiled function, without its types.

use super::arguments::Argument;
use crate::array::must_detach;
use crate::device::{Buffer, on_runtime};
use crate::eval::{Terms, allocate_results, error_of, position_of, report};
use crate::expr::{Flat, Hole, Kind, Node, Term, common_device_id};
use crate::program::Arguments;
use crate::runtime::{Executable, Slots, Stop, Temporaries};
use crate::{Device, Error, PlanReport, Result, Shape, Site};
use parking_lot::Mutex;
use smallvec::SmallVec;

pub(super) struct Function {
    device: Device,
    /// The placeholder of each argument.
    parameters: Vec<Term>,
    /// The results' expressions, which keep alive the arrays that the function captured.
    roots: Terms,
    /// The program's arguments, but for the holes, each of which has its parameter's position.
    constants: Arguments,
    holes: Vec<(Hole, usize)>,
    /// For arguments that are aligned, as all but other libraries' arrays are.
    executable: Executable,
    /// Sets of temporaries that no call is using. They never go back to the pool while the function
    /// lives, as a captured call may still be replayed.
    workspaces: Mutex<Vec<Workspace>>,
}

/// Memory for each of a plan's temporaries. Those that are never live together share a buffer.
#[derive(Default)]
struct Workspace {
    buffers: Vec<Buffer>,
    /// Each temporary's slot, and the address and bytes of its memory.
    places: Vec<(usize, usize, usize)>,
}

/// The addresses and scalars of one call.
struct Call {
    addresses: SmallVec<usize, 16>,
    scalars: SmallVec<u64, 16>,
}

/// A placeholder for each argument.
pub(super) fn parameters(site: Site, arguments: &[Argument]) -> Vec<Term> {
    let placeholder = |argument: &Argument| match *argument {
        Argument::Array(array) => Term::derived(
            site,
            Kind::Placeholder(array.device().cloned()),
            array.dtype(),
            array.shape(),
            [],
        ),
        Argument::Scalar(dtype, _) => {
            Term::derived(site, Kind::Placeholder(None), dtype, &Shape::SCALAR, [])
        }
    };
    arguments.iter().map(placeholder).collect()
}

impl Argument<'_> {
    /// An array's address, or a scalar's bits.
    #[inline]
    fn word(self) -> u64 {
        match self {
            Self::Array(array) => array.buffer().map_or(0, Buffer::address) as u64,
            Self::Scalar(_, bits) => bits,
        }
    }
}

impl Function {
    pub fn new(site: Site, parameters: Vec<Term>, roots: Terms) -> Result<Self> {
        roots.iter().try_for_each(|root| root.check().map(drop))?;
        let terms = [&parameters[..], &roots].concat();
        common_device_id(site, &terms)?;
        let device = terms
            .iter()
            .find_map(Term::device)
            .unwrap_or(&Device::CPU)
            .clone();
        let mut flat = Flat::default();
        flat.flatten(&roots, |_| {});
        let Flat {
            program,
            arguments: constants,
            holes,
            ..
        } = flat;
        let ids = || parameters.iter().filter_map(Term::node).map(Node::id);
        let holes = (holes.into_iter()).map(|hole| Ok((hole, position_of(&hole, ids())?)));
        Ok(Self {
            holes: holes.collect::<Result<_>>()?,
            executable: on_runtime!(device, runtime => runtime.compile(&program, &constants.sizes, &constants.addresses))?,
            device,
            parameters,
            roots,
            constants,
            workspaces: Mutex::default(),
        })
    }

    pub fn report(&self) -> PlanReport {
        report(&self.roots, &self.device)
    }

    /// Checks that an array is on the function's device, and has the type and shape of `like`.
    #[inline]
    fn check(
        &self,
        site: Site,
        (role, position): (&'static str, usize),
        array: &Term,
        like: &Term,
    ) -> Result<()> {
        let device = array.node().map_or(0, |node| node.device_id);
        if device == self.device.id()
            && array.dtype() == like.dtype()
            && array.shape() == like.shape()
        {
            return Ok(());
        }
        std::hint::cold_path();
        let given = describe(array, array.device().unwrap_or(&self.device));
        Err(Error::Signature {
            site,
            role,
            position,
            given,
            expected: describe(like, &self.device),
        })
    }

    /// Checks the arguments, whose types the signature has already checked, and fills in the holes.
    #[inline]
    fn bind(&self, site: Site, arguments: &[Argument]) -> Result<Call> {
        for (position, (argument, parameter)) in arguments.iter().zip(&self.parameters).enumerate()
        {
            if let Argument::Array(array) = argument {
                self.check(site, ("argument", position), array, parameter)?;
            }
        }
        let mut call = Call {
            addresses: self.constants.addresses[..].into(),
            scalars: self.constants.scalars[..].into(),
        };
        for (hole, position) in &self.holes {
            hole.fill(
                arguments[*position].word(),
                &mut call.addresses,
                &mut call.scalars,
            );
        }
        Ok(call)
    }

    /// Calls `run` with the executable for a call, and explains a failure.
    #[inline]
    fn with_executable<R>(
        &self,
        arguments: &[Argument],
        call: &Call,
        run: impl FnOnce(&Executable) -> Result<R, Stop>,
    ) -> Result<R> {
        let misaligned;
        let executable = if self.executable.accepts(&call.addresses) {
            &self.executable
        } else {
            misaligned = self.compile_for(call)?;
            &misaligned
        };
        run(executable).map_err(|stop| self.error_of(stop, arguments))
    }

    /// The same plan, for the alignment of a call's arguments.
    #[cold]
    fn compile_for(&self, call: &Call) -> Result<Executable> {
        on_runtime!(self.device, runtime => runtime.realign(&self.executable, &call.addresses))
    }

    #[cold]
    fn error_of(&self, stop: Stop, arguments: &[Argument]) -> Error {
        let ids = self.parameters.iter().filter_map(Term::node).map(Node::id);
        let values: Vec<_> = ids
            .zip(arguments.iter().map(|argument| argument.word()))
            .collect();
        error_of(stop, &self.roots, &values)
    }

    pub fn call(&self, site: Site, arguments: &[Argument]) -> Result<Terms> {
        let call = self.bind(site, arguments)?;
        self.with_executable(arguments, &call, |executable| {
            self.device.refuse_capture()?;
            let mut slots = Slots::new(executable, &call.addresses);
            let results = allocate_results(site, &self.device, &self.roots, &mut slots)?;
            // SAFETY: the arguments are borrowed and match their placeholders, the roots keep the other
            // inputs alive and write to none, and each result has a new buffer.
            on_runtime!(self.device, runtime => unsafe { runtime.run(&mut slots, &call.scalars, Temporaries::Pooled) })?;
            Ok(results)
        })
    }

    pub fn call_into(
        &self,
        site: Site,
        arguments: &[Argument],
        targets: &mut [&mut Term],
    ) -> Result<()> {
        if targets.len() != self.roots.len() {
            let position = targets.len().min(self.roots.len());
            let show = |term: Option<&Term>| {
                term.map_or("missing".into(), |term| describe(term, &self.device))
            };
            let (given, expected) = (
                show(targets.get(position).map(|target| &**target)),
                show(self.roots.get(position)),
            );
            return Err(Error::Signature {
                site,
                role: "target",
                position,
                given,
                expected,
            });
        }
        let mut in_place = self.executable.plan.checks.is_none();
        for (position, (target, root)) in targets.iter_mut().zip(&self.roots).enumerate() {
            self.check(site, ("target", position), target, root)?;
            in_place &= !must_detach(site, target)?;
        }
        if !in_place {
            return self.call_and_copy(site, arguments, targets);
        }
        let call = self.bind(site, arguments)?;
        self.with_executable(arguments, &call, |executable| {
            let mut slots = Slots::new(executable, &call.addresses);
            set_results(&mut slots, targets.iter().map(|target| &**target));
            self.with_workspace(executable, |workspace| {
                workspace.set(&mut slots);
                // SAFETY: the inputs are as in `call`. Nothing else refers to a target, so it is no
                // input, and this call has the workspace to itself.
                on_runtime!(self.device, runtime => unsafe { runtime.run(&mut slots, &call.scalars, Temporaries::Given) })
            })
        })
    }

    /// Computes the results apart, and then gives them to targets that have been checked.
    #[cold]
    fn call_and_copy(
        &self,
        site: Site,
        arguments: &[Argument],
        targets: &mut [&mut Term],
    ) -> Result<()> {
        for (target, result) in targets.iter_mut().zip(self.call(site, arguments)?) {
            match (target.is_unique(), target.buffer(), result.buffer()) {
                // SAFETY: the buffers have one size and one device, and nothing else refers to the target's.
                (true, Some(to), Some(from)) => unsafe { to.copy_from(from)? },
                _ => **target = result,
            }
        }
        Ok(())
    }

    pub fn iterate(&self, site: Site, times: usize, arguments: &[Argument]) -> Result<Terms> {
        self.bind(site, arguments)?;
        let mut state = Terms::new();
        for (position, root) in self.roots.iter().enumerate() {
            let Some(Argument::Array(array)) = arguments.get(position) else {
                let (given, expected) = ("not an array".into(), describe(root, &self.device));
                return Err(Error::Signature {
                    site,
                    role: "argument",
                    position,
                    given,
                    expected,
                });
            };
            self.check(site, ("argument", position), array, root)?;
            state.push(Term::clone(array));
        }
        let mut left = times;
        // The first calls leave the state in two sets of new buffers, which the rest alternate between.
        if times >= 4 {
            let first = self.call(site, &with_state(&state, arguments))?;
            let second = self.call(site, &with_state(&first, arguments))?;
            match self.alternate(site, [&second, &first], arguments, (times - 2) / 2) {
                Ok(()) => (state, left) = (second, times % 2),
                Err(Stop::Failed(error)) => return Err(*error),
                // Calling it step by step finds which call had the bad index.
                Err(Stop::BadIndex(_)) => {}
            }
        }
        for _ in 0..left {
            let next = self.call(site, &with_state(&state, arguments))?;
            state = next;
        }
        Ok(state)
    }

    /// Calls it from one state into the other and back, so many times. Nothing else refers to either.
    fn alternate(
        &self,
        site: Site,
        states: [&Terms; 2],
        arguments: &[Argument],
        times: usize,
    ) -> Result<(), Stop> {
        let [there, back] = states.map(|state| self.bind(site, &with_state(state, arguments)));
        let (there, back) = (there?, back?);
        let executable = &self.compile_for(&there)?;
        let workspace = Workspace::new(&self.device, executable)?;
        let mut runs = [(&there, states[1]), (&back, states[0])].map(|(call, results)| {
            let mut slots = Slots::new(executable, &call.addresses);
            set_results(&mut slots, results.iter());
            workspace.set(&mut slots);
            slots
        });
        // SAFETY: the inputs are as in `call`, and both states are from the pool, so are aligned alike.
        // Each run writes the state that it does not read, and the workspace is new.
        on_runtime!(self.device, runtime => unsafe { runtime.repeat(&mut runs, &there.scalars, times) })
    }

    #[inline]
    fn with_workspace(
        &self,
        executable: &Executable,
        work: impl FnOnce(&Workspace) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        if executable.plan.buffers.len() == self.roots.len() {
            return work(&Workspace::default());
        }
        let idle = self.workspaces.lock().pop();
        let workspace = idle.map_or_else(|| Workspace::new(&self.device, executable), Ok)?;
        let outcome = work(&workspace);
        self.workspaces.lock().push(workspace);
        outcome
    }
}

impl Workspace {
    fn new(device: &Device, executable: &Executable) -> Result<Self, Box<Error>> {
        let (mut workspace, mut free) = (Self::default(), Vec::<(usize, usize)>::new());
        let mut live = foldhash::HashMap::default();
        for stage in &executable.plan.stages {
            for &slot in &stage.allocates {
                let bytes = executable.bytes(slot);
                let fitting = (0..free.len()).filter(|&at| free[at].1 as u128 >= bytes);
                let block = match fitting.min_by_key(|&at| free[at].1) {
                    Some(at) => free.swap_remove(at),
                    None => {
                        let buffer = workspace.buffers.push_mut(device.allocate(bytes)?);
                        (buffer.address(), buffer.bytes())
                    }
                };
                workspace.places.push((slot, block.0, bytes as usize));
                live.insert(slot, block);
            }
            free.extend(stage.frees.iter().filter_map(|slot| live.remove(slot)));
        }
        Ok(workspace)
    }

    #[inline]
    fn set(&self, slots: &mut Slots) {
        (self.places.iter()).for_each(|&(slot, address, bytes)| slots.set(slot, address, bytes));
    }
}

#[inline]
fn set_results<'a>(slots: &mut Slots, arrays: impl Iterator<Item = &'a Term>) {
    for (&slot, buffer) in slots
        .outputs()
        .iter()
        .flatten()
        .zip(arrays.filter_map(Term::buffer))
    {
        slots.set(slot, buffer.address(), buffer.bytes());
    }
}

/// The arguments, with the leading ones replaced.
fn with_state<'a>(state: &'a [Term], arguments: &[Argument<'a>]) -> SmallVec<Argument<'a>, 8> {
    let rest = arguments[state.len()..].iter().copied();
    state.iter().map(Argument::Array).chain(rest).collect()
}

fn describe(term: &Term, device: &Device) -> String {
    let array = format!("{:?}{}", term.dtype(), term.shape()).to_lowercase();
    format!("{array} on {device}")
}
