//! The operations in which lanes of a warp meet: shuffles, votes and their kin.

use smallvec::SmallVec;

use super::atomic::combine;
use super::context::{Context, Step};
use super::warp::Wait;
use crate::error::FaultKind;
use crate::lanes::{ALL, Lane, Slot, WARP, by_lane, each, first, mask_of, select};
use crate::program::{Action, Collective, Op, Shuffle, Vote};

/// Lanes that have met, each part of them at an op of the same kind.
type Parts<'p> = [(&'p Op, u32)];

/// The slot of the mask that an op's lanes wait for.
#[inline(always)]
pub(super) fn members(op: &Op) -> Slot {
    op.slots[op.slots.len() - 1]
}

impl Context<'_, '_> {
    /// Whether the lanes of `mask`, which are at `op`, need no others.
    #[inline(always)]
    pub(super) fn has_met(&self, op: &Op, mask: u32) -> bool {
        let (members, absent) = (
            self.registers.get::<u32>(members(op)),
            self.warp.live & !mask,
        );
        let is_stuck =
            |lane: usize| members[lane] & absent != 0 || members[lane] & (1 << lane) == 0;
        mask_of(is_stuck) & mask == 0
    }

    /// Runs each operation that all its lanes have reached. Lanes meet by the kind of the operation
    /// and by their mask, so they may be at different ops.
    #[inline(never)]
    pub(super) fn meet(&mut self) -> Step {
        let ops = &self.program.ops;
        let kind_at = |pc: usize| match &ops[pc].action {
            Action::Collective(collective) => collective,
            _ => unreachable!("only a warp operation waits for lanes"),
        };
        let (mut pcs, mut masks) = ([0; WARP], [0; WARP]);
        for group in self.warp.waiting(Wait::Lanes) {
            for lane in each(group.mask) {
                pcs[lane] = group.pc;
                masks[lane] = self.registers.lane::<u32>(members(&ops[group.pc]), lane);
            }
        }
        let mut left = self.warp.lanes(Wait::Lanes);
        if let Some(lane) = each(left).find(|&lane| masks[lane] & (1 << lane) == 0) {
            self.pc = pcs[lane];
            let mut trap = self.trap(
                FaultKind::IllegalInstruction,
                lane,
                "a warp operation".into(),
            );
            trap.sequel = format!(
                ", which is lane {lane} and not in the mask {:#010x}",
                masks[lane]
            );
            return Err(trap);
        }
        while left != 0 {
            let (lead, kind) = (first(left), kind_at(pcs[first(left)]));
            let is_alike = |&lane: &usize| {
                masks[lane] == masks[lead] && (pcs[lane] == pcs[lead] || kind_at(pcs[lane]) == kind)
            };
            let present = each(left)
                .filter(is_alike)
                .fold(0, |mask, lane| mask | 1 << lane);
            left &= !present;
            if present != masks[lead] & self.warp.live {
                continue;
            }
            let mut parts = SmallVec::<[_; 4]>::new();
            for index in 0..self.warp.groups.len() {
                let group = &mut self.warp.groups[index];
                let (pc, lanes) = (group.pc, group.mask & present);
                group.mask &= !present;
                parts.extend((lanes != 0).then_some((&ops[pc], lanes)));
                self.warp.park(pc + 1, lanes, Wait::Ready);
            }
            self.warp.groups.retain(|group| group.mask != 0);
            self.pc = pcs[lead];
            self.collective(kind, &parts, present)?;
        }
        Ok(())
    }

    /// Reads an operand of each lane from that lane's own op. Lanes that take no part give zero.
    #[inline(always)]
    fn gather<T: Lane>(&self, parts: &Parts<'_>, operand: usize) -> [T; WARP] {
        if let [(op, ALL)] = parts {
            return self.registers.get(op.slots[operand]);
        }
        let mut values = [T::default(); WARP];
        for &(op, mask) in parts {
            let own = self.registers.get::<T>(op.slots[operand]);
            values = select(mask, own, values);
        }
        values
    }

    #[inline(always)]
    fn scatter(&self, parts: &Parts<'_>, operand: usize, values: [u32; WARP]) {
        for &(op, mask) in parts {
            self.registers.set(op.slots[operand], mask, values);
        }
    }

    #[inline(always)]
    fn scatter_predicate(&self, parts: &Parts<'_>, operand: usize, bits: u32) {
        for &(op, mask) in parts {
            self.registers.set_predicate(op.slots[operand], mask, bits);
        }
    }

