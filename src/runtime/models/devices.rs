//! Two schedulers that wait for each other, and the loss of a device.

use super::rig::{Answer, FAILS, PACES, Pace, check};
use crate::runtime::observe;
use crate::threads::sync::model;
use crate::types::error::ErrorKind;
use crate::types::region::Access::{Overwrite, Read, ReadWrite};

const LOST: Result<(), ErrorKind> = Err(ErrorKind::DeviceLost);

/// No lock of a scheduler orders the two admissions, and they name the buffers in opposite orders.
#[test]
fn conflicting_operations_on_two_devices_run_one_after_the_other() {
    check(Pace::AtOnce, 1, |rig| {
        let (first, second, far) = (rig.stream(0), rig.stream(1), rig.clone());
        let other =
            model::spawn(move || far.queue(&second, b'b', &[(1, ReadWrite), (0, ReadWrite)]));
        let own = rig.queue(&first, b'a', &[(0, ReadWrite), (1, ReadWrite)]);
        let other = other.join().unwrap();
        assert_eq!((own.wait(), other.wait()), (Ok(()), Ok(())));
        let journal = rig.journal();
        assert!(journal == "ab" || journal == "ba", "{journal}");
    });
}

#[test]
fn dependencies_that_go_both_ways_are_all_met() {
    for pace in PACES {
        check(pace, 1, |rig| {
            let (near, far) = (rig.stream(0), rig.stream(1));
            drop(rig.queue(&near, b'a', &[(0, Overwrite)]));
            drop(rig.queue(&far, b'b', &[(0, Read), (1, Overwrite)]));
            assert_eq!(rig.queue(&near, b'c', &[(1, Read)]).wait(), Ok(()));
            assert_eq!(rig.journal(), "abc");
        });
    }
}

#[test]
fn reader_inherits_a_failure_whenever_its_watch_reaches_the_other_device() {
    check(Pace::AtOnce, 2, |rig| {
        let (writer, reader) = (rig.stream(0), rig.stream(1));
        drop(rig.queue(&writer, FAILS, &[(0, Overwrite)]));
        let read = rig.queue(&reader, b'r', &[(0, Read)]);
        assert_eq!(read.wait(), Err(ErrorKind::Unsupported));
        assert_eq!(rig.journal(), "!");
    });
}

#[test]
fn loss_resolves_an_operation_and_an_event_wherever_they_are() {
    for pace in PACES {
        check(pace, 1, |rig| {
            let stream = rig.stream(0);
            let answer = rig.queue(&stream, b'a', &[]);
            let event = Answer(Ok(observe(&stream.record())));
            rig.lose(0);
            match (answer.wait(), event.wait()) {
                (Ok(()), Ok(())) => assert_eq!(rig.journal(), "a"),
                outcome => assert_eq!(outcome, (LOST, LOST)),
            }
            assert_eq!(rig.queue(&stream, b'b', &[]).wait(), LOST);
        });
    }
}

#[test]
fn reader_on_another_device_runs_exactly_if_the_loss_has_spared_the_writer() {
    for pace in PACES {
        check(pace, 1, |rig| {
            let (writer, reader) = (rig.stream(0), rig.stream(1));
            // The buffer is the reader's, since work on the memory of a lost device fails anyway.
            let written = rig.queue(&writer, b'w', &[(1, Overwrite)]);
            let read = rig.queue(&reader, b'r', &[(1, Read)]);
            rig.lose(0);
            match (read.wait(), written.wait()) {
                (Ok(()), Ok(())) => assert_eq!(rig.journal(), "wr"),
                outcome => assert_eq!(outcome, (LOST, LOST)),
            }
        });
    }
}

/// The two writes touch one loom cell, so the model also fails if the second overlaps the first.
#[test]
fn writer_on_another_device_never_meets_abandoned_work() {
    for pace in PACES {
        check(pace, 1, |rig| {
            let (near, far) = (rig.stream(0), rig.stream(1));
            let first = rig.queue(&near, b'a', &[(1, Overwrite)]);
            let second = rig.queue(&far, b'b', &[(1, Overwrite)]);
            rig.abandon(0);
            match (first.wait(), second.wait()) {
                (Ok(()), Ok(())) => assert_eq!(rig.journal(), "ab"),
                (LOST, Ok(())) => assert_eq!(rig.journal(), "b"),
                outcome => assert_eq!(outcome, (LOST, LOST)),
            }
        });
    }
}
