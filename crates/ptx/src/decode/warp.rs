//! Barriers, and the instructions that cross the lanes of a warp.

use super::memory::ATOMICS;
use super::operands::{Values, narrow};
use super::pointers::Flow;
use super::{Decoder, Value, exactly, missing, wrong_count};
use crate::error::Result;
use crate::form::{Modifiers, Type};
use crate::program::{Action, Atomic, Barrier, Class, Collective, Shuffle, Vote};
use crate::syntax::Operand;

const SHUFFLES: &[(&str, Shuffle)] = &[
    ("up", Shuffle::Up),
    ("down", Shuffle::Down),
    ("bfly", Shuffle::Butterfly),
    ("idx", Shuffle::Index),
];

const VOTES: &[(&str, Vote)] = &[
    ("all", Vote::All),
    ("any", Vote::Any),
    ("uni", Vote::Uniform),
    ("ballot", Vote::Ballot),
];

/// Takes the instruction's type, which must be one of `types`.
fn type_among(modifiers: &mut Modifiers<'_>, types: &[Type]) -> Result<Type> {
    let ty = modifiers.take_with(|name| Type::named(name).filter(|ty| types.contains(ty)));
    ty.ok_or_else(|| missing("type"))
}

impl<'a> Decoder<'a> {
    pub(super) fn barrier(
        &mut self,
        m: &mut Modifiers<'_>,
        operands: &[Operand<'a>],
    ) -> Result<()> {
        if m.take("warp") {
            m.take_any(&["sync"]).ok_or_else(|| missing("operation"))?;
            let mask = self.source(&exactly::<1>(operands)?[0], Type::B32)?;
            self.emit(
                Action::Collective(Collective::Sync),
                &[],
                &[mask],
                Flow::None,
            );
            return Ok(());
        }
        m.take("cta");
        m.take("aligned");
        let kinds: &[_] = match m.take("red") {
            true => &[
                ("popc", Barrier::Count),
                ("and", Barrier::All),
                ("or", Barrier::Any),
            ],
            false => &[("sync", Barrier::Sync), ("arrive", Barrier::Arrive)],
        };
        let barrier = m.choose(kinds).ok_or_else(|| missing("operation"))?;
        let (to, operands, vote) = match (barrier, operands) {
            (Barrier::Sync | Barrier::Arrive, _) => {
                let no_vote = Value::Constant(0, Class::Predicate);
                (self.temporary(Class::Predicate), operands, no_vote)
            }
            (_, [to, middle @ .., vote]) => {
                let ty = if barrier == Barrier::Count {
                    Type::U32
                } else {
                    Type::Pred
                };
                let to = self.destination(to, type_among(m, &[ty])?)?;
                (to, middle, self.source(vote, Type::Pred)?)
            }
            _ => return Err(wrong_count(3, operands.len())),
        };
        let (number, threads) = match operands {
            [number] if barrier != Barrier::Arrive => (number, narrow(0)),
            [number, threads] => (number, self.source(threads, Type::U32)?),
            _ => {
                m.finish()?;
                return Err(wrong_count(2, operands.len()));
            }
        };
        let number = self.source(number, Type::U32)?;
        self.emit(
            Action::Barrier(barrier),
            &[to],
            &[number, threads, vote],
            Flow::None,
        );
        Ok(())
    }

    pub(super) fn collective(
        &mut self,
        opcode: &str,
        m: &mut Modifiers<'_>,
        operands: &[Operand<'a>],
    ) -> Result<()> {
        if opcode == "activemask" {
            let to = self.destination(&exactly::<1>(operands)?[0], type_among(m, &[Type::B32])?)?;
            self.emit(Action::ActiveMask, &[to], &[], Flow::None);
            return Ok(());
        }
        let (mask, operands) = match operands.split_last() {
            Some((mask, rest)) if m.take("sync") => (self.source(mask, Type::B32)?, rest),
            // The forms from before sm_70 have no mask, and take the lanes that are active.
            _ => {
                let mask = self.temporary(Class::Narrow);
                self.emit(Action::ActiveMask, &[mask], &[], Flow::None);
                (mask, operands)
            }
        };
        let (mut to, mut from) = (Values::new(), Values::new());
        let collective = match opcode {
            "shfl" => {
                let shuffle = m.choose(SHUFFLES).ok_or_else(|| missing("mode"))?;
                let ty = type_among(m, &[Type::B32])?;
                let [d, a, b, c] = exactly(operands)?;
                from.extend([
                    self.source(a, ty)?,
                    self.source(b, ty)?,
                    self.source(c, ty)?,
                ]);
                to.extend(self.pair(d, ty)?);
                Collective::Shuffle(shuffle)
            }
            "vote" => {
                let vote = m.choose(VOTES).ok_or_else(|| missing("mode"))?;
                let ty = if vote == Vote::Ballot {
                    Type::B32
                } else {
                    Type::Pred
                };
                let [d, a] = exactly(operands)?;
                from.push(self.source(a, Type::Pred)?);
                to.push(self.destination(d, type_among(m, &[ty])?)?);
                Collective::Vote(vote)
            }
            "match" => {
                let mode = m.choose(&[("any", false), ("all", true)]);
                let needs_all = mode.ok_or_else(|| missing("mode"))?;
                let [d, a] = exactly(operands)?;
                let a = self.source(a, type_among(m, &[Type::B32, Type::B64])?)?;
                from.push(self.widened(a));
                to.extend(self.pair(d, Type::B32)?);
                Collective::Match { needs_all }
            }
            "redux" => {
                let operation = m
                    .choose(&ATOMICS[..6])
                    .ok_or_else(|| missing("operation"))?;
                let ty = match operation {
                    Atomic::And | Atomic::Or | Atomic::Xor => type_among(m, &[Type::B32])?,
                    _ => type_among(m, &[Type::U32, Type::S32])?,
                };
                let [d, a] = exactly(operands)?;
                from.push(self.source(a, ty)?);
                to.push(self.destination(d, ty)?);
                Collective::Reduce(operation, ty)
            }
            _ => {
                to.extend(self.pair(&exactly::<1>(operands)?[0], Type::U32)?);
                Collective::Elect
            }
        };
        from.push(mask);
        self.emit(Action::Collective(collective), &to, &from, Flow::Copy);
        Ok(())
    }
}
