//! Things in a load that are allowed, but that make a sum other than its user may expect.

use std::collections::BTreeMap;

use arrow::array::{AsArray, StringArray};
use cellcube_cube::write::Rows;
use cellcube_cube::{Labels, Place, TableSchema, quoted};

use crate::source::trimmed;

#[derive(Default)]
pub(crate) struct Watch {
    totals: Sightings,
    padded: Sightings,
    /// By column id: the first row with no vector, and how many there are.
    null_vectors: BTreeMap<usize, (Place, usize)>,
    total_label: Option<String>,
    /// Batches mostly share their labels, which then need no second look.
    last_labels: BTreeMap<usize, Labels>,
}

/// By column id, the first member of some kind.
#[derive(Default)]
struct Sightings(BTreeMap<usize, (Place, String)>);

impl Sightings {
    fn look(&mut self, rows: &Rows, id: usize, is_wanted: impl Fn(&str) -> bool) {
        if let Some(texts) = rows.columns[id].as_string_opt::<i32>()
            && !self.0.contains_key(&id)
            && let Some(row) = texts.iter().position(|text| text.is_some_and(&is_wanted))
        {
            self.0.insert(id, (rows.place(row), texts.value(row).to_owned()));
        }
    }

    /// The place and the spelling of one of them, and the columns that have any.
    fn summary(self, schema: &TableSchema) -> Option<(Place, String, String)> {
        let columns = schema.names(&Vec::from_iter(self.0.keys().copied())).join("`, `");
        self.0.into_values().next().map(|(place, member)| (place, quoted(&member), columns))
    }
}

impl Watch {
    pub fn observe(&mut self, schema: &TableSchema, rows: &Rows) {
        for (id, array) in rows.columns.iter().enumerate() {
            if array.as_string_opt().is_some_and(may_have_any) {
                self.totals.look(rows, id, is_total);
                self.padded.look(rows, id, |member| trimmed(member).len() < member.len());
            }
            if schema.columns[id].kind.element().is_some()
                && let Some(nulls) = array.nulls()
                && let Some(row) = nulls.iter().position(|valid| !valid)
            {
                self.null_vectors.entry(id).or_insert((rows.place(row), 0)).1 += nulls.null_count();
            }
        }
        for (&id, labels) in &rows.labels {
            let last = self.last_labels.insert(id, labels.clone());
            if self.total_label.is_none() && last.is_none_or(|last| !Labels::ptr_eq(&last, labels))
            {
                self.total_label = labels.iter().find(|label| is_total(label)).map(|l| quoted(l));
            }
        }
    }

    pub fn notes(self, schema: &TableSchema) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some((place, member, columns)) = self.totals.summary(schema) {
            notes.push(format!(
                "{place}: a member is named {member} (see `{columns}`); if such rows are totals, \
                 a sum counts the others twice, so leave them out with --where or in the query"
            ));
        }
        if let Some(label) = self.total_label {
            notes.push(format!(
                "a scenario is named {label}; if it is a total it distorts every quantile, \
                 so load again with --replace, and leave it out with --where or --ignore"
            ));
        }
        if let Some((place, member, columns)) = self.padded.summary(schema) {
            notes.push(format!(
                "{place}: {member} has a space at one end (see `{columns}`); text is kept as \
                 written, so it is not the same member as the one without"
            ));
        }
        for (id, (place, count)) in self.null_vectors {
            let name = &schema.columns[id].name;
            notes.push(format!(
                "{place}: `{name}` has no vector ({count} in all); sums skip such rows"
            ));
        }
        notes
    }
}

/// By the first and the last byte of each text, with no branch: it sees every one that a load has.
fn may_have_any(texts: &StringArray) -> bool {
    const fn marks(letters: &[u8]) -> [u8; 256] {
        let (mut marks, mut at) = ([0; 256], 0);
        while at < 256 {
            marks[at] = if (at as u8).is_ascii_graphic() { 0 } else { 2 };
            at += 1;
        }
        at = 0;
        while at < letters.len() {
            marks[letters[at] as usize] = 1;
            at += 1;
        }
        marks
    }
    const ENDS: [[u8; 256]; 2] = [marks(b"agstAGST"), marks(b"lsLS")];
    let mark = |end: usize, at: i32| {
        texts.value_data().get(at as usize).map_or(0, |&byte| ENDS[end][usize::from(byte)])
    };
    let sums = texts.value_offsets().windows(2).map(|span| mark(0, span[0]) + mark(1, span[1] - 1));
    sums.fold(0, u8::max) >= 2
}

fn is_total(member: &str) -> bool {
    let member = trimmed(member);
    ["all", "total", "totals", "subtotal", "grand total"]
        .iter()
        .any(|word| member.eq_ignore_ascii_case(word))
}
