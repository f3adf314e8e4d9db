//! A compiled function, without its types.

use super::arguments::Argument;
use crate::array::must_detach;
use crate::device::{Buffer, on_runtime};
use crate::eval::{Terms, allocate_results, device_of, error_of, position_of, report};
use crate::expr::{Flat, Kind, Node, Term, check_together};
use crate::runtime::{Executable, Slots, Stop, Temporaries};
use crate::{Device, Error, PlanReport, Result, Shape, Site};
use parking_lot::Mutex;
use smallvec::SmallVec;

pub(super) struct Function {
    device: Device,
    device_id: usize,
    /// The placeholder of each argument.
    parameters: Vec<Term>,
    /// The results' expressions, which keep alive the arrays that the function captured.
    roots: Terms,
    /// Where each of the program's addresses and scalars comes from.
    addresses: Vec<Origin>,
    scalars: Vec<Origin>,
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

/// The most arguments that a tuple has.
const ARGUMENTS: usize = 8;

/// The address or the bits of each argument of a call, and then zeros.
type Words = [u64; ARGUMENTS + 1];

/// A word that a program takes: the sum of one of a call's [`Words`] and a constant.
#[derive(Clone, Copy)]
struct Origin(usize, u64);

impl Origin {
    #[inline]
    fn among(&self, words: &Words) -> u64 {
        words[self.0].wrapping_add(self.1)
    }
}

/// A placeholder for each argument.
pub(super) fn parameters(site: Site, arguments: &[Argument]) -> Vec<Term> {
    let placeholder = |argument: &Argument| match *argument {
        Argument::Array(array) => Term::derived(
            site,
            Kind::Placeholder(array.device().cloned()),
            array.dtype,
            array.shape(),
            [],
        ),
        Argument::Scalar(dtype, _) => {
            Term::derived(site, Kind::Placeholder(None), dtype, &Shape::SCALAR, [])
        }
    };
    arguments.iter().map(placeholder).collect()
}

impl Function {
    pub fn new(site: Site, parameters: Vec<Term>, roots: Terms) -> Result<Self> {
        let terms = [&parameters[..], &roots].concat();
        check_together(site, &terms)?;
        let device = device_of(&terms).unwrap_or(&Device::CPU).clone();
        let mut flat = Flat::default();
        flat.flatten(&roots, |_| {});
        let Flat {
            program,
            arguments,
            holes,
            ..
        } = flat;
        let mut addresses: Vec<_> = (arguments.addresses.iter())
            .map(|&address| Origin(ARGUMENTS, address as u64))
            .collect();
        let mut scalars: Vec<_> = (arguments.scalars.iter())
            .map(|&bits| Origin(ARGUMENTS, bits))
            .collect();
        for hole in holes {
            let origins = if hole.is_scalar {
                &mut scalars
            } else {
                &mut addresses
            };
            origins[hole.index].0 = position_of(&hole, parameters.iter().map(|term| term.id()))?;
        }
        Ok(Self {
            executable: on_runtime!(device, runtime => runtime.compile(&program, &arguments.sizes, &arguments.addresses))?,
            device_id: device.id(),
            device,
            parameters,
            roots,
            addresses,
            scalars,
            workspaces: Mutex::default(),
        })
    }

    pub fn report(&self) -> PlanReport {
        report(&self.roots, &self.device)
    }

