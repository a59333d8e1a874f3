//! Random programs, under random schedules, against a model that runs them one step at a time.

use std::ops::Range;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::world::{BYTES, Event, Id, Record, Stage, Work, World};
use crate::scheduler::ages::GRAIN;
use crate::scheduler::{Class, Payloads, QueueClass, Scheduler, StreamOptions};
use crate::types::config::{DeviceConfig, Priority};
use crate::types::error::ErrorKind;
use crate::types::region::Access;

#[derive(Clone, Debug)]
struct StreamPlan {
    device: usize,
    priority: Priority,
    class: QueueClass,
    is_inline: bool,
}

/// What a program does with one of its streams.
#[derive(Clone, Debug)]
enum Call {
    Enqueue(Work),
    /// Waits for one of the events so far.
    Wait(Index),
    Record,
    Observe(Index),
    PollInline,
    Cancel,
    Lose,
    Abandon,
}

#[derive(Clone, Debug)]
struct Program {
    is_synchronous: [bool; 2],
    is_one_domain: bool,
    native_queues: usize,
    has_watchdog: bool,
    /// How long each operation takes.
    millis: u64,
    streams: Vec<StreamPlan>,
    /// Each call is followed by some moves of the threads and the devices.
    calls: Vec<(Index, Call, Vec<Index>)>,
}

fn range() -> impl Strategy<Value = Range<usize>> {
    prop_oneof![
        3 => (0..BYTES).prop_map(|start| start..start + 1),
        1 => (0..BYTES, 1..=BYTES).prop_map(|(start, len)| start..BYTES.min(start + len)),
        1 => Just(0..BYTES),
    ]
}

fn work() -> impl Strategy<Value = Work> {
    use Class::{AsyncCallback, Blocking, Callback, Collective, Command, OwningCommand, Unordered};
    let class = prop_oneof![
        5 => Just(Command),
        2 => Just(Callback),
        2 => Just(Collective),
        3 => select(&[OwningCommand, Blocking, Unordered, AsyncCallback]),
    ];
    let access = select(&[Access::Read, Access::Overwrite, Access::ReadWrite]);
    let fails = proptest::bool::weighted(0.02);
    let flags = (any::<bool>(), fails, proptest::bool::weighted(0.1));
    let parts = (class, vec((range(), access), 0..3), flags);
    parts.prop_map(|(class, mut accesses, (is_awaited, fails, uses_peer))| {
        accesses.retain(|_| !matches!(class, Callback | AsyncCallback));
        Work {
            class,
            uses_peer: uses_peer && !accesses.is_empty() && class != Collective,
            accesses,
            is_awaited,
            fails,
        }
    })
}

fn program(max_moves: usize) -> impl Strategy<Value = Program> {
    let class = prop_oneof![
        4 => Just(QueueClass::Shared),
        1 => select(&[QueueClass::Import, QueueClass::Dedicated]),
    ];
    let priority = select(&[Priority::Normal, Priority::Low, Priority::High]);
    let stream = (0..2usize, priority, class, proptest::bool::weighted(0.3));
    let stream = stream.prop_map(|(device, priority, class, is_inline)| StreamPlan {
        device,
        priority,
        class,
        is_inline,
    });
    let call = prop_oneof![
        240 => work().prop_map(Call::Enqueue),
        20 => any::<Index>().prop_map(Call::Wait),
        20 => Just(Call::Record),
        20 => any::<Index>().prop_map(Call::Observe),
        20 => Just(Call::PollInline),
        5 => Just(Call::Cancel),
        1 => Just(Call::Lose),
        1 => Just(Call::Abandon),
    ];
    let calls = vec(
        (any::<Index>(), call, vec(any::<Index>(), 0..max_moves)),
        0..80,
    );
    let machine = (
        any::<[bool; 2]>(),
        any::<bool>(),
        1..4usize,
        0..4u64,
        any::<bool>(),
    );
    (machine, vec(stream, 1..24), calls).prop_map(|(machine, streams, calls)| Program {
        // The devices of one domain are of one platform.
        is_synchronous: machine.0.map(|is_so| is_so && !machine.1),
        is_one_domain: machine.1,
        native_queues: machine.2,
        millis: machine.3,
        has_watchdog: machine.4,
        streams,
        calls,
    })
}

