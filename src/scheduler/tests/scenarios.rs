//! One rule at a time. Devices are like GPUs, and do nothing during `run_host`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use super::world::{BYTES, Device, Id, Move, Work, World};
use crate::scheduler::{Class, Limit, Patrol, QueueClass, Scheduler, StreamOptions};
use crate::types::backlog::OperationState;
use crate::types::config::{DeviceConfig, Priority, QueueLimits};
use crate::types::error::{Error, ErrorKind};
use crate::types::region::Access::{Overwrite, Read, ReadWrite};
use crate::types::shutdown::ShutdownGroup;

const OK: Option<Result<(), ErrorKind>> = Some(Ok(()));
const CANCELLED: Option<Result<(), ErrorKind>> = Some(Err(ErrorKind::Cancelled));
const LOST: Option<Result<(), ErrorKind>> = Some(Err(ErrorKind::DeviceLost));

/// Two devices, and a plain stream on each of `devices`. The streams are numbered from 0.
fn world(devices: &[usize]) -> World {
    let mut world = World::new(&[false, false]);
    for &device in devices {
        world.stream(device, StreamOptions::default());
    }
    world
}

fn inline_world() -> World {
    let mut world = world(&[]);
    let options = StreamOptions {
        borrows_threads: true,
        ..StreamOptions::default()
    };
    world.stream(0, options);
    world
}

impl World {
    fn add(&mut self, stream: usize, work: Work) -> Id {
        self.enqueue(stream, work, None).unwrap()
    }

    fn command(&mut self, stream: usize) -> Id {
        self.add(stream, Work::of(Class::Command))
    }

    /// Queues a callback that blocks until `held` is cleared.
    fn block(&mut self, stream: usize) -> Id {
        let id = self.add(stream, Work::of(Class::Callback));
        self.held.push(id);
        id
    }

    fn stream_of(&mut self, class: QueueClass, priority: Priority) -> usize {
        let options = StreamOptions::default();
        self.stream(
            0,
            StreamOptions {
                class,
                priority,
                ..options
            },
        )
    }

    fn configure(&mut self, config: DeviceConfig) {
        self.with(0, |scheduler| scheduler.configure(&config));
    }
}

#[test]
fn operations_that_nobody_awaits_share_a_fence() {
    for (is_awaited, fences) in [(false, 2), (true, 8)] {
        let mut world = world(&[0]);
        for _ in 0..8 {
            let work = Work::of(Class::Command);
            world.add(0, Work { is_awaited, ..work });
        }
        world.run();
        assert_eq!((world.fences, world.started.len()), (fences, 8));
    }
}

#[test]
fn reader_waits_on_the_device_only_for_a_shared_queue_of_its_own_device() {
    let cases = [
        (0, QueueClass::Shared, 2),
        (0, QueueClass::Dedicated, 1),
        (0, QueueClass::Import, 1),
        (1, QueueClass::Shared, 1),
    ];
    for (device, class, submitted) in cases {
        let mut world = world(&[0]);
        let options = StreamOptions::default();
        let writer = world.stream(device, StreamOptions { class, ..options });
        world.add(writer, Work::command(0..4, Overwrite));
        let read = world.add(0, Work::command(2..6, Read));
        world.run_host();
        assert_eq!(world.queues.len(), submitted, "{class:?} on {device}");
        world.run();
        assert_eq!(world.answer(read), OK);
    }
}

#[test]
fn work_behind_a_callback_is_not_given_to_the_device() {
    let mut world = world(&[0, 0]);
    world.block(0);
    let (behind, beside) = (world.command(0), world.command(1));
    world.run();
    assert_eq!((world.answer(behind), world.answer(beside)), (None, OK));
    assert_eq!(world.started, [beside]);
}

#[test]
fn work_before_a_blocking_operation_retires_while_that_blocks() {
    let mut world = world(&[0]);
    let before = world.command(0);
    let blocking = world.add(0, Work::of(Class::Blocking));
    world.held.push(blocking);
    world.run();
    assert_eq!((world.answer(before), world.answer(blocking)), (OK, None));
}

#[test]
fn cancel_resolves_skipped_work_at_once_but_retires_it_in_order() {
    let mut world = world(&[0, 1]);
    let running = world.block(0);
    let skipped = world.add(0, Work::command(0..1, Overwrite));
    let overwrite = world.add(1, Work::command(0..1, Overwrite));
    world.run();
    world.cancel(0);
    world.run();
    assert_eq!(world.answer(skipped), CANCELLED);
    assert!(!world.records[skipped].is_retired && world.answer(overwrite).is_none());
    world.held.clear();
    world.run();
    assert!(world.records[running].is_retired);
    assert_eq!(world.answer(overwrite), OK);
}

