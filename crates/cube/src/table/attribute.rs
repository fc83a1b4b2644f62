//! The bitmaps of one segment's column: for each value, the rows that have it.
//!
//! They are made when a query first needs them, and take no notice of which rows are live.

use std::hash::Hash;
use std::ops::{Bound, Range};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MapArray, StringArray, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Float64Type, Int64Type, UInt16Type};
use foldhash::{HashMap, HashMapExt};
use roaring::RoaringBitmap;

/// With more values than this in a segment, reading the column costs less than its bitmaps do.
const MAX_VALUES: usize = 4096;

/// A value to look for. Dates and timestamps are whole numbers.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Key {
    Whole(i64),
    Text(String),
}

pub type KeyRange = (Bound<Key>, Bound<Key>);

/// What has bitmaps: a column, the elements of a list, or one key of a map.
#[derive(Debug)]
pub(crate) struct Attribute {
    /// Text and whole numbers are in ascending order.
    pub values: ArrayRef,
    /// The values again, where they are whole numbers.
    wholes: Vec<i64>,
    /// The places of short words, which a search would miss the cache a dozen times to find.
    short: HashMap<ShortWord, u16>,
    /// For each value.
    pub rows: Vec<RoaringBitmap>,
    /// The rows that are not null.
    pub present: RoaringBitmap,
}

#[derive(Debug)]
pub(crate) enum Bitmaps {
    TooMany,
    Column(Attribute),
    /// By a map's key.
    Entries(HashMap<String, Attribute>),
}

impl Bitmaps {
    pub fn of(column: &ArrayRef) -> Self {
        let made = match column.as_map_opt() {
            Some(maps) => of_entries(maps).map(Self::Entries),
            None => Attribute::of_column(column).map(Self::Column),
        };
        made.unwrap_or(Self::TooMany)
    }

    /// Roughly.
    pub fn bytes(&self) -> usize {
        /// A bitmap's own parts, and its value's place in the look-up.
        const VALUE_BYTES: usize = 96;
        let bytes = |own: &Attribute| {
            let bitmaps = own.rows.iter().map(|rows| VALUE_BYTES + rows.serialized_size());
            own.values.get_array_memory_size() + bitmaps.sum::<usize>()
        };
        match self {
            Self::TooMany => 0,
            Self::Column(attribute) => bytes(attribute),
            Self::Entries(attributes) => attributes.values().map(bytes).sum(),
        }
    }
}

impl Attribute {
    /// Of a key that no row has.
    pub fn absent() -> Self {
        Self::of_texts(Vec::new(), RoaringBitmap::new())
    }

    fn of_column(column: &ArrayRef) -> Option<Self> {
        let valid = || (0..column.len()).filter(|&row| column.is_valid(row));
        let present = || match column.nulls() {
            Some(nulls) => bitmap(nulls.valid_indices().map(|row| row as u32)),
            None => every_row(column.len()),
        };
        if let Some(coded) = column.as_dictionary_opt::<UInt16Type>() {
            let words = coded.values().as_string::<i32>();
            let mut rows = vec![Vec::new(); Some(words.len()).filter(|&n| n <= MAX_VALUES)?];
            for (code, row) in coded.keys().iter().zip(0..) {
                code.into_iter().for_each(|code| rows[usize::from(code)].push(row));
            }
            let used = words.iter().zip(rows).filter_map(|(word, rows)| Some((word?, rows)));
            return Some(Self::of_texts(used.collect(), present()));
        }
        if let Some(lists) = column.as_list_opt::<i32>() {
            let (words, ends) = (lists.values().as_string_opt::<i32>()?, lists.value_offsets());
            let of_row = |row: usize| {
                let elements = ends[row] as usize..ends[row + 1] as usize;
                elements.filter(|&at| words.is_valid(at)).map(move |at| (row, words.value(at)))
            };
            return Some(Self::of_texts(rows_by_value(valid().flat_map(of_row))?, present()));
        }
        let wholes = match column.as_primitive_opt::<Float64Type>() {
            Some(floats) => ScalarBuffer::from(floats.values().inner().clone()),
            None => wholes(column)?,
        };
        let mut found = rows_by_value(valid().map(|row| (row, wholes[row])))?;
        found.sort_unstable_by_key(|&(value, _)| value);
        let firsts = UInt32Array::from_iter_values(found.iter().map(|(_, rows)| rows[0]));
        Some(Self {
            values: take(column, &firsts, None).ok()?,
            short: HashMap::new(),
            wholes: found.iter().map(|&(value, _)| value).collect(),
            rows: found.into_iter().map(|(_, rows)| bitmap(rows)).collect(),
            present: present(),
        })
    }

