//! A rectangle of a matrix, as the caller of a 2-D copy states it.

use std::ops::Range;

use super::error::{Error, Result};
use super::region::Region;
use super::rows::Rows;

/// Some rows and columns of a matrix that is stored row by row. All its numbers count elements.
///
/// Any values can be stated; [`Stream::copy_2d`](crate::Stream::copy_2d) and the calls like it check them.
///
/// ```
/// use stream_executor::Rect;
///
/// // The right half of a matrix of 384 rows and 1,536 columns.
/// let half = Rect::new(0..384, 768..1536, 1536);
/// assert_eq!(half.packed(), Rect::new(0..384, 0..768, 768));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rect {
    rows: (usize, usize),
    columns: (usize, usize),
    pitch: usize,
}

impl Rect {
    /// These `rows` and `columns` of a matrix in which each row starts `pitch` elements after the one
    /// before.
    pub fn new(rows: Range<usize>, columns: Range<usize>, pitch: usize) -> Self {
        Self {
            rows: (rows.start, rows.end),
            columns: (columns.start, columns.end),
            pitch,
        }
    }

    /// The whole of a matrix that is just as large as this rectangle.
    #[must_use]
    pub fn packed(self) -> Self {
        let (height, width) = self.size();
        Self::new(0..height, 0..width, width)
    }

    /// Returns the numbers of rows and of columns.
    fn size(self) -> (usize, usize) {
        let len = |(start, end)| (start..end).len();
        (len(self.rows), len(self.columns))
    }

    /// Returns the bytes of the rectangle in `matrix`, whose elements have `size` bytes. Messages call
    /// it the `side`.
    pub(crate) fn within(self, matrix: Region, size: usize, side: &str) -> Result<Rows> {
        let (rows, columns) = (self.rows.0..self.rows.1, self.columns.0..self.columns.1);
        let (pitch, len) = (self.pitch, matrix.len / size);
        let refuse = |why: String| Err(Error::invalid(format!("the {side}'s {why}")));
        if rows.start > rows.end {
            return refuse(format!("rows {rows:?} are backwards"));
        }
        if columns.start > columns.end || columns.end > pitch {
            return refuse(format!(
                "columns {columns:?} are not within its pitch of {pitch}"
            ));
        }
        if rows.is_empty() || columns.is_empty() {
            return Ok(matrix.part(0, 0).into());
        }
        let end = (rows.end - 1) as u128 * pitch as u128 + columns.end as u128;
        if end > len as u128 {
            return refuse(format!(
                "rows {rows:?} and columns {columns:?} at a pitch of {pitch} need {end} elements, but it has {len}"
            ));
        }
        Ok(Rows {
            block: matrix.block,
            offset: matrix.offset + (rows.start * pitch + columns.start) * size,
            width: columns.len() * size,
            count: rows.len(),
            // The pitch of a lone row may be any number, however large.
            pitch: if rows.len() > 1 { pitch } else { columns.len() } * size,
        })
    }

    /// Returns the bytes that a copy reads and writes, from the matrix and the rectangle of each side.
    pub(crate) fn sides(
        (src, from): (Region, Self),
        (dst, to): (Region, Self),
        size: usize,
    ) -> Result<(Rows, Rows)> {
        let src = from.within(src, size, "source")?;
        let dst = to.within(dst, size, "destination")?;
        match (from.size(), to.size()) {
            (from, to) if from == to => Ok(Rows::joined(src, dst)),
            ((rows, columns), (height, width)) => Err(Error::invalid(format!(
                "the source has {rows} rows of {columns} elements, but the destination has {height} of {width}"
            ))),
        }
    }
}