#[test]
fn failure_reaches_a_reader_on_another_device_before_the_writer_retires() {
    let mut world = world(&[0, 1]);
    world.block(0);
    world.add(0, Work::command(0..1, Overwrite));
    let read = world.add(1, Work::command(0..1, Read));
    world.run();
    world.cancel(0);
    world.run();
    assert_eq!(world.answer(read), CANCELLED);
    assert!(!world.records[read].is_retired);
}

#[test]
fn poison_lasts_until_an_overwrite() {
    let mut world = world(&[0, 0, 1, 1]);
    let write = Work::command(0..2, Overwrite);
    world.add(
        0,
        Work {
            fails: true,
            ..write
        },
    );
    world.add(1, Work::command(0..1, Overwrite));
    let cured = world.add(2, Work::command(0..1, Read));
    let poisoned = world.add(3, Work::command(0..2, Read));
    world.run();
    assert_eq!(world.answer(cured), OK);
    assert_eq!(world.answer(poisoned), Some(Err(ErrorKind::Callback)));
    assert_eq!(
        world.enqueue(3, Work::of(Class::Command), None),
        Err(ErrorKind::Callback)
    );
}

#[test]
fn lost_device_leaks_only_what_it_was_given_and_leaves_the_other_alone() {
    let mut world = world(&[0, 1]);
    let given = world.command(0);
    let queued = world.add(0, Work::of(Class::Callback));
    let elsewhere = world.command(1);
    world.run_host();
    world.lose(0);
    world.run();
    assert_eq!(
        [given, queued, elsewhere].map(|id| world.answer(id)),
        [LOST, LOST, OK]
    );
    assert_eq!(
        [given, queued].map(|id| world.records[id].is_leaked),
        [true, false]
    );
    let late = world.stream(0, StreamOptions::default());
    let refused = world.enqueue(late, Work::of(Class::Command), None);
    assert_eq!(refused, Err(ErrorKind::DeviceLost));
}

/// Held writers of each byte on device 1, and a reader of all on each device, through one join.
fn joined() -> (World, [Id; 2]) {
    let mut world = world(&[1; BYTES]);
    for writer in 0..BYTES {
        world.block(writer);
        world.add(writer, Work::command(writer..writer + 1, Overwrite));
    }
    let reads = [0, 1].map(|device| {
        let reader = world.stream(device, StreamOptions::default());
        world.add(reader, Work::command(0..BYTES, Read))
    });
    let joins = [0, 1].map(|device| world.devices[device].scheduler.joins.len());
    assert_eq!(joins, [1, 0]);
    world.run();
    (world, reads)
}

#[test]
fn join_outlives_the_device_that_made_it() {
    for end in [World::lose, World::wreck] {
        let (mut world, reads) = joined();
        end(&mut world, 0);
        world.held.clear();
        world.run();
        assert_eq!(reads.map(|id| world.answer(id)), [LOST, OK]);
    }
}

#[test]
fn join_passes_on_the_failure_of_any_one_writer() {
    for writer in 0..BYTES {
        let (mut world, reads) = joined();
        world.cancel(writer);
        world.held.clear();
        world.run();
        assert_eq!(reads.map(|id| world.answer(id)), [CANCELLED; 2]);
    }
}

#[test]
fn wreck_resolves_all_and_lets_other_devices_go_on() {
    let mut world = world(&[0, 1, 1]);
    let taken = world.block(0);
    let write = world.add(0, Work::command(0..2, Overwrite));
    let event = world.record(0);
    let observer = world.observe(&event);
    let read = world.add(1, Work::command(0..1, Read));
    let overwrite = world.add(2, Work::command(1..2, Overwrite));
    world.run();
    world.wreck(0);
    world.run();
    let answers = [write, observer, read, overwrite].map(|id| world.answer(id));
    assert_eq!(answers, [LOST, LOST, LOST, OK]);
    world.held.clear();
    let event = world.record(0);
    let late = world.observe(&event);
    world.run();
    assert_eq!([taken, late].map(|id| world.answer(id)), [LOST, LOST]);
    assert!(world.records[taken].is_leaked && world.records[write].is_leaked);
}