    fn of_texts(mut found: Vec<(&str, Vec<u32>)>, present: RoaringBitmap) -> Self {
        found.sort_unstable_by_key(|&(word, _)| word);
        Self {
            values: Arc::new(StringArray::from_iter_values(found.iter().map(|&(word, _)| word))),
            short: found
                .iter()
                .zip(0..)
                .filter_map(|(&(word, _), at)| Some((short(word)?, at)))
                .collect(),
            wholes: Vec::new(),
            rows: found.into_iter().map(|(_, rows)| bitmap(rows)).collect(),
            present,
        }
    }

    /// The places of the values in a range, whose keys are of this attribute's type.
    pub fn places(&self, (low, high): &KeyRange) -> Range<usize> {
        if let (Bound::Included(Key::Text(word)), true) = (low, low == high)
            && let Some(word) = short(word)
        {
            return self.short.get(&word).map_or(0..0, |&at| at.into()..usize::from(at) + 1);
        }
        let start = match low {
            Bound::Included(key) => self.search(key).unwrap_or_else(|place| place),
            Bound::Excluded(key) => self.search(key).map_or_else(|place| place, |at| at + 1),
            Bound::Unbounded => 0,
        };
        let end = match high {
            Bound::Included(key) => self.search(key).map_or_else(|place| place, |at| at + 1),
            Bound::Excluded(key) => self.search(key).unwrap_or_else(|place| place),
            Bound::Unbounded => self.rows.len(),
        };
        start..end.max(start)
    }

    fn search(&self, key: &Key) -> Result<usize, usize> {
        match key {
            Key::Whole(whole) => self.wholes.binary_search(whole),
            Key::Text(text) => {
                let words = self.values.as_string::<i32>();
                self.rows.binary_search_by(|rows| {
                    let place = self.rows.element_offset(rows).expect("it is one of them");
                    words.value(place).cmp(text)
                })
            }
        }
    }
}

/// `None` if any key has too many values. Where a map repeats a key, the first entry counts.
fn of_entries(maps: &MapArray) -> Option<HashMap<String, Attribute>> {
    let (keys, words) = (maps.keys().as_string::<i32>(), maps.values().as_string::<i32>());
    let mut entries: HashMap<&str, Vec<(usize, usize)>> = HashMap::new();
    for row in (0..maps.len()).filter(|&row| maps.is_valid(row)) {
        for at in maps.value_offsets()[row] as usize..maps.value_offsets()[row + 1] as usize {
            let seen = entries.entry(keys.value(at)).or_default();
            seen.extend(seen.last().is_none_or(|&(last, _)| last != row).then_some((row, at)));
        }
    }
    let attribute = |(key, mut seen): (&str, Vec<(usize, usize)>)| {
        seen.retain(|&(_, at)| words.is_valid(at));
        let found = rows_by_value(seen.iter().map(|&(row, at)| (row, words.value(at))))?;
        let present = bitmap(seen.iter().map(|&(row, _)| row as u32));
        Some((key.to_owned(), Attribute::of_texts(found, present)))
    };
    entries.into_iter().map(attribute).collect()
}

/// The values of a column of integers, dates, timestamps or booleans, whatever lies under its nulls.
pub(crate) fn wholes(column: &ArrayRef) -> Option<ScalarBuffer<i64>> {
    use DataType::{Boolean, Date32, Int64, Timestamp};
    let fits = matches!(column.data_type(), Int64 | Date32 | Timestamp(..) | Boolean);
    let wholes = fits.then(|| cast(column, &Int64))?.ok()?;
    Some(wholes.as_primitive::<Int64Type>().values().clone())
}

/// Padded with a byte that UTF-8 never has.
type ShortWord = [u8; 14];

fn short(word: &str) -> Option<ShortWord> {
    let mut padded = [0xff; _];
    padded.get_mut(..word.len())?.copy_from_slice(word.as_bytes());
    Some(padded)
}

/// `pairs` are in the order of their rows.
fn rows_by_value<K: Eq + Hash>(
    pairs: impl Iterator<Item = (usize, K)>,
) -> Option<Vec<(K, Vec<u32>)>> {
    let mut found: HashMap<K, Vec<u32>> = HashMap::new();
    for (row, value) in pairs {
        let rows = found.entry(value).or_default();
        rows.extend(Some(row as u32).filter(|row| rows.last() != Some(row)));
        if found.len() > MAX_VALUES {
            return None;
        }
    }
    Some(found.into_iter().collect())
}

pub(crate) fn bitmap(rows: impl IntoIterator<Item = u32>) -> RoaringBitmap {
    let mut bitmap = RoaringBitmap::from_sorted_iter(rows).expect("the rows ascend");
    bitmap.optimize();
    // A copy has no spare capacity.
    bitmap.clone()
}

pub(crate) fn every_row(rows: usize) -> RoaringBitmap {
    let mut all = RoaringBitmap::new();
    all.insert_range(0..rows as u32);
    all
}
