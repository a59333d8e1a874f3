//! A test body, with the targets it applies to and the process it needs.

use std::fmt::Display;
use std::panic::Location;

use super::context::Context;
use super::machine::Need;
use super::process::Environment;
use super::target::Target;

/// What a body returns. `?` takes any error and notes where it came up.
pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure(pub(super) String);

impl<E: Display> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        Self(format!("{}: {error}", Location::caller()))
    }
}

/// Defines a module's `cases()` from its bodies, each followed by any calls on its [`Case`].
macro_rules! cases {
    ($($body:ident $(.$method:ident($($argument:expr),* $(,)?))*),* $(,)?) => {
        pub(crate) fn cases() -> Vec<$crate::harness::Case> {
            vec![$(
                $crate::harness::Case::new(module_path!(), stringify!($body), $body)
                    $(.$method($($argument),*))*
            ),*]
        }
    };
}
pub(crate) use cases;

pub(crate) struct Case {
    pub(super) name: String,
    pub(super) body: Box<dyn Fn(Context) -> Outcome + Send + Sync>,
    pub(super) exclusions: Vec<(Target, &'static str)>,
    pub(super) needs: Vec<(Target, Need)>,
    pub(super) prepare: fn(&mut Environment) -> Outcome,
    pub(super) variables: Vec<(&'static str, &'static str)>,
    pub(super) rounds: Option<usize>,
    pub(super) once_on: Vec<Target>,
    pub(super) long_on: Vec<Target>,
    /// Why the case holds only for the C++ compiler's code, if that is so.
    native_only: Option<&'static str>,
}

impl Case {
    pub(crate) fn new<Kind>(module: &str, function: &str, body: impl Body<Kind>) -> Self {
        let module = module.split_once("::").map_or(module, |(_, rest)| rest);
        Self {
            name: format!("{module}::{function}"),
            body: Box::new(move |cx| body.run(cx)),
            exclusions: Vec::new(),
            needs: Vec::new(),
            prepare: |_| Ok(()),
            variables: Vec::new(),
            rounds: None,
            once_on: Vec::new(),
            long_on: Vec::new(),
            native_only: None,
        }
    }

    /// Names another run of the same body, such as one in another environment.
    pub(crate) fn variant(mut self, name: &str) -> Self {
        self.name = format!("{}::{name}", self.name);
        self
    }

    /// Reports the case as skipped on `targets`, for `reason`.
    pub(crate) fn except(mut self, targets: &[Target], reason: &'static str) -> Self {
        self.exclusions
            .extend(targets.iter().map(|&target| (target, reason)));
        self
    }

    /// Reports the case as skipped everywhere but on `targets`, for `reason`.
    pub(crate) fn only(self, targets: &[Target], reason: &'static str) -> Self {
        let mut others = Target::ALL.to_vec();
        others.retain(|target| !targets.contains(target));
        self.except(&others, reason)
    }

    /// Reports the case as skipped on a machine that does not meet `need`.
    pub(crate) fn needs(mut self, need: Need) -> Self {
        self.needs.extend(Target::ALL.map(|target| (target, need)));
        self
    }

    /// Like [`Self::needs`], for one target alone.
    pub(crate) fn needs_on(mut self, target: Target, need: Need) -> Self {
        self.needs.push((target, need));
        // A driver that stands in for PoCL need not have two devices either.
        if need == Need::TwoGpus {
            self.needs.push((Target::OpenCl, Need::TwoOpenClDevices));
        }
        self
    }

    /// Changes the environment of each process before it starts.
    pub(crate) fn prepare(mut self, prepare: fn(&mut Environment) -> Outcome) -> Self {
        self.prepare = prepare;
        self
    }

    /// Sets an environment variable in each process, before [`Self::prepare`] has its turn.
    pub(crate) fn env(mut self, name: &'static str, value: &'static str) -> Self {
        self.variables.push((name, value));
        self
    }

    /// Has Host and Mock run CUDA C on one engine, which is `native` or `ptx`.
    pub(crate) fn on_engine(self, engine: &'static str) -> Self {
        self.env("STREAM_EXECUTOR_CPU_ENGINE", engine)
    }

    /// Reports the case's run on the PTX engine as skipped, for `reason`.
    pub(crate) fn native_only(mut self, reason: &'static str) -> Self {
        self.native_only = Some(reason);
        self
    }

    /// Makes this the run of the case that takes CUDA C through NVRTC to the PTX engine.
    pub(crate) fn on_ptx(self) -> Self {
        let case = match self.native_only {
            Some(reason) => self.except(&Target::CPU, reason),
            None => self,
        };
        (case.variant("on_ptx").on_engine("ptx"))
            .only(&Target::CPU, "only the CPU has the PTX engine")
            .needs(Need::Nvrtc)
            .once_on(&Target::CPU)
    }

    /// Leaves out a full run's second seed on `targets`.
    pub(crate) fn once_on(mut self, targets: &[Target]) -> Self {
        self.once_on.extend(targets);
        self
    }

    /// Reports the case as skipped on `targets`, except in a full run such as CI's.
    pub(crate) fn long_on(mut self, targets: &[Target]) -> Self {
        self.long_on.extend(targets);
        self
    }

    /// Runs the body in at least `count` processes, told apart by [`Context::round`].
    pub(crate) fn rounds(mut self, count: usize) -> Self {
        self.rounds = Some(count);
        self
    }
}

/// A function that can be a case. `Kind` only keeps the two implementations apart.
pub(crate) trait Body<Kind>: Send + Sync + 'static {
    fn run(&self, cx: Context) -> Outcome;
}

/// An `async fn` runs as a task, so that on a multi-thread runtime it moves between workers.
impl<F, Task> Body<(Task,)> for F
where
    F: Fn(Context) -> Task + Send + Sync + 'static,
    Task: Future<Output = Outcome> + Send + 'static,
{
    fn run(&self, cx: Context) -> Outcome {
        let runtime = cx.runtime();
        runtime.block_on(runtime.spawn(self(cx)))?
    }
}

/// A plain `fn` runs on the main thread, outside any runtime.
impl<F> Body<()> for F
where
    F: Fn(Context) -> Outcome + Send + Sync + 'static,
{
    fn run(&self, cx: Context) -> Outcome {
        self(cx)
    }
}