#[test]
fn native_queue_goes_to_normal_work_before_low() {
    let mut world = world(&[0]);
    world.configure(DeviceConfig::new(0).lanes(1));
    let first = world.command(0);
    world.run_host();
    let [low, normal] = [Priority::Low, Priority::Normal].map(|priority| {
        let stream = world.stream_of(QueueClass::Shared, priority);
        world.command(stream)
    });
    world.run_host();
    world.run();
    assert_eq!(world.started, [first, normal, low]);
    assert_eq!(world.queues.len(), 1);
}

#[test]
fn high_work_and_allocations_wait_for_no_lower_work() {
    let mut world = world(&[0]);
    world.configure(DeviceConfig::new(0).lanes(1));
    let high = world.stream_of(QueueClass::Shared, Priority::High);
    for stream in [0, high] {
        let id = world.command(stream);
        world.held.push(id);
        world.run();
    }
    let allocation = world.stream_of(QueueClass::Allocation, Priority::High);
    let fill = world.command(allocation);
    world.run();
    assert_eq!(world.started, [fill]);
    world.held.pop();
    world.run();
    assert_eq!([0, 1].map(|id| world.answer(id)), [None, OK]);
}

#[test]
fn streams_take_turns_at_a_native_queue_by_time() {
    // An operation's µs, and how many of them make a turn once that has been measured.
    for (micros, turn) in [
        (20_000, 1..=1),
        (1000, 4..=8),
        (100, 40..=80),
        (0, 1024..=1280),
    ] {
        let mut world = world(&[0, 0]);
        world.configure(DeviceConfig::new(0).lanes(1));
        world.duration = Duration::from_micros(micros);
        let work = Work::of(Class::Command);
        let work = Work {
            is_awaited: false,
            ..work
        };
        let count = 3 * turn.end() + 8;
        for stream in [0, 1] {
            (0..count).for_each(|_| _ = world.add(stream, work.clone()));
        }
        world.run();
        let turns = world.started.chunk_by(|a, b| a / count == b / count);
        let turns = Vec::from_iter(turns.map(<[Id]>::len));
        assert!(turns[0] <= (*turn.end()).max(4), "{micros}: {turns:?}");
        assert!(
            turns[2..4].iter().all(|len| turn.contains(len)),
            "{micros}: {turns:?}"
        );
    }
}

#[test]
fn nothing_is_held_back_while_a_native_queue_is_spare() {
    let mut world = world(&[0]);
    world.duration = Duration::from_secs(1);
    (0..200).for_each(|_| _ = world.command(0));
    world.run_host();
    assert_eq!(world.devices[0].scheduler.counters().in_flight(), 200);
}

/// Ten stages that alternate between the devices, each of which reads what the last wrote.
fn pipeline(is_one_domain: bool) -> (World, Vec<Id>) {
    let mut world = world(&[0, 1]);
    world.is_one_domain = is_one_domain;
    let stages = (0..10).map(|stage| world.add(stage % 2, Work::command(0..1, ReadWrite)));
    let stages = stages.collect();
    world.run_host();
    (world, stages)
}

#[test]
fn devices_wait_for_each_other_on_the_device_only_within_a_failure_domain() {
    for (is_one_domain, submitted) in [(false, 1), (true, 10)] {
        let (mut world, stages) = pipeline(is_one_domain);
        let in_flight = |device: &mut Device| device.scheduler.counters().in_flight();
        assert_eq!(
            world.devices.iter_mut().map(in_flight).sum::<u64>(),
            submitted
        );
        world.run();
        assert!(stages.iter().all(|&id| world.answer(id) == OK));
    }
}

#[test]
fn work_that_a_fault_has_released_is_not_answered_until_the_fault_is_known() {
    let (mut world, stages) = pipeline(true);
    let behind = world.stream(1, StreamOptions::default());
    let behind = world.add(behind, Work::command(0..1, Overwrite));
    world.run_host();
    world.fault(0);
    world.run_unwatched();
    assert!(world.started.contains(&stages[9]) && world.started.contains(&behind));
    assert!(world.records.iter().all(|record| record.answer.is_none()));
    world.run();
    assert!(world.records.iter().all(|record| record.answer == LOST));
}

