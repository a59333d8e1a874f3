//! Comparing a rank's calls with those that the others have announced.
//!
//! Two ranks must make the calls that concern them both in the same order, so it is enough to compare
//! the oldest that are left on each side. A call's number is its place in that order.

use std::collections::VecDeque;

use crate::collective::message::{Failure, Fault};
use crate::collective::signature::{Direction, Signature, TransferShape};

#[derive(Debug)]
pub(super) enum Verdict {
    Agreed,
    /// This rank has not made the matching call yet.
    WaitsFor(usize),
    Differs(Failure),
}

pub(super) struct Matcher {
    rank: usize,
    /// By rank, the calls that it has announced and that have not been matched.
    heard: Vec<VecDeque<Signature>>,
    /// The ranks below this one have a call to compare with the collective at hand.
    checked: usize,
    /// What has not been matched of the transfers at hand.
    unmatched: Option<Vec<TransferShape>>,
}

impl Matcher {
    pub(super) fn new(rank: usize, size: usize) -> Self {
        Self {
            rank,
            heard: vec![VecDeque::new(); size],
            checked: 0,
            unmatched: None,
        }
    }

    pub(super) fn hear(&mut self, from: usize, call: Signature) {
        self.heard[from].push_back(call);
    }

    /// Compares `own`, which is this rank's oldest call that has not been agreed. It is given again
    /// until it is.
    pub(super) fn compare(&mut self, own: &Signature) -> Verdict {
        match own {
            Signature::Collective(..) => self.compare_collective(own),
            Signature::Transfers(all) => {
                let with_others =
                    || Vec::from_iter(all.iter().copied().filter(|it| it.peer != self.rank));
                let mut left = self.unmatched.take().unwrap_or_else(with_others);
                let verdict = self.compare_transfers(all, &mut left);
                self.unmatched = (!left.is_empty()).then_some(left);
                verdict
            }
        }
    }

    /// The first of `ranks` that `own`, which is the call at hand, still needs a call from.
    pub(super) fn first_missing(
        &self,
        own: &Signature,
        mut ranks: impl Iterator<Item = usize>,
    ) -> Option<usize> {
        let is_needed = |rank| match own {
            Signature::Collective(..) => true,
            Signature::Transfers(_) => self.unmatched.iter().flatten().any(|it| it.peer == rank),
        };
        ranks.find(|&rank| self.heard[rank].is_empty() && is_needed(rank))
    }

    fn compare_collective(&mut self, own: &Signature) -> Verdict {
        while let Some(heard) = self.heard.get(self.checked) {
            if heard.is_empty() && self.checked != self.rank {
                return Verdict::WaitsFor(self.checked);
            }
            self.checked += 1;
        }
        let calls = || self.heard.iter().map(|heard| heard.front().unwrap_or(own));
        if calls().all(|call| call == own) {
            self.heard
                .iter_mut()
                .for_each(|heard| drop(heard.pop_front()));
            self.checked = 0;
            return Verdict::Agreed;
        }
        // Every rank must find the same culprit: the first that differs from the most common
        // collective, or in a tie from that of the lowest rank.
        let collectives = calls()
            .enumerate()
            .filter(|(_, call)| matches!(call, Signature::Collective(..)));
        let votes = |call| calls().filter(|other| *other == call).count();
        let common = collectives.min_by_key(|&(_, call)| std::cmp::Reverse(votes(call)));
        let common = common.expect("this rank's call is a collective");
        let odd = calls().enumerate().find(|(_, call)| *call != common.1);
        differs(odd.expect("the calls are not all alike"), common)
    }

    /// Takes out of `left`, which is a part of `all`, each transfer that a peer has matched.
    fn compare_transfers(
        &mut self,
        all: &[TransferShape],
        left: &mut Vec<TransferShape>,
    ) -> Verdict {
        let (rank, one) = (self.rank, |it| Signature::Transfers(vec![it]));
        while let Some(&first) = left.first() {
            let peer = first.peer;
            let theirs = match self.heard[peer].front_mut() {
                None => return Verdict::WaitsFor(peer),
                Some(Signature::Transfers(theirs)) => theirs,
                Some(collective) => return differs((rank, &one(first)), (peer, collective)),
            };
            let pair = |(mine, own): (usize, &TransferShape)| {
                let other = theirs.iter().position(|it| it.direction != own.direction);
                Some((mine, other.filter(|_| own.peer == peer)?))
            };
            let Some((mine, other)) = left.iter().enumerate().find_map(pair) else {
                let Some(&other) = theirs.first() else {
                    self.heard[peer].pop_front();
                    continue;
                };
                let mut sides = [(rank, first), (peer, other)];
                sides.sort_by_key(|side| side.0);
                let [low, high] = sides.map(|(rank, transfer)| (rank, one(transfer)));
                let mut failure = mismatch((high.0, &high.1), (low.0, &low.1));
                failure.text += "; transfers that wait for each other belong in one `exchange`";
                return Verdict::Differs(failure);
            };
            if left[mine].shape != theirs[other].shape {
                let mut sides = [(rank, left[mine]), (peer, theirs[other])];
                sides.sort_by_key(|side| side.1.direction == Direction::Send);
                let [receiver, sender] = sides.map(|(rank, transfer)| (rank, one(transfer)));
                return differs((receiver.0, &receiver.1), (sender.0, &sender.1));
            }
            if theirs.len() == 1 && gets_ahead(all, left, mine) {
                let (own, other) = (Signature::Transfers(all.into()), one(theirs[other]));
                let mut failure = mismatch((peer, &other), (rank, &own));
                failure.text += "; transfers that wait for each other belong in one `exchange`";
                return Verdict::Differs(failure);
            }
            left.remove(mine);
            theirs.remove(other);
            if theirs.is_empty() {
                self.heard[peer].pop_front();
            }
        }
        Verdict::Agreed
    }
}

