//! Things in a load that are allowed, but that make a sum other than its user may expect.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use cellcube_cube::write::Rows;
use cellcube_cube::{Place, TableSchema, quoted};

#[derive(Default)]
pub(crate) struct Watch {
    /// By column id: the first member that is named like a total.
    totals: BTreeMap<usize, (Place, String)>,
    /// By column id: the first row with no vector, and how many there are.
    null_vectors: BTreeMap<usize, (Place, usize)>,
}

impl Watch {
    pub fn observe(&mut self, schema: &TableSchema, rows: &Rows) {
        for (id, array) in rows.columns.iter().enumerate() {
            if let Some(texts) =
                array.as_string_opt::<i32>().filter(|_| !self.totals.contains_key(&id))
                && let Some(row) = texts.iter().position(|text| text.is_some_and(is_total))
            {
                self.totals.insert(id, (rows.place(row), texts.value(row).to_owned()));
            }
            if let Some(nulls) =
                array.nulls().filter(|_| schema.columns[id].kind.element().is_some())
                && let Some(row) = nulls.iter().position(|valid| !valid)
            {
                self.null_vectors.entry(id).or_insert((rows.place(row), 0)).1 += nulls.null_count();
            }
        }
    }

    pub fn notes(self, schema: &TableSchema) -> impl Iterator<Item = String> {
        let columns = schema.names(&Vec::from_iter(self.totals.keys().copied())).join("`, `");
        let totals = self.totals.into_values().next().map(|(place, member)| {
            format!(
                "{place}: a member is named {} (see `{columns}`); if such rows are totals, a sum \
                 counts the others twice, so leave them out with --where or in the query",
                quoted(&member),
            )
        });
        let nulls = self.null_vectors.into_iter().map(|(id, (place, count))| {
            let name = &schema.columns[id].name;
            format!("{place}: `{name}` has no vector ({count} in all); sums skip such rows")
        });
        totals.into_iter().chain(nulls)
    }
}

fn is_total(member: &str) -> bool {
    ["all", "total", "totals", "subtotal", "grand total"]
        .iter()
        .any(|word| member.trim().eq_ignore_ascii_case(word))
}
