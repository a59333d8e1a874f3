//! One scheduler, the step loop and the workers together, with callers on two threads.

use super::rig::{Answer, FAILS, PACES, check};
use crate::runtime::observe;
use crate::threads::sync::model;
use crate::types::error::ErrorKind;
use crate::types::region::Access::{Overwrite, Read, ReadWrite};

/// They name the buffers in opposite orders, so a dependency that pointed forwards would close a cycle.
#[test]
fn conflicting_operations_from_two_threads_run_one_after_the_other() {
    for pace in PACES {
        check(pace, 1, |rig| {
            let (first, second, far) = (rig.stream(0), rig.stream(0), rig.clone());
            let other =
                model::spawn(move || far.queue(&second, b'b', &[(1, ReadWrite), (0, ReadWrite)]));
            let own = rig.queue(&first, b'a', &[(0, ReadWrite), (1, ReadWrite)]);
            let other = other.join().unwrap();
            assert_eq!((own.wait(), other.wait()), (Ok(()), Ok(())));
            let journal = rig.journal();
            assert!(journal == "ab" || journal == "ba", "{journal}");
        });
    }
}

#[test]
fn operation_is_run_whenever_in_the_life_of_the_last_it_comes() {
    for pace in PACES {
        check(pace, 2, |rig| {
            let stream = rig.stream(0);
            drop(rig.queue(&stream, b'a', &[]));
            assert_eq!(rig.queue(&stream, b'b', &[]).wait(), Ok(()));
            assert_eq!(rig.journal(), "ab");
        });
    }
}

#[test]
fn event_resolves_whenever_in_the_life_of_its_work_it_is_awaited() {
    for pace in PACES {
        check(pace, 2, |rig| {
            let stream = rig.stream(0);
            drop(rig.queue(&stream, b'a', &[]));
            assert_eq!(Answer(Ok(observe(&stream.record()))).wait(), Ok(()));
            assert_eq!(rig.journal(), "a");
        });
    }
}

#[test]
fn cancel_either_skips_an_operation_or_leaves_it_its_outcome() {
    for pace in PACES {
        check(pace, 2, |rig| {
            let stream = rig.stream(0);
            let answer = rig.queue(&stream, b'a', &[]);
            stream.cancel();
            match (answer.wait(), rig.journal().as_str()) {
                (Ok(()), "a") | (Err(ErrorKind::Cancelled), "") => {}
                outcome => panic!("{outcome:?}"),
            }
        });
    }
}

#[test]
fn reader_fails_exactly_if_a_cancel_has_skipped_the_writer() {
    for pace in PACES {
        check(pace, 1, |rig| {
            let (writer, reader) = (rig.stream(0), rig.stream(0));
            let written = rig.queue(&writer, b'w', &[(0, Overwrite)]);
            let canceller = model::spawn(move || writer.cancel());
            let read = rig.queue(&reader, b'r', &[(0, Read)]);
            match (read.wait(), written.wait(), rig.journal().as_str()) {
                (Ok(()), Ok(()), "wr") => {}
                (Err(ErrorKind::Cancelled), Err(ErrorKind::Cancelled), "") => {}
                outcome => panic!("{outcome:?}"),
            }
            canceller.join().unwrap();
        });
    }
}

#[test]
fn reader_inherits_the_failure_of_a_writer_that_is_retiring() {
    for pace in PACES {
        check(pace, 1, |rig| {
            let (writer, reader) = (rig.stream(0), rig.stream(0));
            let written = rig.queue(&writer, FAILS, &[(0, Overwrite)]);
            let read = rig.queue(&reader, b'r', &[(0, Read)]);
            let failed = Err(ErrorKind::Unsupported);
            assert_eq!((read.wait(), written.wait()), (failed, failed));
            assert_eq!(rig.journal(), "!");
        });
    }
}