#[test]
fn loss_of_a_peer_fails_work_on_its_memory_and_what_waited_for_that_on_the_device() {
    let mut world = world(&[0, 0, 0]);
    let copy = Work::command(0..1, Overwrite);
    let copy = world.add(
        0,
        Work {
            uses_peer: true,
            ..copy
        },
    );
    let read = world.add(1, Work::command(0..1, Read));
    let beside = world.command(2);
    world.run_host();
    assert_eq!(world.devices[0].scheduler.counters().in_flight(), 3);
    world.lose(1);
    world.run();
    assert_eq!(
        [copy, read, beside].map(|id| world.answer(id)),
        [LOST, LOST, OK]
    );
}

#[test]
fn borrowed_thread_parks_its_stream_and_a_patrol_finishes_it() {
    let mut world = inline_world();
    let id = world.command(0);
    world.run_unwatched();
    assert_eq!(
        (world.started.len(), world.fences, world.threads()),
        (1, 0, 0)
    );
    world.patrol(Patrol::ParkedStreams);
    world.run_unwatched();
    assert_eq!(world.answer(id), None);
    world.patrol(Patrol::ParkedStreams);
    world.run_unwatched();
    assert_eq!(world.answer(id), OK);
}

#[test]
fn parked_stream_needs_no_patrol_if_it_is_awaited_or_depended_on() {
    for dependent_device in [None, Some(0), Some(1)] {
        let mut world = inline_world();
        let id = world.add(0, Work::command(0..1, Overwrite));
        world.run_unwatched();
        match dependent_device {
            None => world.poll_inline(0),
            Some(device) => {
                let reader = world.stream(device, StreamOptions::default());
                world.add(reader, Work::command(0..1, Read));
            }
        }
        world.run_unwatched();
        assert_eq!(world.answer(id), OK, "{dependent_device:?}");
    }
}

#[test]
fn future_that_finds_a_borrowed_submitter_keeps_it_from_parking() {
    let mut world = inline_world();
    let id = world.command(0);
    world.poll_inline(0);
    world.run_unwatched();
    assert_eq!(world.answer(id), OK);
}

#[test]
fn kept_value_outlasts_the_work_before_it_and_no_more() {
    let (mut world, value) = (world(&[0]), Arc::new(()));
    world.command(0);
    let kept = Box::new(value.clone());
    let refused = world.on(0, |scheduler, key| scheduler.keep(key, kept));
    world.block(0);
    world.run_host();
    assert!(refused.is_none() && Arc::strong_count(&value) == 2);
    world.held.clear();
    world.run();
    assert_eq!(Arc::strong_count(&value), 1);
}

#[test]
fn hard_limit_refuses_all_but_allocations_until_work_retires() {
    let mut world = world(&[0]);
    let options = StreamOptions {
        class: QueueClass::Allocation,
        ..StreamOptions::default()
    };
    let exempt = world.stream(0, options);
    world.configure(DeviceConfig::new(0).queue_limits(QueueLimits::default().hard_operations(1)));
    world.command(0);
    assert_eq!(
        world.enqueue(0, Work::of(Class::Command), None),
        Err(ErrorKind::QueueFull)
    );
    world.command(exempt);
    world.run();
    world.command(0);
}

#[test]
fn forced_shutdown_cancels_its_own_group_only() {
    let (mut world, group) = (world(&[0]), Arc::new(ShutdownGroup::default()));
    let options = StreamOptions {
        group: group.clone(),
        ..StreamOptions::default()
    };
    let member = world.stream(0, options);
    let ids = [0, member].map(|stream| world.command(stream));
    group.close();
    let cause = Error::new(ErrorKind::Cancelled, "forced");
    let ends = world.with(0, |scheduler| scheduler.shut_down(&group, Some(&cause)));
    world.run();
    assert_eq!(ids.map(|id| world.answer(id)), [OK, CANCELLED]);
    assert!(matches!(&ends[..], [end] if end.is_retired()));
    let refused = world.enqueue(member, Work::of(Class::Command), None);
    assert_eq!(refused, Err(ErrorKind::Shutdown));
}

/// A task that waits for room in stream 0.
#[derive(Default)]
struct Task {
    ticket: Option<u64>,
    wake_ups: Arc<WakeUps>,
}

#[derive(Default)]
struct WakeUps(AtomicUsize);

impl Wake for WakeUps {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl Task {
    fn poll(&mut self, world: &mut World) -> Poll<Result<(), ErrorKind>> {
        let waker = &mut Some(Waker::from(self.wake_ups.clone()));
        let polled = world.on(0, |scheduler, key| {
            scheduler.poll_room((key, Limit::Stream), &mut self.ticket, waker)
        });
        polled.map_err(|error| error.kind())
    }

