//! Asynchronous copies and `mbarrier`.

use super::memory::{access, without_hints};
use super::operands::{Term, immediate, lanes, narrow, wide};
use super::pointers::Flow;
use super::{Decoder, Value, exactly, missing, wrong_count};
use crate::address::Space;
use crate::error::{Error, Result};
use crate::form::{Modifiers, Type};
use crate::lanes::{LaneFn, by_lane};
use crate::program::{Action, Class, Mbarrier, Phase};
use crate::syntax::Operand;

impl<'a> Decoder<'a> {
    pub(super) fn async_copy(
        &mut self,
        m: &mut Modifiers<'_>,
        operands: &[Operand<'a>],
    ) -> Result<()> {
        if !m.take("async") || m.take("bulk") {
            return Err(Error::unsupported("the instruction is not supported"));
        }
        let action = match m.take_any(&["commit_group", "wait_group", "wait_all", "mbarrier"]) {
            None => return self.start_copy(m, operands),
            Some("commit_group") => exactly::<0>(operands).map(|_| Action::CommitCopies)?,
            Some("wait_all") => exactly::<0>(operands).map(|_| Action::WaitForCopies(None))?,
            Some("wait_group") => {
                let groups = immediate(&exactly::<1>(operands)?[0])?;
                Action::WaitForCopies(Some(groups.min(u32::MAX.into()) as u32))
            }
            Some(_) => {
                m.take_any(&["arrive"])
                    .ok_or_else(|| missing("operation"))?;
                // Without `.noinc`, the arrival is added to those expected, and so counts for none.
                let count = wide(m.take("noinc").into());
                let [at] = exactly(operands)?;
                return self.emit_mbarrier(m, Mbarrier::ArriveAfterCopies, None, at, count);
            }
        };
        self.emit(action, &[], &[], Flow::None);
        Ok(())
    }

    fn start_copy(&mut self, m: &mut Modifiers<'_>, operands: &[Operand<'a>]) -> Result<()> {
        let operands = without_hints(m, operands);
        let (to, from, size, rest) = match operands {
            [to, from, size, rest @ ..] if rest.len() < 2 => (to, from, immediate(size)?, rest),
            _ => return Err(wrong_count(3, operands.len())),
        };
        let [writes, reads] = [(); 2].map(|()| access(m, Type::B8, size as usize));
        if ![4, 8, 16].contains(&size)
            || (writes.space, reads.space) != (Space::Shared, Space::Global)
        {
            let message = "a copy goes from global to shared memory, and has 4, 8 or 16 bytes";
            return Err(Error::malformed(message));
        }
        let (to, from) = (self.location(writes, to)?, self.location(reads, from)?);
        let whole = narrow(size as u32);
        let bytes = match rest.first().map(|operand| self.term(operand)).transpose()? {
            None => whole,
            Some(Term::Register(ignores) | Term::Computed(ignores))
                if self.class(Value::Register(ignores)) == Class::Predicate =>
            {
                let select = LaneFn::new(|lanes| {
                    let (ignores, whole) = (lanes.predicate(1), lanes.get::<u32>(2));
                    lanes.set(0, by_lane(|lane| whole[lane] * (!ignores >> lane & 1)));
                });
                let sources = [Value::Register(ignores), whole];
                Value::Register(self.prepare(lanes(select), Class::Narrow, &sources))
            }
            Some(term) => self.read(term, Type::U32)?,
        };
        let action = Action::AsyncCopy(Box::new([to.access, from.access]));
        self.emit(action, &[], &[to.base, from.base, bytes], Flow::None);
        Ok(())
    }

    pub(super) fn mbarrier(
        &mut self,
        m: &mut Modifiers<'_>,
        operands: &[Operand<'a>],
    ) -> Result<()> {
        let names = [
            "init",
            "inval",
            "arrive",
            "arrive_drop",
            "test_wait",
            "try_wait",
            "pending_count",
        ];
        let name = m.take_any(&names).ok_or_else(|| missing("operation"))?;
        match (name, operands) {
            ("init", [at, count]) => {
                let count = self.source(count, Type::U32)?;
                self.emit_mbarrier(m, Mbarrier::Init, None, at, count)
            }
            ("inval", [at]) => self.emit_mbarrier(m, Mbarrier::Invalidate, None, at, wide(0)),
            ("arrive" | "arrive_drop", [to, at, count @ ..]) if count.len() < 2 => {
                m.take("noComplete");
                let count = count
                    .first()
                    .map_or(Ok(wide(1)), |it| self.source(it, Type::U32))?;
                let (to, drops) = (self.destination(to, Type::B64)?, name == "arrive_drop");
                self.emit_mbarrier(m, Mbarrier::Arrive { drops }, Some(to), at, count)
            }
            ("test_wait", [to, at, phase]) | ("try_wait", [to, at, phase] | [to, at, phase, _]) => {
                let ty = if m.take("parity") {
                    Type::U32
                } else {
                    Type::B64
                };
                let (phase, to) = (self.source(phase, ty)?, self.destination(to, Type::Pred)?);
                self.emit_mbarrier(m, Mbarrier::Test, Some(to), at, phase)
            }
            ("pending_count", [to, state]) => {
                m.take("b64");
                let (state, to) = (
                    self.source(state, Type::B64)?,
                    self.destination(to, Type::U32)?,
                );
                let pending = LaneFn::unary(|state: u64| Phase::from_bits(state).pending);
                self.emit(lanes(pending), &[to], &[state], Flow::None);
                Ok(())
            }
            _ => Err(Error::malformed("it has the wrong number of operands")),
        }
    }

    fn emit_mbarrier(
        &mut self,
        m: &mut Modifiers<'_>,
        operation: Mbarrier,
        to: Option<Value>,
        at: &Operand<'a>,
        value: Value,
    ) -> Result<()> {
        m.take_any(&["b64"]).ok_or_else(|| missing("type"))?;
        let location = self.location(access(m, Type::B64, 1), at)?;
        let (to, value) = (
            to.unwrap_or_else(|| self.temporary(Class::Wide)),
            self.widened(value),
        );
        let action = Action::Mbarrier(location.access, operation);
        self.emit(action, &[to], &[value, location.base], Flow::None);
        Ok(())
    }
}