    /// Runs an operation for the lanes of `present`, which are those of `parts`.
    #[inline(always)]
    pub(super) fn collective(
        &mut self,
        collective: &Collective,
        parts: &Parts<'_>,
        present: u32,
    ) -> Step {
        self.accelerated(
            #[inline(always)]
            |context| {
                let members = context.gather::<u32>(parts, parts[0].0.slots.len() - 1);
                // The lanes may form several teams, each with a mask of its own.
                let teams = by_lane(|lane| members[lane] & present);
                if context.block.races.is_some() {
                    context.order_teams(&teams, present);
                }
                match collective {
                    Collective::Sync => {}
                    &Collective::Shuffle(mode) => context.shuffle(mode, parts),
                    &Collective::Vote(vote) => context.vote(vote, parts, &teams),
                    Collective::Matrix(matrix) => {
                        context.matrix(matrix, &parts[0].0.slots, present)?;
                        context.order_lanes(present);
                    }
                    _ => context.compare_or_reduce(collective, parts, &teams, present),
                }
                Ok(())
            },
        )
    }

    fn order_teams(&mut self, teams: &[u32; WARP], mut left: u32) {
        while left != 0 {
            let team = teams[first(left)];
            self.order_lanes(team);
            left &= !team;
        }
    }

    #[inline(always)]
    fn shuffle(&mut self, mode: Shuffle, parts: &Parts<'_>) {
        let (a, b, c) = (
            self.gather::<u32>(parts, 2),
            self.gather::<i32>(parts, 3),
            self.gather::<i32>(parts, 4),
        );
        let segments = by_lane(|lane| c[lane] >> 8 & 31);
        let lowest = by_lane(|lane| lane as i32 & segments[lane]);
        let limits = by_lane(|lane| lowest[lane] | c[lane] & 31 & !segments[lane]);
        let sources = match mode {
            Shuffle::Up => by_lane(|lane| (lane as i32).wrapping_sub(b[lane] & 31)),
            Shuffle::Down => by_lane(|lane| (lane as i32).wrapping_add(b[lane] & 31)),
            Shuffle::Butterfly => by_lane(|lane| lane as i32 ^ b[lane] & 31),
            Shuffle::Index => by_lane(|lane| lowest[lane] | b[lane] & 31 & !segments[lane]),
        };
        let valid = match mode {
            Shuffle::Up => mask_of(|lane| sources[lane] >= limits[lane]),
            _ => mask_of(|lane| sources[lane] <= limits[lane]),
        };
        let sources = by_lane(|lane| {
            if valid & (1 << lane) != 0 {
                sources[lane]
            } else {
                lane as i32
            }
        });
        self.scatter(parts, 0, by_lane(|lane| a[sources[lane] as usize % WARP]));
        self.scatter_predicate(parts, 1, valid);
    }

    #[inline(always)]
    fn vote(&mut self, vote: Vote, parts: &Parts<'_>, teams: &[u32; WARP]) {
        let votes = parts
            .iter()
            .map(|&(op, mask)| self.registers.predicate(op.slots[1]) & mask);
        let ayes = votes.fold(0, |all, ayes| all | ayes);
        let ballots = by_lane(|lane| ayes & teams[lane]);
        let (all, any) = (
            mask_of(|lane| ballots[lane] == teams[lane]),
            mask_of(|lane| ballots[lane] != 0),
        );
        match vote {
            Vote::Ballot => self.scatter(parts, 0, ballots),
            Vote::All => self.scatter_predicate(parts, 0, all),
            Vote::Any => self.scatter_predicate(parts, 0, any),
            Vote::Uniform => self.scatter_predicate(parts, 0, all | !any),
        }
    }

    #[inline(always)]
    fn compare_or_reduce(
        &mut self,
        collective: &Collective,
        parts: &Parts<'_>,
        teams: &[u32; WARP],
        present: u32,
    ) {
        match *collective {
            Collective::Match { needs_all } => {
                let a = self.gather::<u64>(parts, 2);
                let alike = by_lane(|lane| teams[lane] & mask_of(|other| a[other] == a[lane]));
                let agree = mask_of(|lane| alike[lane] == teams[lane]);
                let is_kept = |lane: usize| !needs_all || agree & (1 << lane) != 0;
                self.scatter(
                    parts,
                    0,
                    by_lane(|lane| if is_kept(lane) { alike[lane] } else { 0 }),
                );
                self.scatter_predicate(parts, 1, agree);
            }
            Collective::Reduce(operation, ty) => {
                let (a, mut results, mut left) = (self.gather::<u32>(parts, 1), [0; WARP], present);
                while left != 0 {
                    let team = teams[first(left)];
                    let combine = |a: u32, b: u32| {
                        combine(operation, ty, [a.into(), b.into(), 0], false) as u32
                    };
                    let result = each(team).map(|lane| a[lane]).reduce(combine);
                    each(team).for_each(|lane| results[lane] = result.unwrap_or_default());
                    left &= !team;
                }
                self.scatter(parts, 0, results);
            }
            _ => {
                self.scatter(parts, 0, teams.map(u32::trailing_zeros));
                self.scatter_predicate(parts, 1, mask_of(|lane| first(teams[lane]) == lane));
            }
        }
    }
}