    fn is_woken(&self) -> bool {
        self.wake_ups.0.load(Relaxed) > 0
    }
}

/// A stream at its soft limit, and two tasks that wait for room in it.
fn full_stream() -> (World, [Task; 2]) {
    let (mut world, mut tasks) = (world(&[0]), <[Task; 2]>::default());
    world.configure(DeviceConfig::new(0).queue_limits(QueueLimits::default().stream_operations(1)));
    world.command(0);
    assert!(
        tasks
            .iter_mut()
            .all(|task| task.poll(&mut world).is_pending())
    );
    (world, tasks)
}

#[test]
fn tasks_get_room_in_the_order_in_which_they_came() {
    let (mut world, [mut first, mut second]) = full_stream();
    world.run_unwatched();
    assert!(first.is_woken() && !second.is_woken());
    assert!(second.poll(&mut world).is_pending());
    assert_eq!(first.poll(&mut world), Poll::Ready(Ok(())));
    world.run_unwatched();
    assert!(second.is_woken());
    assert_eq!(second.poll(&mut world), Poll::Ready(Ok(())));
}

#[test]
fn task_that_ignores_its_wake_up_is_stepped_over_at_the_second_patrol() {
    let (mut world, [_first, mut second]) = full_stream();
    for _ in 0..2 {
        world.run_unwatched();
        assert!(!second.is_woken());
        world.patrol(Patrol::WaitQueues);
    }
    world.run_unwatched();
    assert!(second.is_woken());
    assert_eq!(second.poll(&mut world), Poll::Ready(Ok(())));
}

#[test]
fn loss_wakes_every_task_that_waits_for_room() {
    let (mut world, tasks) = full_stream();
    world.lose(0);
    world.run_unwatched();
    for mut task in tasks {
        assert!(task.is_woken());
        assert_eq!(
            task.poll(&mut world),
            Poll::Ready(Err(ErrorKind::DeviceLost))
        );
    }
}

const LIMIT: Duration = Duration::from_secs(1);

fn watched(mut world: World) -> World {
    world.with(0, |it| it.configure(&DeviceConfig::new(0).watchdog(LIMIT)));
    world
}

#[test]
fn watchdog_times_work_only_from_when_nothing_holds_it_up_on_the_device() {
    let mut world = watched(world(&[0, 0]));
    world.add(0, Work::command(0..1, Overwrite));
    world.add(1, Work::command(0..1, Read));
    world.run_host();
    assert_eq!(world.watchdog_after(0, LIMIT * 7 / 8), None);

    // The write starts and ends, and the read behind it never does.
    (0..2).for_each(|_| world.make(Move::Queue(0)));
    world.run_host();
    assert_eq!(world.watchdog_after(0, LIMIT / 8), None);
    assert_eq!(world.watchdog_after(0, LIMIT * 7 / 8), None);
    assert_eq!(world.watchdog_after(0, LIMIT / 8), Some((1, 1)));
}

#[test]
fn watchdog_looks_past_a_fence_that_a_stuck_submitter_has_not_seen_reached() {
    let mut world = watched(world(&[0]));
    world.add(0, Work::of(Class::Command));
    let stuck = world.add(0, Work::of(Class::Command));
    world.held.push(stuck);
    world.run();
    assert_eq!(world.watchdog_after(0, LIMIT), Some((0, 1)));
    let address = world.streams[0].1.address;
    world.with(0, |scheduler| scheduler.resume_watch(address, 1));
    assert_eq!(world.watchdog_after(0, LIMIT), Some((0, 0)));
}

#[test]
fn work_with_no_fence_is_not_timed_once_a_wait_for_another_stream_joins_it() {
    let mut world = world(&[0]);
    let options = StreamOptions {
        borrows_threads: true,
        ..StreamOptions::default()
    };
    let inline = world.stream(0, options);
    world.add(0, Work::command(0..1, Overwrite));
    world.add(
        inline,
        Work {
            is_awaited: false,
            ..Work::of(Class::Command)
        },
    );
    world.run_host();
    world.with(0, Scheduler::longest_runs);
    world.add(inline, Work::command(0..1, Read));
    world.run_host();
    let (listed, _) = world.with(0, Scheduler::backlog);
    let running = listed
        .iter()
        .filter(|it| it.state() == OperationState::Running);
    assert!(running.map(|it| it.stream()).eq([1]), "{listed:?}");
}

#[test]
fn collectives_follow_each_other_at_once_and_other_work_only_after_they_have_retired() {
    let mut world = world(&[0]);
    world.command(0);
    let [first, second] = [0; 2].map(|_| world.add(0, Work::of(Class::Collective)));
    let behind = world.command(0);
    world.run_host();
    assert!(world.collectives.is_empty());
    world.make(Move::Queue(0));
    world.make(Move::Queue(0));
    world.run_host();
    assert_eq!(world.collectives, [(first, 2), (second, 3)]);
    assert_eq!(world.threads(), 0);

    world.make(Move::Collective);
    world.make(Move::Collective);
    world.run_host();
    assert_eq!([first, second].map(|id| world.answer(id)), [OK, None]);
    assert!(!world.moves().iter().any(|it| matches!(it, Move::Queue(_))));
    world.run();
    assert_eq!(world.answer(behind), OK);
}

#[test]
fn collective_that_fails_resolves_at_once_and_holds_its_bytes_until_it_is_concluded() {
    let mut world = world(&[0, 0]);
    let (class, fails) = (Class::Collective, true);
    let failing = world.add(
        0,
        Work {
            class,
            fails,
            ..Work::command(0..4, Overwrite)
        },
    );
    let writer = world.add(1, Work::command(0..4, Overwrite));
    world.run_host();
    world.make(Move::Collective);
    world.run_host();
    assert_eq!(world.answer(failing), Some(Err(ErrorKind::Callback)));
    assert!(!world.records[failing].is_retired && world.queues.is_empty());
    world.run();
    assert_eq!(world.answer(writer), OK);
}

#[test]
fn cancel_interrupts_a_collective_and_the_failure_of_later_work_does_not() {
    #[derive(Default)]
    struct Count(AtomicUsize);
    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }
    let (mut world, count) = (world(&[0, 0]), Arc::new(Count::default()));
    world.on_interruption = Some(count.clone().into());
    world.add(
        1,
        Work {
            fails: true,
            ..Work::command(0..4, Overwrite)
        },
    );
    world.run();
    world.add(0, Work::of(Class::Collective));
    let reader = world.add(0, Work::command(0..4, Read));
    world.run_host();
    assert_eq!(
        (world.answer(reader), count.0.load(Relaxed)),
        (Some(Err(ErrorKind::Callback)), 0)
    );
    world.cancel(0);
    world.run_host();
    assert_eq!(count.0.load(Relaxed), 1);
}

