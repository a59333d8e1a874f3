//! Runs each case on each target, every time in a process of its own.
//!
//! Devices are shared within a process, faults are sticky, and the library path picks the driver,
//! so no two bodies can share one. The binary starts itself again with [`CHILD`] naming one body.

mod case;
mod context;
mod exclusive;
mod icd;
mod machine;
pub(crate) mod pocl;
mod process;
pub(crate) mod programs;
pub(crate) mod sim;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

pub(crate) use case::{Case, Outcome, cases};
pub(crate) use context::Context;
pub(crate) use machine::{INSTALLATIONS, Need};
pub(crate) use process::{Environment, TOO_MUCH_CPU, time_limit};
pub(crate) use target::Target;

/// Set in a child to "TARGET ROUND SEED CASE".
const CHILD: &str = "STREAM_EXECUTOR_CHILD";
const REQUIRE: &str = "STREAM_EXECUTOR_REQUIRE";
const FIRST_SEED: &str = "STREAM_EXECUTOR_SEED";
const SEED_COUNT: &str = "STREAM_EXECUTOR_SEEDS";
/// Set to 1, it adds the long cases and a second seed.
const FULL: &str = "STREAM_EXECUTOR_FULL";
/// Names a file of test names, one on each line. No other test runs.
const CHOSEN: &str = "STREAM_EXECUTOR_TESTS";

/// A command to put in front of each test's process, such as a sanitizer. Spaces part its words.
const WRAPPER: &str = "STREAM_EXECUTOR_WRAPPER";

/// What a wrapped child prints once its body has passed. A wrapper may exit with 0 though the child
/// has crashed or never started, as compute-sanitizer can.
const BODY_PASSED: &str = "the body has passed";

/// Under `--nocapture`, a process that takes longer than this is named.
const SLOW: Duration = Duration::from_secs(10);

/// Many tests mostly sleep, so by default this many more run at once than there are cores.
const EXTRA_THREADS: usize = 2;

/// The start of the message of a panic that a body causes on purpose.
pub(crate) const ON_PURPOSE: &str = "on purpose";

pub(crate) fn main(cases: Vec<Case>) -> ExitCode {
    let outcome = match env::var(CHILD) {
        Ok(order) => run_child(cases, &order),
        Err(_) => run_parent(cases),
    };
    outcome.unwrap_or_else(|failure| {
        eprintln!("error: {}", failure.0);
        ExitCode::FAILURE
    })
}

fn run_child(cases: Vec<Case>, order: &str) -> Outcome<ExitCode> {
    let [target, round, seed, name] = order.split(' ').collect::<Vec<_>>()[..] else {
        return Err(format!("{CHILD} is malformed: {order}").into());
    };
    let cx = Context {
        target: Target::named(target).ok_or("no such target")?,
        round: round.parse()?,
        seed: seed.parse()?,
    };
    let errands = [exclusive::cases(), icd::cases()].into_iter().flatten();
    let case = cases
        .into_iter()
        .chain(errands)
        .find(|case| case.name == name);
    process::end_after_the_time_limit()?;

    // Any other panic ends the process, as under `panic = "abort"`, so that neither a library
    // thread nor a `catch_unwind` can hide it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let message = panic.payload_as_str().unwrap_or(ON_PURPOSE);
        if !message.starts_with(ON_PURPOSE) {
            report(panic);
            std::process::abort();
        }
    }));
    cx.forbid_driver_calls();
    (case.ok_or("no such case")?.body)(cx)?;
    if env::var_os(WRAPPER).is_some() {
        println!("{BODY_PASSED}");
    }
    Ok(ExitCode::SUCCESS)
}

fn run_parent(cases: Vec<Case>) -> Outcome<ExitCode> {
    let mut arguments = Arguments::from_args();
    check_requirements(&env::var(REQUIRE).unwrap_or_default())?;
    let is_full = number_from(FULL)?.is_some_and(|value| value != 0);
    let seeds = Seeds {
        first: number_from(FIRST_SEED)?,
        count: number_from(SEED_COUNT)?,
        is_full,
    };
    let is_live = arguments.nocapture;
    time_limit()?;

    let cases: Vec<_> = cases.into_iter().map(Arc::new).collect();
    let mut trials = Vec::new();
    let mut absences = BTreeMap::new();
    for target in Target::ALL {
        let absence = first_unmet(target.needs());
        absences.extend(absence.clone().map(|reason| (target.name(), reason)));
        for case in &cases {
            let skip = absence
                .clone()
                .or_else(|| reason_to_skip(case, target, is_full));
            let name = format!("{}::{}", target.name(), case.name);
            let case = Arc::clone(case);
            trials.push(Trial::ignorable_test(name, move || match skip {
                Some(reason) => Ok(Completion::ignored_with(reason)),
                None => run_case(&case, target, seeds, is_live).map(|()| Completion::Completed),
            }));
        }
    }

    if let Some(file) = env::var_os(CHOSEN) {
        let chosen = fs::read_to_string(&file).map_err(|error| {
            case::Failure(format!("{CHOSEN} names {}: {error}", file.display()))
        })?;
        let chosen = BTreeSet::from_iter(chosen.lines());
        trials.retain(|trial| chosen.contains(trial.name()));
        absences.retain(|target, _| chosen.iter().any(|name| name.starts_with(target)));
    }

    plan(&mut arguments, &mut trials);
    let conclusion = libtest_mimic::run(&arguments, trials);
    if !arguments.list {
        for (target, reason) in absences {
            println!("skipped every test on {target}: {reason}");
        }
    }
    Ok(conclusion.exit_code())
}

