//! Counts the wanted rows under each value of many attributes, filtering only once.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use foldhash::HashMap;
use rayon::prelude::*;
use roaring::RoaringBitmap;

use super::{Expr, Groups, Scan, Selection, group_segment};
use crate::Result;
use crate::table::{Attribute, Bitmaps, bitmap};

/// The values of one attribute that some wanted row has, in no order.
pub struct Facet {
    /// The attribute's place among those asked for.
    pub attribute: usize,
    /// A map gives a facet for each of its keys.
    pub entry: Option<String>,
    /// Null stands for the rows with no value. A row counts once under each element of a list.
    pub values: ArrayRef,
    pub counts: Vec<u64>,
}

/// Rows by a map's key, if it is a map, and by text.
type Words = BTreeMap<Option<String>, HashMap<Option<String>, u64>>;

enum Counts {
    Plain(Vec<ArrayRef>, Vec<u64>),
    Nested(Words),
}

pub fn facets(scan: &Scan, attributes: &[(Expr, DataType)]) -> Result<Vec<Facet>> {
    let plain = attributes.chunks(1).map(|attribute| Ok((Groups::new(attribute)?, Vec::new())));
    let mut plain: Vec<(Groups, Vec<u64>)> = plain.collect::<Result<_>>()?;
    let (mut nested, mut rows) = (vec![Words::new(); attributes.len()], 0);
    let held = scan.memory.reservation();
    let work = |&index: &usize| {
        let selection = scan.select(index)?;
        let wanted = attributes.chunks(1).filter(|_| !selection.is_empty());
        let counts = wanted.map(|attribute| count(&selection, attribute));
        Ok((selection.len() as u64, counts.collect::<Result<Vec<_>>>()?))
    };
    for wave in Vec::from_iter(0..scan.segments()).chunks(8 * rayon::current_num_threads()) {
        held.reach(plain.iter().map(|(groups, _)| groups.bytes()).sum())?;
        for outcome in wave.par_iter().map(work).collect::<Vec<Result<_>>>() {
            let (selected, counts) = outcome?;
            rows += selected;
            for ((counts, (groups, totals)), words) in
                counts.into_iter().zip(&mut plain).zip(&mut nested)
            {
                match counts {
                    Counts::Plain(values, counts) => {
                        let numbers = groups.number(&values)?;
                        totals.resize(groups.count(), 0);
                        numbers.into_iter().zip(counts).for_each(|(group, n)| totals[group] += n);
                    }
                    Counts::Nested(found) => {
                        for (entry, found) in found {
                            let known = words.entry(entry).or_default();
                            found
                                .into_iter()
                                .for_each(|(word, n)| *known.entry(word).or_default() += n);
                        }
                    }
                }
            }
        }
    }

    let mut all = Vec::new();
    for (attribute, ((groups, counts), words)) in plain.into_iter().zip(nested).enumerate() {
        if !counts.is_empty() {
            let values = groups.keys(0..counts.len())?.remove(0);
            all.push(Facet { attribute, entry: None, values, counts });
        }
        for (entry, mut found) in words {
            let lacking = entry.as_ref().map(|_| rows - found.values().sum::<u64>());
            found.extend(lacking.filter(|&rows| rows > 0).map(|rows| (None, rows)));
            let values = Arc::new(StringArray::from_iter(found.keys().map(Option::as_deref)));
            all.push(Facet { attribute, entry, values, counts: found.into_values().collect() });
        }
    }
    Ok(all)
}

/// `attribute` has one item.
fn count(selection: &Selection, attribute: &[(Expr, DataType)]) -> Result<Counts> {
    let (expr, data_type) = &attribute[0];
    if !data_type.is_nested() {
        let (codes, values) = group_segment(selection, attribute)?;
        let mut counts = vec![0; values[0].len()];
        codes.into_iter().for_each(|code| counts[code as usize] += 1);
        return Ok(Counts::Plain(values, counts));
    }
    let bitmaps = expr.is_column().then(|| selection.segment.bitmaps(expr.columns()[0]));
    let rows = bitmap(selection.rows.values().iter().copied());
    let mut words = Words::new();
    match bitmaps {
        Some(Bitmaps::Column(elements)) => {
            let mut bare = rows.clone();
            elements.rows.iter().for_each(|tagged| bare -= tagged);
            let mut found = intersections(elements, &rows);
            found.extend((!bare.is_empty()).then(|| (None, bare.len())));
            words.insert(None, found);
        }
        Some(Bitmaps::Entries(entries)) => {
            let found =
                entries.iter().map(|(key, own)| (Some(key.clone()), intersections(own, &rows)));
            words.extend(found.filter(|(_, found)| !found.is_empty()));
        }
        _ => {
            let (places, values) = selection.evaluate_distinct(&**expr)?;
            let mut weights = vec![0; values.len()];
            places.into_iter().for_each(|place| weights[place as usize] += 1);
            weights
                .into_iter()
                .enumerate()
                .for_each(|(row, n)| count_row(&values, row, n, &mut words));
        }
    }
    Ok(Counts::Nested(words))
}

fn intersections(attribute: &Attribute, rows: &RoaringBitmap) -> HashMap<Option<String>, u64> {
    let words = attribute.values.as_string::<i32>().iter().zip(&attribute.rows);
    let counts = words.map(|(word, own)| (word, own.intersection_len(rows)));
    counts.filter(|&(_, n)| n > 0).map(|(word, n)| (word.map(str::to_owned), n)).collect()
}

/// Counts one list, or one map, `weight` times.
fn count_row(values: &ArrayRef, row: usize, weight: u64, words: &mut Words) {
    let mut add = |entry: Option<&str>, word: Option<&str>| {
        let found = words.entry(entry.map(str::to_owned)).or_default();
        *found.entry(word.map(str::to_owned)).or_default() += weight;
    };
    if let Some(maps) = values.as_map_opt() {
        let (entries, mut seen) = (maps.value(row), HashSet::new());
        let [keys, texts] = [0, 1].map(|column| entries.column(column).as_string::<i32>());
        let pairs =
            keys.iter().zip(texts).filter(|&(key, _)| maps.is_valid(row) && seen.insert(key));
        return pairs.filter(|(_, text)| text.is_some()).for_each(|(key, text)| add(key, text));
    }
    let list = values.as_list::<i32>().value(row);
    let elements = list.as_string::<i32>().iter().flatten().filter(|_| values.is_valid(row));
    match elements.collect::<HashSet<_>>() {
        none if none.is_empty() => add(None, None),
        distinct => distinct.into_iter().for_each(|word| add(None, Some(word))),
    }
}
