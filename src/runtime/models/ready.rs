//! Tasks that wait for room, and what makes room or ends the wait.

use std::pin::pin;

use super::kind;
use super::rig::{PACES, Pace, Rig, check};
use crate::runtime::StreamCore;
use crate::threads::sync::model::{self, block_on};
use crate::types::config::{DeviceConfig, QueueLimits};
use crate::types::error::ErrorKind;

/// A stream of device 0, which is full with the one operation that it has been given.
fn full(rig: &Rig, limits: fn(QueueLimits, usize) -> QueueLimits) -> std::sync::Arc<StreamCore> {
    let stream = rig.stream(0);
    let config = DeviceConfig::new(0).queue_limits(limits(QueueLimits::default(), 1));
    stream.dispatcher().configure(&config);
    drop(rig.queue(&stream, b'a', &[]));
    stream
}

fn ready(stream: &StreamCore) -> Result<(), ErrorKind> {
    let mut ready = pin!(stream.ready());
    kind(block_on(|cx| ready.as_mut().poll(cx)))
}

#[test]
fn task_gets_room_whenever_in_the_life_of_the_work_it_asks() {
    for limits in [
        QueueLimits::stream_operations,
        QueueLimits::device_operations,
    ] {
        for pace in PACES {
            check(pace, 2, move |rig| {
                assert_eq!(ready(&full(rig, limits)), Ok(()));
                assert_eq!(rig.journal(), "a");
            });
        }
    }
}

#[test]
fn first_task_to_pass_wakes_the_second() {
    check(Pace::AtOnce, 1, |rig| {
        let stream = full(rig, QueueLimits::stream_operations);
        let same = stream.clone();
        let other = model::spawn(move || ready(&same));
        assert_eq!((ready(&stream), other.join().unwrap()), (Ok(()), Ok(())));
    });
}

#[test]
fn task_wakes_whether_the_work_or_the_loss_comes_first() {
    check(Pace::WhenAwaited, 1, |rig| {
        let (stream, far) = (full(rig, QueueLimits::device_operations), rig.clone());
        let loser = model::spawn(move || far.lose(0));
        match ready(&stream) {
            Ok(()) => assert_eq!(rig.journal(), "a"),
            Err(kind) => assert_eq!(kind, ErrorKind::DeviceLost),
        }
        loser.join().unwrap();
    });
}

#[test]
fn two_tasks_never_hold_the_one_permit_together() {
    check(Pace::AtOnce, 1, |rig| {
        let stream = full(rig, QueueLimits::device_operations);
        let guarded = std::sync::Arc::new(loom::sync::Mutex::new(0));
        let hold = move |stream: &StreamCore| {
            let mut room = stream.reserve();
            block_on(|cx| room.poll(cx)).unwrap();
            *guarded.lock().unwrap() += 1;
            assert_eq!(std::mem::take(&mut *guarded.lock().unwrap()), 1);
        };
        let (same, hold_too) = (stream.clone(), hold.clone());
        let other = model::spawn(move || hold_too(&same));
        hold(&stream);
        other.join().unwrap();
    });
}
