//! Finding the rank that a call has waited for in vain.

use std::time::Duration;

use crate::collective::message::{Failure, Fault, Status};
use crate::collective::signature::Signature;

/// The failure of `call`, which `rank` has not finished within `timeout`. `statuses` has what each rank
/// has said of its own oldest call, if it has answered.
pub(super) fn overdue(
    rank: usize,
    call: &Signature,
    timeout: Duration,
    statuses: &[Option<Status>],
) -> Failure {
    let is_involved = |&other: &usize| other == rank || call.dealings_with(other) > 0;
    let involved = || (0..statuses.len()).filter(is_involved);
    let first = |wanted: Option<Status>| move |&other: &usize| statuses[other] == wanted;
    let waits = |&other: &usize| matches!(statuses[other], Some(Status::WaitsFor(_)));
    // Silence may only be slowness, so it counts for less than an answer.
    let mut suspect = (Some(rank).filter(waits))
        .or_else(|| involved().find(first(Some(Status::Held))))
        .or_else(|| involved().find(first(None)))
        .or_else(|| involved().find(waits))
        .or_else(|| (0..statuses.len()).find(first(None)));
    // A rank that waits for another is not to blame, unless they wait for each other.
    let mut passed = Vec::new();
    while let Some(waiter) = suspect
        && let Some(Status::WaitsFor(awaited)) = statuses[waiter]
        && awaited < statuses.len()
        && !passed.contains(&awaited)
    {
        passed.push(waiter);
        suspect = Some(awaited);
    }
    let why = match suspect.map(|suspect| (suspect, statuses[suspect])) {
        None => "every rank has begun its call, but the engine has not finished".to_owned(),
        Some((it, None)) => format!("rank {it} does not answer"),
        Some((it, Some(Status::Held))) => {
            format!("rank {it} is held up by earlier work on its device")
        }
        Some((it, Some(Status::WaitsFor(other)))) => {
            format!("rank {it} waits for rank {other} in another call")
        }
        Some((it, Some(Status::InEngine))) => format!("rank {it} is still in an earlier call"),
        Some((it, Some(Status::Idle))) => format!("rank {it} has not made its call"),
    };
    let text = format!("{call} has not ended within {timeout:?}, because {why}");
    Failure::new(Fault::TimedOut, suspect, text)
}

#[cfg(test)]
mod tests {
    use super::Status::{Held, Idle, InEngine, WaitsFor};
    use super::*;

    fn culprit(statuses: &[Option<Status>]) -> Option<usize> {
        overdue(0, &Signature::JOIN, Duration::ZERO, statuses).culprit
    }

    #[test]
    fn rank_that_is_held_is_blamed_before_one_that_is_silent() {
        assert_eq!(culprit(&[Some(InEngine), None, Some(Held)]), Some(2));
        assert_eq!(culprit(&[Some(InEngine), Some(InEngine), None]), Some(2));
        assert_eq!(culprit(&[Some(Held), Some(InEngine)]), Some(0));
        assert_eq!(culprit(&[Some(InEngine); 2]), None);
    }

    #[test]
    fn blame_passes_through_ranks_that_wait_and_stops_at_a_cycle() {
        assert_eq!(
            culprit(&[Some(WaitsFor(1)), Some(WaitsFor(2)), Some(Idle), None]),
            Some(2)
        );
        assert_eq!(
            culprit(&[Some(WaitsFor(1)), Some(WaitsFor(2)), Some(WaitsFor(0))]),
            Some(2)
        );
    }
}
