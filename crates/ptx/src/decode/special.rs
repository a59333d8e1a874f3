//! The special registers, such as `%tid.x`.

use smallvec::smallvec;

use super::Decoder;
use super::operands::{Term, Terms, component};
use super::pointers::Flow;
use crate::error::{Error, Result};
use crate::program::{Action, Class, Special};
use crate::syntax::Constant;

/// The starts of the names of the special registers that are not supported.
const LACKING: &[&str] = &[
    "%aggr_smem_size",
    "%cluster",
    "%current_graph_exec",
    "%envreg",
    "%is_explicit_cluster",
    "%nclusterid",
    "%pm",
    "%reserved_smem_offset",
];

fn constant(value: u64) -> Term {
    Term::Constant(Constant::Unsigned(value))
}

impl Special {
    pub(crate) fn class(self) -> Class {
        match self {
            Self::Clock(_) | Self::GridWorkspace(_) => Class::Wide,
            _ => Class::Narrow,
        }
    }
}

impl Decoder<'_> {
    fn read_special(&mut self, special: Special) -> Term {
        let register = self.prepare(Action::Special(special), special.class(), &[]);
        if let Special::GridWorkspace(_) = special {
            self.unit.uses_grid_workspace = true;
            (self.pointers).flow(Flow::Base, &[super::Value::Register(register)], &[]);
        }
        Term::Computed(register)
    }

    /// Reads the special register `name`, or the part of it that `selector` names.
    pub(super) fn special(&mut self, name: &str, selector: Option<&str>) -> Result<Terms> {
        let by_axis: fn(usize) -> Special = match name {
            "%tid" => Special::Thread,
            "%ntid" => Special::BlockSize,
            "%ctaid" => Special::Block,
            "%nctaid" => Special::GridSize,
            _ => return Ok(smallvec![self.scalar_special(name, selector)?]),
        };
        let axes = match selector.map(component) {
            None => 0..4,
            Some(Some(axis)) => axis..axis + 1,
            Some(None) => return Err(Error::malformed(format!("`{name}` has no such part"))),
        };
        let read = |axis| match axis {
            3 => constant(0),
            _ => self.read_special(by_axis(axis)),
        };
        Ok(axes.map(read).collect())
    }

    fn scalar_special(&mut self, name: &str, selector: Option<&str>) -> Result<Term> {
        let special = match if selector.is_none() { name } else { "" } {
            "%laneid" => Special::Lane,
            "%lanemask_lt" => Special::LaneMask([true, false, false]),
            "%lanemask_le" => Special::LaneMask([true, true, false]),
            "%lanemask_eq" => Special::LaneMask([false, true, false]),
            "%lanemask_ge" => Special::LaneMask([false, true, true]),
            "%lanemask_gt" => Special::LaneMask([false, false, true]),
            "%warpid" => Special::Warp,
            "%dynamic_smem_size" => Special::DynamicSharedBytes,
            "%total_smem_size" => Special::SharedBytes,
            "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => Special::Clock(0),
            "%clock_hi" | "%globaltimer_hi" => Special::Clock(32),
            // Cooperative groups find the counter of the grid's barrier through these two.
            "%envreg1" => Special::GridWorkspace(32),
            "%envreg2" => Special::GridWorkspace(0),
            "%reserved_smem_offset_1" => return Ok(constant(self.reserved_shared())),
            "%nwarpid" => return Ok(constant(64)),
            "%smid" => return Ok(constant(0)),
            "%nsmid" | "%gridid" => return Ok(constant(1)),
            _ if LACKING.iter().any(|start| name.starts_with(start)) => {
                let message = format!("the special register `{name}` is not supported");
                return Err(Error::unsupported(message));
            }
            _ => return Err(Error::malformed(format!("`{name:.80}` is not declared"))),
        };
        Ok(self.read_special(special))
    }
}