#[test]
fn fault_that_releases_a_wait_lets_no_work_overtake_what_the_faulted_work_waited_for() {
    let mut world = world(&[1, 0, 1]);
    world.is_one_domain = true;
    let reader = world.add(0, Work::command(0..4, Read));
    world.add(1, Work::command(0..4, Overwrite));
    // The write between them stands for the read, so this one depends only on that.
    let writer = world.add(2, Work::command(0..4, Overwrite));
    world.run_host();
    assert_eq!(world.queues.len(), 3);
    world.fault(0);
    while let Some(&last) = world
        .moves()
        .iter()
        .rfind(|it| matches!(it, Move::Queue(_)))
    {
        world.make(last);
    }
    assert_eq!(world.started, [reader, writer]);
}

#[test]
fn flood_is_settled_before_an_awaited_callback_is_taken_on_trust() {
    let mut world = world(&[0]);
    let unawaited = || Work {
        is_awaited: false,
        ..Work::of(Class::Callback)
    };
    let first = world.add(0, unawaited());
    world.held.push(first);
    world.run_host();
    let awaited = world.add(0, Work::of(Class::Callback));
    world.add(0, unawaited());
    world.held.clear();
    world.run();
    assert_eq!(world.answer(awaited), OK);
}

#[test]
fn writer_behind_a_failed_reader_of_a_lost_device_gets_the_fault_and_not_the_readers_error() {
    let mut world = world(&[0, 0, 1]);
    world.is_one_domain = true;
    let reader = Work {
        fails: true,
        ..Work::command(0..8, Read)
    };
    // The reader waits for this on the device, so it has failed and not yet retired.
    world.add(0, Work::command(4..8, Overwrite));
    world.add(1, reader);
    let writer = world.add(2, Work::command(0..4, Overwrite));
    world.run_host();
    world.lose(0);
    world.run_unwatched();
    assert_eq!(world.answer(writer), LOST);
}