    /// Checks that an array is on the function's device, and has the type and shape of `like`.
    #[inline(always)]
    fn check(
        &self,
        site: &Site,
        role: (&'static str, usize),
        array: &Node,
        like: &Node,
    ) -> Result<(), Box<Error>> {
        if array.device_id == self.device_id
            && array.dtype == like.dtype
            && array.shape == like.shape
        {
            return Ok(());
        }
        Err(self.mismatch(site, role, Some(array), Some(like)))
    }

    #[cold]
    fn mismatch(
        &self,
        &site: &Site,
        (role, position): (&'static str, usize),
        given: Option<&Node>,
        expected: Option<&Node>,
    ) -> Box<Error> {
        let describe = |node: &Node, device: Option<&Device>| {
            let array = format!("{:?}{}", node.dtype, node.shape).to_lowercase();
            format!("{array} on {}", device.unwrap_or(&self.device))
        };
        let device = |array: &'_ Node| {
            array
                .kind
                .device()
                .or_else(|| device_of(&array.inputs))
                .cloned()
        };
        let given = given.map_or("not an array".into(), |given| {
            describe(given, device(given).as_ref())
        });
        let expected = expected.map_or("nothing".into(), |expected| describe(expected, None));
        Box::new(Error::Signature {
            site,
            role,
            position,
            given,
            expected,
        })
    }

    /// Checks the arguments, whose types the signature has already checked, and gives their words.
    #[inline(always)]
    fn words(&self, site: &Site, arguments: &[Argument]) -> Result<Words, Box<Error>> {
        let mut words = Words::default();
        for (position, (&argument, parameter)) in arguments.iter().zip(&self.parameters).enumerate()
        {
            words[position] = match argument {
                Argument::Scalar(_, bits) => bits,
                Argument::Array(array) => {
                    self.check(site, ("argument", position), array, parameter)?;
                    array.buffer().map_or(0, Buffer::address) as u64
                }
            };
        }
        Ok(words)
    }

    #[inline(always)]
    fn addresses(&self, words: &Words) -> impl Iterator<Item = usize> {
        self.addresses
            .iter()
            .map(|origin| origin.among(words) as usize)
    }

    /// Appends the addresses and the scalars of a call to empty lists, which are too large to return.
    #[inline(always)]
    fn fill(
        &self,
        words: &Words,
        addresses: &mut SmallVec<usize, 16>,
        scalars: &mut SmallVec<u64, 16>,
    ) {
        self.addresses(words)
            .for_each(|address| addresses.push(address));
        self.executable
            .plan
            .buffers
            .iter()
            .for_each(|_| addresses.push(0));
        (self.scalars.iter()).for_each(|origin| scalars.push(origin.among(words)));
    }

    /// Calls `run` with the slots and the scalars of a call, and explains a failure.
    #[inline(always)]
    fn with_slots<R>(
        &self,
        words: &Words,
        run: impl FnOnce(&mut Slots, &[u64]) -> Result<R, Stop>,
    ) -> Result<R, Box<Error>> {
        let misaligned;
        let executable = if self.executable.accepts(self.addresses(words)) {
            &self.executable
        } else {
            misaligned = self.realigned(words)?;
            &misaligned
        };
        let (mut addresses, mut scalars) = (SmallVec::new(), SmallVec::new());
        self.fill(words, &mut addresses, &mut scalars);
        run(&mut Slots::new(executable, &mut addresses), &scalars)
            .map_err(|stop| self.error_of(stop, words))
    }

    /// The same plan, for the alignment of a call's arguments.
    #[cold]
    fn realigned(&self, words: &Words) -> Result<Box<Executable>, Box<Error>> {
        let addresses: Vec<_> = self.addresses(words).collect();
        Ok(
            on_runtime!(self.device, runtime => runtime.realign(&self.executable, &addresses))?
                .into(),
        )
    }

    #[cold]
    fn error_of(&self, stop: Stop, words: &Words) -> Box<Error> {
        let values: Vec<_> = self
            .parameters
            .iter()
            .map(|term| term.id())
            .zip(*words)
            .collect();
        error_of(stop, &self.roots, &values).into()
    }

    pub fn call(&self, site: &Site, arguments: &[Argument]) -> Result<Terms, Box<Error>> {
        self.with_slots(&self.words(site, arguments)?, #[inline(always)] |slots, scalars| {
            self.device.refuse_capture()?;
            let results = allocate_results(*site, &self.device, &self.roots, slots)?;
            // SAFETY: the arguments are borrowed and match their placeholders, the roots keep the other
            // inputs alive and write to none, and each result has a new buffer.
            on_runtime!(self.device, runtime => unsafe { runtime.run(slots, scalars, Temporaries::Pooled) })?;
            Ok(results)
        })
    }