/// What the model needs to know of a run, besides the world's records.
#[derive(Default)]
struct Run {
    /// The streams that were cancelled, or whose device was lost. Any of their work may fail.
    interrupted: Vec<usize>,
    /// The operations and observers that wait for an event of a stream that was interrupted by then.
    doomed: Vec<Id>,
    /// Whether a fault has struck a domain. Any work may fail, but the schedulers may learn of it late.
    faulted: bool,
}

fn execute(program: &Program) -> (World, Run) {
    let (mut world, mut run) = (World::new(&program.is_synchronous), Run::default());
    world.is_one_domain = program.is_one_domain;
    world.duration = Duration::from_millis(program.millis);
    for device in 0..2 {
        let mut config = DeviceConfig::new(device).lanes(program.native_queues);
        config.callback_threads = Some(program.native_queues);
        config.watchdog = program.has_watchdog.then_some(Duration::from_secs(1));
        world.with(device, |scheduler| scheduler.configure(&config));
    }
    for plan in &program.streams {
        let options = StreamOptions {
            priority: plan.priority,
            class: plan.class,
            borrows_threads: plan.is_inline,
            ..StreamOptions::default()
        };
        world.stream(plan.device, options);
    }
    let mut events: Vec<(Event, bool)> = Vec::new();
    let mut has_abandoned_flood = [false; 2];
    for (stream, call, moves) in &program.calls {
        let stream = stream.index(program.streams.len());
        let device = program.streams[stream].device;
        match call {
            Call::Enqueue(work) => drop(world.enqueue(stream, work.clone(), None)),
            Call::Wait(_) | Call::Observe(_) if events.is_empty() => {}
            Call::Wait(event) => {
                let (event, is_doomed) = event.get(&events);
                let id = world.enqueue(stream, Work::of(Class::Command), Some(event));
                run.doomed.extend(id.ok().filter(|_| *is_doomed));
            }
            Call::Observe(event) => {
                let (event, is_doomed) = event.get(&events);
                let id = world.observe(event);
                run.doomed.extend(is_doomed.then_some(id));
            }
            Call::Record => events.push((world.record(stream), run.interrupted.contains(&stream))),
            Call::PollInline => world.poll_inline(stream),
            Call::Cancel => {
                world.cancel(stream);
                run.interrupted.push(stream);
            }
            Call::Lose | Call::Abandon if program.is_one_domain => {
                world.fault(device);
                run.faulted = true;
            }
            Call::Lose | Call::Abandon => {
                match call {
                    Call::Abandon => {
                        has_abandoned_flood[device] |= world.with(device, is_in_flood);
                        world.abandon(device);
                    }
                    _ => world.lose(device),
                }
                let streams = 0..program.streams.len();
                (run.interrupted).extend(streams.filter(|&each| world.streams[each].0 == device));
            }
        }
        for choice in moves {
            if let moves @ [_, ..] = &world.moves()[..] {
                world.make(*choice.get(moves));
            }
        }
        let (listed, total) = world.with(device, Scheduler::backlog);
        assert_eq!(listed.len(), total);
        let oldest = listed.iter().map(|op| op.age).max().unwrap_or_default();
        let counted = world.with(device, Scheduler::counters).oldest_age();
        let is_close = (oldest..oldest + Duration::from_nanos(GRAIN)).contains(&counted);
        // The stand-ins for an abandoned flood have lost their own times.
        assert!(is_close || has_abandoned_flood[device]);
    }
    (world, run)
}

/// Whether a thread has been handed several callbacks at once.
fn is_in_flood<P: Payloads>(scheduler: &mut Scheduler<P>) -> bool {
    scheduler.streams.iter().any(|(_, stream)| {
        stream.is_in_callback() && (stream.handed.iter()).any(|it| it.summaries.len() > 1)
    })
}