/// Whether a peer's call that ends with the match of `left[next]` would never end on NCCL. That pairs the
/// nth send of an exchange to a peer with the nth receive from it, and runs one pair after another.
fn gets_ahead(all: &[TransferShape], left: &[TransferShape], next: usize) -> bool {
    let TransferShape {
        direction, peer, ..
    } = left[next];
    let count = |among: &[TransferShape], is_same: bool| {
        among
            .iter()
            .filter(|it| it.peer == peer && (it.direction == direction) == is_same)
            .count()
    };
    let [same, opposite] = [true, false].map(|is_same| count(all, is_same) - count(left, is_same));
    same > opposite && count(left, false) > 0
}

fn differs(culprit: (usize, &Signature), other: (usize, &Signature)) -> Verdict {
    Verdict::Differs(mismatch(culprit, other))
}

fn mismatch(
    (culprit, odd): (usize, &Signature),
    (other, expected): (usize, &Signature),
) -> Failure {
    let text = format!("rank {culprit} has called {odd}, where rank {other} has called {expected}");
    Failure::new(Fault::Mismatch, Some(culprit), text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collective::signature::{DataType, Kind, Shape};

    fn floats(count: usize) -> Shape {
        let data = DataType::F32;
        Shape { data, count }
    }

    fn gather(count: usize) -> Signature {
        Signature::Collective(Kind::AllGather, floats(count))
    }

    /// Each transfer is a peer and a count, which is negative for a receive.
    fn transfers(all: &[(usize, isize)]) -> Signature {
        let transfer = |&(peer, count): &(usize, isize)| TransferShape {
            direction: if count < 0 {
                Direction::Receive
            } else {
                Direction::Send
            },
            peer,
            shape: floats(count.unsigned_abs()),
        };
        Signature::Transfers(all.iter().map(transfer).collect())
    }

    /// Has each rank make its calls, and gives what each finds first, short of agreement.
    fn outcomes(programs: &[&[Signature]]) -> Vec<String> {
        let outcome = |(rank, own): (usize, &&[Signature])| {
            let mut matcher = Matcher::new(rank, programs.len());
            for (peer, calls) in programs.iter().enumerate().filter(|it| it.0 != rank) {
                let parts = calls.iter().filter_map(|call| call.part_for(rank));
                parts.for_each(|part| matcher.hear(peer, part));
            }
            let trouble = own.iter().find_map(|call| match matcher.compare(call) {
                Verdict::Agreed => None,
                Verdict::WaitsFor(rank) => Some(format!("waits for {rank}")),
                Verdict::Differs(failure) => Some(format!("blames {}", failure.culprit?)),
            });
            trouble.unwrap_or("agrees".into())
        };
        programs.iter().enumerate().map(outcome).collect()
    }

    #[test]
    fn every_rank_blames_the_one_that_differs_from_most() {
        assert_eq!(
            outcomes(&[&[gather(2)], &[gather(1)], &[gather(1)]]),
            ["blames 0"; 3]
        );
        assert_eq!(outcomes(&[&[gather(2)], &[gather(1)]]), ["blames 1"; 2]);
        assert_eq!(
            outcomes(&[&[transfers(&[(1, 1)])], &[gather(1)]]),
            ["blames 0"; 2]
        );
    }

    #[test]
    fn call_waits_for_the_rank_that_has_not_made_it() {
        let (once, twice) = ([gather(1)], [gather(1), gather(1)]);
        assert_eq!(
            outcomes(&[&twice, &once, &twice]),
            ["waits for 1", "agrees", "waits for 1"]
        );
    }

    #[test]
    fn exchange_matches_separate_calls_in_the_order_of_each_direction() {
        let grouped = [
            transfers(&[(1, 1), (1, 2), (1, -3), (0, 4), (0, -4)]),
            gather(1),
        ];
        let [first, second, back] = [(0, -1), (0, -2), (0, 3)].map(|it| transfers(&[it]));
        let separate = [back.clone(), first.clone(), second.clone(), gather(1)];
        assert_eq!(outcomes(&[&grouped, &separate]), ["agrees"; 2]);
        assert_eq!(
            outcomes(&[&grouped, &[back, second, first]]),
            ["blames 1"; 2]
        );
    }

    #[test]
    fn separate_calls_that_get_two_ahead_in_one_direction_differ() {
        let grouped = [transfers(&[(1, 1), (1, 2), (1, -3)])];
        let separate = [(0, -1), (0, -2), (0, 3)].map(|it| transfers(&[it]));
        assert_eq!(outcomes(&[&grouped, &separate])[0], "blames 1");
        assert_eq!(
            outcomes(&[&[transfers(&[(1, 1), (1, 2)])], &separate[..2]]),
            ["agrees"; 2]
        );
    }

    #[test]
    fn two_ranks_that_both_send_first_differ() {
        let program = |peer| [transfers(&[(peer, 1)]), transfers(&[(peer, -1)])];
        assert_eq!(outcomes(&[&program(1), &program(0)]), ["blames 1"; 2]);
    }
}