    pub fn call_into(
        &self,
        site: &Site,
        arguments: &[Argument],
        targets: &mut [&mut Term],
    ) -> Result<(), Box<Error>> {
        if targets.len() != self.roots.len() {
            let position = targets.len().min(self.roots.len());
            let (given, expected) = (targets.get(position), self.roots.get(position));
            return Err(self.mismatch(
                site,
                ("target", position),
                given.map(|term| &***term),
                expected.map(|term| &**term),
            ));
        }
        let mut in_place = self.executable.plan.checks.is_none();
        for (position, (target, root)) in targets.iter_mut().zip(&self.roots).enumerate() {
            self.check(site, ("target", position), target, root)?;
            in_place &= target.is_unique() || !must_detach(*site, target)?;
        }
        if !in_place {
            return self.call_and_copy(site, arguments, targets);
        }
        self.with_slots(&self.words(site, arguments)?, #[inline(always)] |slots, scalars| {
            set_results(slots, targets.iter().map(|target| &**target));
            let has_temporaries = self.executable.plan.buffers.len() > self.roots.len();
            let workspace = has_temporaries.then(|| self.workspace(slots)).transpose()?;
            // SAFETY: the inputs are as in `call`. Nothing else refers to a target, so it is no
            // input, and this call has the workspace to itself.
            let outcome = on_runtime!(self.device, runtime => unsafe { runtime.run(slots, scalars, Temporaries::Given) });
            if let Some(workspace) = workspace {
                self.workspaces.lock().push(workspace);
            }
            outcome
        })
    }

    /// Sets the temporaries' slots to a workspace that no other call is using.
    fn workspace(&self, slots: &mut Slots) -> Result<Workspace, Box<Error>> {
        let idle = self.workspaces.lock().pop();
        let workspace = idle.map_or_else(|| Workspace::new(&self.device, &self.executable), Ok)?;
        workspace.set(slots);
        Ok(workspace)
    }

    /// Computes the results apart, and then gives them to targets that have been checked.
    #[cold]
    fn call_and_copy(
        &self,
        site: &Site,
        arguments: &[Argument],
        targets: &mut [&mut Term],
    ) -> Result<(), Box<Error>> {
        for (target, result) in targets.iter_mut().zip(self.call(site, arguments)?) {
            match (target.is_unique(), target.buffer(), result.buffer()) {
                // SAFETY: the buffers have one size and one device, and nothing else refers to the target's.
                (true, Some(to), Some(from)) => unsafe { to.copy_from(from)? },
                _ => **target = result,
            }
        }
        Ok(())
    }

    pub fn iterate(
        &self,
        site: &Site,
        times: usize,
        arguments: &[Argument],
    ) -> Result<Terms, Box<Error>> {
        self.words(site, arguments)?;
        let mut state = Terms::new();
        for (position, root) in self.roots.iter().enumerate() {
            let Some(Argument::Array(array)) = arguments.get(position) else {
                return Err(self.mismatch(site, ("argument", position), None, Some(root)));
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
                Err(Stop::Failed(error)) => return Err(error),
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
        site: &Site,
        states: [&Terms; 2],
        arguments: &[Argument],
        times: usize,
    ) -> Result<(), Stop> {
        let [there, back] = states.map(|state| self.words(site, &with_state(state, arguments)));
        let (there, back) = (there?, back?);
        let executable = self.realigned(&there)?;
        let workspace = Workspace::new(&self.device, &executable)?;
        let (mut there_slots, mut back_slots, mut scalars) = Default::default();
        self.fill(&there, &mut there_slots, &mut scalars);
        self.fill(&back, &mut back_slots, &mut SmallVec::new());
        let mut runs = [(&mut there_slots, states[1]), (&mut back_slots, states[0])].map(
            |(addresses, results)| {
                let mut slots = Slots::new(&executable, addresses);
                set_results(&mut slots, results.iter());
                workspace.set(&mut slots);
                slots
            },
        );
        // SAFETY: the inputs are as in `call`, and both states are from the pool, so are aligned alike.
        // Each run writes the state that it does not read, and the workspace is new.
        on_runtime!(self.device, runtime => unsafe { runtime.repeat(&mut runs, &scalars, times) })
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
