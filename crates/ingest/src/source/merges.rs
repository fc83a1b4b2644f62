//! A sheet's cell that is merged over several rows has its value in the first alone, and stands for all.

use std::collections::{BTreeMap, HashMap};

use calamine::Dimensions;

use crate::Result;

/// A row and a column.
type Place = (u32, u32);

pub(super) struct Merges {
    /// By its first cell, the last row of each.
    ends: HashMap<Place, u32>,
    /// By column, those that have begun: the text, and the last row.
    open: BTreeMap<u32, (String, u32)>,
    /// Of the last cell with a value.
    at: Place,
}

impl Merges {
    pub fn new(all: Vec<Dimensions>) -> Self {
        let tall = all.into_iter().filter(|own| own.end.0 > own.start.0);
        Self {
            ends: tall.map(|own| (own.start, own.end.0)).collect(),
            open: BTreeMap::new(),
            at: (0, 0),
        }
    }

    /// Gives `put` the merged cells before the next with a value, or at the end, in rows that have any value.
    pub fn before(
        &mut self,
        next: Option<Place>,
        put: &mut dyn FnMut(Place, &str, bool) -> Result<()>,
    ) -> Result<()> {
        let (row, column) = self.at;
        let spans = match next {
            Some((own, until)) if own == row => [Some((row, column + 1, until)), None],
            _ => [Some((row, column + 1, u32::MAX)), next.map(|(row, until)| (row, 0, until))],
        };
        for (row, from, until) in spans.into_iter().flatten() {
            for (&column, (text, end)) in self.open.range(from.min(until)..until) {
                (row <= *end).then(|| put((row, column), text, false)).transpose()?;
            }
        }
        Ok(())
    }

    /// Says whether the cell begins one.
    pub fn meet(&mut self, place: Place, text: &str) -> bool {
        let end = self.ends.remove(&place);
        self.at = place;
        self.open.extend(end.map(|end| (place.1, (text.to_owned(), end))));
        end.is_some()
    }
}