/// Chooses how many tests run at once, and in what order.
fn plan(arguments: &mut Arguments, trials: &mut [Trial]) {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = *arguments.test_threads.get_or_insert(cores + EXTRA_THREADS);
    // Neighbouring tests load the same kernels. Side by side, each would compile them, whereas a
    // test that runs later finds them in the cache.
    if threads > 1 && !arguments.list {
        fastrand::Rng::with_seed(0).shuffle(trials);
    }
}

/// Fails unless everything in the comma-separated `names` is present.
fn check_requirements(names: &str) -> Outcome {
    for name in names.split(',').map(str::trim) {
        let needs = match (name, Target::named(name)) {
            (_, Some(target)) => target.needs(),
            ("nvrtc", _) => &[Need::Nvrtc],
            ("installations", _) => &[Need::Installations],
            ("", _) => &[],
            _ => {
                let known = Target::ALL.map(Target::name).join(", ");
                let problem = format!(
                    "{REQUIRE} names `{name}`, which is not one of {known}, nvrtc, installations"
                );
                return Err(case::Failure(problem));
            }
        };
        if let Some(reason) = first_unmet(needs) {
            return Err(case::Failure(format!(
                "{REQUIRE} makes {name} mandatory, but {reason}"
            )));
        }
    }
    Ok(())
}

fn number_from(variable: &str) -> Outcome<Option<u64>> {
    let Ok(text) = env::var(variable) else {
        return Ok(None);
    };
    let number = text.parse();
    number
        .map(Some)
        .map_err(|_| case::Failure(format!("{variable} is `{text}`, not a whole number")))
}

fn first_unmet(needs: &[Need]) -> Option<String> {
    needs.iter().find_map(|need| need.check().err())
}

fn reason_to_skip(case: &Case, target: Target, is_full: bool) -> Option<String> {
    let mut needs = case.needs.iter().filter(|(on, _)| *on == target);
    let is_left_out = !is_full && case.long_on.contains(&target);
    let exclusion = case.exclusions.iter().find(|(on, _)| *on == target);
    exclusion
        .map(|(_, reason)| reason.to_string())
        .or_else(|| needs.find_map(|(_, need)| need.check().err()))
        .or_else(|| is_left_out.then(|| format!("it is long, so it needs {FULL}=1")))
}

#[derive(Clone, Copy)]
struct Seeds {
    first: Option<u64>,
    count: Option<u64>,
    is_full: bool,
}

impl Seeds {
    /// How many processes `case` gets on `target`.
    fn rounds(self, case: &Case, target: Target) -> usize {
        let by_default = 1 + u64::from(self.is_full && !case.once_on.contains(&target));
        (self.count.unwrap_or(by_default) as usize).max(case.rounds.unwrap_or(1))
    }
}

/// Runs `case` in a child behind the words of `wrapper`, and gives what they printed.
fn run_round(cx: Context, case: &Case, wrapper: &[&str]) -> Outcome<String> {
    let order = format!(
        "{} {} {} {}",
        cx.target.name(),
        cx.round,
        cx.seed,
        case.name
    );
    let printed = process::run(cx, (CHILD, &order), case, wrapper)?;
    if !wrapper.is_empty() && !printed.contains(BODY_PASSED) {
        let problem = format!("the wrapper succeeded, but the body did not end\n{printed}");
        return Err(case::Failure(problem));
    }
    Ok(printed)
}

/// Runs a case of the harness's own, which finds something out in the environment of `target`.
fn run_errand(target: Target, errand: &Case) -> Outcome<String> {
    let (round, seed) = (0, 0);
    run_round(
        Context {
            target,
            round,
            seed,
        },
        errand,
        &[],
    )
}

/// With `is_live`, a failure is printed at once and not at the end, which a run may never reach.
fn run_case(case: &Case, target: Target, seeds: Seeds, is_live: bool) -> Result<(), Failed> {
    let name = format!("{}::{}", target.name(), case.name);
    let wrapper = env::var(WRAPPER).unwrap_or_default();
    let wrapper = Vec::from_iter(wrapper.split_whitespace());
    let _turn = exclusive::take_turn(target).map_err(|failure| failure.0)?;
    // A start that depends on the name makes the suite as a whole cover many seeds, and the same
    // ones in every run. Host and Mock start one seed later, so that even with one seed a case meets
    // both kinds of runtime.
    let by_name = || {
        let bytes = case.name.bytes();
        let hash = bytes.fold(0, |sum, byte| (sum * 31 + u64::from(byte)) % 1_000_003);
        hash + u64::from(Target::CPU.contains(&target))
    };
    let first = seeds.first.unwrap_or_else(by_name);
    for round in 0..seeds.rounds(case, target) {
        let seed = first.wrapping_add(round as u64);
        let cx = Context {
            target,
            round,
            seed,
        };
        let start = Instant::now();
        let outcome = run_round(cx, case, &wrapper);
        if is_live && start.elapsed() > SLOW {
            println!("slow: {name} took {:.0?}", start.elapsed());
        }
        let Err(failure) = outcome else { continue };
        let runtime = if cx.is_multi_thread() {
            "multi-thread"
        } else {
            "current-thread"
        };
        let account = format!(
            "round {round}, seed {seed}, {runtime} runtime \
             (to repeat: {FIRST_SEED}={first} {SEED_COUNT}={})\n{}",
            round + 1,
            failure.0
        );
        if is_live {
            println!("---- {name} ----\n{account}");
            return Err("Its account is above.".into());
        }
        return Err(account.into());
    }
    Ok(())
}