/// Goes through the operations in call order, and checks each answer and each value that was read.
fn check_against_model(world: &World, run: &Run) {
    let has_failed = |id: Id| matches!(world.answer(id), Some(Err(_)));
    let mut writers = [None; BYTES];
    let mut lasts = vec![None; world.streams.len()];
    for (id, record) in world.records.iter().enumerate() {
        let answer = record.answer.unwrap_or_else(|| panic!("{id} hangs"));
        let is_behind_failure =
            run.doomed.contains(&id) || record.after.iter().any(|&op| has_failed(op));
        let Some(work) = &record.work else {
            let may_fail = run.faulted && answer == Err(ErrorKind::DeviceLost);
            assert!(
                answer.is_err() == is_behind_failure || may_fail,
                "observer {id}"
            );
            continue;
        };
        let sources = Vec::from_iter(work.reads().map(|byte| writers[byte]));
        let before = lasts[record.stream].replace(id);
        let must_fail = work.fails
            || is_behind_failure
            || sources
                .iter()
                .chain([&before])
                .flatten()
                .any(|&op| has_failed(op));
        match answer {
            Ok(()) => {
                // A device may be lost after this work has been seen to end, and before what it waited
                // for there has. That then fails, though it has run to its end.
                let is_false = |&op: &Id| {
                    let is_late = world.answer(op) == Some(Err(ErrorKind::DeviceLost));
                    has_failed(op) && !(is_late && world.records[op].stage == Stage::Ended)
                };
                let mut earlier = sources.iter().flatten().chain(&record.after);
                let is_doomed =
                    work.fails || run.doomed.contains(&id) || before.is_some_and(has_failed);
                assert!(
                    !is_doomed && !earlier.any(is_false) && record.seen == sources,
                    "{id} is wrong"
                );
            }
            Err(kind) => {
                let is_interruption = matches!(kind, ErrorKind::Cancelled | ErrorKind::DeviceLost);
                let peer = &world.devices[1 - world.streams[record.stream].0];
                let may_fail = is_interruption
                    && (run.interrupted.contains(&record.stream)
                        || run.faulted
                        || work.uses_peer && peer.is_lost);
                assert!(must_fail || may_fail, "{id} fails for no reason");
            }
        }
        assert!(record.is_retired, "{id} never retires");
        work.writes().for_each(|byte| writers[byte] = Some(id));
    }
}

fn check(program: &Program) {
    let (mut world, run) = execute(program);
    for stream in 0..world.streams.len() {
        world.on(stream, |scheduler, key| scheduler.drop_stream(key));
    }
    world.run();
    let hangs = |record: &Record| {
        record.answer.is_none() && record.work.as_ref().is_none_or(|it| it.is_awaited)
    };
    assert!(
        !world.records.iter().any(hangs),
        "a future waits for a stuck thread"
    );
    world.unstick();
    world.run();
    check_against_model(&world, &run);
    assert_eq!(world.threads(), 0);
    for device in &mut world.devices {
        let (counters, scheduler) = (device.scheduler.counters(), &device.scheduler);
        assert!(scheduler.streams.is_empty() && scheduler.joins.is_empty());
        assert!(scheduler.runs.current.is_empty() && scheduler.callback_threads.held == 0);
        assert_eq!((counters.queued(), counters.in_flight()), (0, 0));
        assert_eq!(scheduler.ages.oldest(), None);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn programs_whose_work_keeps_up_agree_with_the_sequential_model(program in program(24)) {
        check(&program);
    }

    /// Here much is queued at once, which makes joins and batches.
    #[test]
    fn programs_whose_work_piles_up_agree_with_the_sequential_model(program in program(4)) {
        check(&program);
    }

    #[test]
    fn every_future_resolves_whenever_a_scheduler_is_wrecked(program in program(12)) {
        let (mut world, _) = execute(&program);
        world.wreck(0);
        // Order on the other device is not promised any more, so it must not run anything either.
        world.lose(1);
        world.unstick();
        world.run();
        prop_assert!(world.records.iter().all(|record| record.answer.is_some()));
        prop_assert_eq!(world.threads(), 0);
    }
}
