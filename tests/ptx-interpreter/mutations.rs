//! No change to a kernel's text makes the parser, the decoder or the interpreter panic or run away.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use fastrand::Rng;
use random_text::{SEEDS, babble, mutate};
use stream_executor_ptx::Module;

use crate::support::{HEADER, assemble, case};

/// It has an instruction of each family.
const SAMPLER: &str = include_str!("sampler.ptx");

/// Takes `text` as far as it goes. Returns whether its kernel was run.
fn attempt(text: &str, find_races: bool) -> bool {
    let kernel = match Module::open(text).and_then(|module| module.kernel("k")) {
        Ok(kernel) => kernel,
        Err(error) => {
            assert!(
                error.line.is_some() || error.message.contains("no kernel"),
                "{error}"
            );
            return false;
        }
    };
    let mut case = case(64, "").words(512).input(&[3; 512]);
    case.find_races = find_races;
    let (stop, (running, ended)) = (&AtomicBool::new(false), mpsc::channel::<()>());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let _ = ended.recv_timeout(Duration::from_millis(20));
            stop.store(true, Ordering::Relaxed);
        });
        let _running = running;
        case.launch_with(&kernel, stop, |_| {}).is_ok()
    })
}

/// Puts words of `text` in the place of others that start alike, which mostly keeps it valid.
fn swap_words(random: &mut Rng, text: &str) -> String {
    let is_gap = |character: char| " \n.,;[]{}()|+".contains(character);
    let mut pieces = Vec::from_iter(text.split_inclusive(is_gap).map(|piece| {
        let word = piece.trim_end_matches(is_gap);
        [word, &piece[word.len()..]]
    }));
    let kind = |word: &str| word.chars().next().map(|it| (it == '%', it.is_numeric()));
    for _ in 0..random.usize(1..4) {
        let to = random.usize(..pieces.len());
        let mut others = std::iter::repeat_with(|| pieces[random.usize(..pieces.len())][0]);
        pieces[to][0] = others
            .find(|other| kind(other) == kind(pieces[to][0]))
            .unwrap();
    }
    pieces.concat().concat()
}

#[test]
fn sampler_runs_to_its_end() {
    assemble(SAMPLER);
    let (kernel, case) = (
        Module::open(SAMPLER).unwrap().kernel("k").unwrap(),
        case(64, "").words(512),
    );
    let (report, _) = case
        .input(&[3; 512])
        .checked()
        .launch_with(&kernel, &false.into(), |_| {})
        .unwrap();
    assert_eq!((report.result, &report.output[..]), (Ok(()), &b"64"[..]));
}

#[test]
fn mutated_kernel_runs_or_is_refused() {
    let mut runs = 0;
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        runs += u64::from(attempt(&mutate(random, SAMPLER), false));
        runs += u64::from(attempt(&swap_words(random, SAMPLER), seed % 4 == 0));
    }
    assert!(
        runs > SEEDS / 10,
        "only {runs} mutants reached the interpreter"
    );
}

#[test]
fn babble_is_refused_with_a_line() {
    for seed in 0..SEEDS {
        let words = babble(&mut Rng::with_seed(seed), SAMPLER, &[" ", "\n", ""]);
        attempt(&format!("{HEADER}{words}"), false);
        attempt(&case(1, &words).text(), false);
    }
}
