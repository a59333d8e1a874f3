//! Puts a violation into words. None of them is an address, so that each run gives the same.

use super::abi::{Problem, Violation};
use super::lines::Lines;
use super::memory::{Area, Owner, nearest};
use super::{Checks, heap};
use crate::host::abi::coordinates;

/// Addresses below this come from a null pointer.
const NULL_BYTES: usize = 64 << 10;

/// What went wrong and at which line, and what to say after the block and the thread.
pub(super) fn describe(
    checks: &Checks,
    areas: &[Area],
    block: [u32; 3],
    violation: &Violation,
) -> Option<(String, String)> {
    let Violation {
        access,
        address,
        size,
        other,
        ..
    } = *violation;
    let block_of_heap =
        heap::block_at(address).map(|(start, size)| Area::new(Owner::Heap, start, size, true));
    let areas = areas.iter().chain(&block_of_heap);
    let action = match size {
        0 => access.name().to_owned(),
        1 => format!("{} of 1 byte", access.name()),
        _ => format!("{} of {size} bytes", access.name()),
    };
    let is_plausible = |area: &&Area| address >= NULL_BYTES || area.start == 0;
    let area = nearest(areas.clone().filter(is_plausible), address);
    let place = match area {
        _ if violation.is_on_stack => "a local variable".to_owned(),
        Some(area) => area.place(address),
        None if address < NULL_BYTES => format!("offset {address} of a null pointer"),
        None => "an address near no buffer or variable".to_owned(),
    };

    let lines = Lines::read(&checks.library);
    let at = |frames: &[usize]| {
        let in_file = |frame: &usize| frame.checked_sub(checks.layout.base);
        let line = (frames.iter()).find_map(|frame| lines.as_ref()?.of_call(in_file(frame)?));
        line.map(|line| format!(" at {line}")).unwrap_or_default()
    };
    let mut sequel = String::new();
    let what = match violation.problem {
        Problem::ILLEGAL => match areas.clone().find(|area| area.holds(address, size)) {
            Some(area) if access.is_write() => {
                format!("{action} at {}, which is read-only,", area.place(address))
            }
            _ => format!("out-of-bounds {action} at {place}"),
        },
        Problem::OUTSIDE_VARIABLE => match nearest(areas.filter(|area| !area.is_buffer()), address)
        {
            Some(area) if !violation.is_on_stack && area.owner != Owner::Literals => {
                format!("out-of-bounds {action} at {}", area.place(address))
            }
            _ => format!("out-of-bounds {action} beside a local variable or a constant"),
        },
        Problem::MISALIGNED => {
            format!("misaligned access at {place}, which needs a multiple of {size},")
        }
        Problem::RACE => {
            let [x, y, z] = coordinates(other.rank.into(), block);
            let site = (checks.attach as usize).wrapping_add_signed(other.site as isize);
            sequel = format!(
                ", with no barrier after the {}{} by thread ({x}, {y}, {z})",
                other.access.name(),
                at(&[site])
            );
            format!("shared-memory race: {action} at {place}")
        }
        Problem::STACK => "stack overflow".to_owned(),
        Problem::FREE => {
            "free or delete of memory that is not a live block from malloc or new".to_owned()
        }
        _ => return None,
    };
    Some((what + &at(&violation.frames), sequel))
}
