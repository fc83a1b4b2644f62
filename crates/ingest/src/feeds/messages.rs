//! Loads a batch of messages, each one object of JSON, and parks those that are bad.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, TimestampMicrosecondArray};
use bytes::Bytes;
use cellcube_cube::{Parked, Place, TableSchema, column_name, quoted};
use cellcube_query::Engine;

use crate::layout::MAX_COLUMNS;
use crate::load::{Load, Origin, Written};
use crate::options::in_keys;
use crate::rejects::Rejects;
use crate::source::{Content, Gathering, Members, SourceColumn, TWO_MARKS};
use crate::tasks::{Ledger, Positions};
use crate::{Input, LoadOptions, Report, Result};

const UNIT: &str = "message";
const SHAPE: &str = "a message is one object of JSON, with the columns as its keys";

pub(super) struct Message {
    pub sequence: u64,
    /// When the stream took it, in microseconds since 1970.
    pub time: i64,
    pub body: Bytes,
}

pub(super) struct Loader<'a> {
    pub engine: &'a Engine,
    pub table: String,
    pub options: LoadOptions,
    /// The column for each message's time.
    pub received: Option<String>,
}

impl Loader<'_> {
    /// `messages` are in the order of their sequence. `None` if all are bad.
    pub fn load(
        &self,
        ledger: &mut Ledger<'_>,
        stream: &str,
        messages: &[Message],
        positions: Positions,
    ) -> Result<Option<Report>> {
        let (first, last) = (messages[0].sequence, messages[messages.len() - 1].sequence);
        let what = format!("messages {first} to {last}");
        let message = Some(format!("{}: {what}", ledger.task.name));
        let options = LoadOptions { message, ignore: Vec::new(), ..self.options.clone() };
        let mut load = Load::new(self.engine, &self.table, &options, Origin::Stream)?;
        let (rejects, place) = (
            Arc::new(Rejects::of_messages()),
            Place { file: stream.into(), unit: UNIT, number: 0 },
        );
        load.rejects = Some(rejects.clone());

        let stored = load.target.existing.as_ref().map(|table| &*table.schema);
        let input = self.gather(stored, messages, &place, &rejects)?;
        let written = input.map(|input| load.write(vec![input], &|_, _, _| ())).transpose()?;
        let places = written.iter().map(|own| &own.files[0].source.place).chain([&place]);
        let mut parked = Vec::from_iter(places.flat_map(|place| rejects.of_file(place)));
        parked.sort_by_key(|&(sequence, _)| sequence);
        let parked = parked.into_iter().map(|(sequence, rejected)| Parked {
            place: rejected.place.to_string(),
            reason: in_keys(
                &rejected.reason().replace(", or leave such rows out with --where", ""),
            ),
            text: String::from_utf8_lossy(&find(messages, sequence).body).into_owned(),
        });
        match written.filter(|own| own.writer.rows() > 0) {
            Some(Written { writer, notes, .. }) => {
                Ok(Some(Report { notes, ..ledger.commit(writer, positions, parked.collect())? }))
            }
            None => ledger
                .advance(positions, parked.collect(), &format!("{what} parked"))
                .map(|()| None),
        }
    }

    /// A key that a message lacks is null. One that the table lacks makes that message bad, and no other.
    fn gather(
        &self,
        stored: Option<&TableSchema>,
        messages: &[Message],
        place: &Place,
        rejects: &Rejects,
    ) -> Result<Option<Input>> {
        let options = &self.options;
        let given = options.set.iter().map(|(name, _)| name).chain(&self.received);
        let given: HashSet<String> = given.map(|name| column_name(name)).collect();
        let ignored: HashSet<String> =
            options.ignore.iter().map(|name| column_name(name)).collect();
        let mut all = Gathering::default();
        let known = stored.iter().flat_map(|schema| &schema.columns).map(|column| &column.name);
        let named = options
            .slicers
            .iter()
            .chain(&options.key)
            .chain(options.types.iter().map(|own| &own.0));
        let vectors = options
            .vectors
            .iter()
            .map(|typed| typed.rsplit_once(':').map_or(&**typed, |own| own.0));
        for name in known
            .chain(named)
            .map(String::as_str)
            .chain(vectors)
            .filter(|name| !given.contains(&column_name(name)))
        {
            all.place(name).unwrap_or_else(|| all.add_column(name));
        }
        let unknown = |all: &mut Gathering, key: &str, has_value: bool| match column_name(key) {
            name if !has_value || ignored.contains(&name) => Ok(None),
            name if given.contains(&name) => {
                Err(format!("the feed itself fills {}; list it in `ignore`", quoted(key)))
            }
            name if name.is_empty() => {
                Err(format!("the key {} cannot name a column; list it in `ignore`", quoted(key)))
            }
            _ if stored.is_some() && !options.add_columns => Err(format!(
                "the table has no column {}; list it in `ignore`, or set `add_columns`",
                quoted(key)
            )),
            _ if all.columns.len() + given.len() >= MAX_COLUMNS => {
                Err(format!("a table may have {MAX_COLUMNS} columns"))
            }
            _ => Ok(Some(all.add_column(key))),
        };

        let has_key = stored.map_or(!options.key.is_empty(), |schema| !schema.key.is_empty());
        let mut times = Vec::with_capacity(messages.len());
        for at in 0..messages.len() {
            let Message { sequence, time, body } =
                &messages[if has_key { messages.len() - 1 - at } else { at }];
            let text = str::from_utf8(body).map_err(|_| format!("it is not UTF-8; {SHAPE}"));
            let members =
                text.and_then(|text| Members::parse(text.trim_start_matches('\u{feff}'), SHAPE));
            match members.and_then(|members| all.values(members, unknown)) {
                Ok(values) if !values.is_empty() => {
                    all.observe(*sequence, &values, options.decimal);
                    all.push(*sequence, &values);
                    times.push(*time);
                }
                other => {
                    let problem = other.err().unwrap_or(format!("it has no values; {SHAPE}"));
                    rejects.add(place.at(*sequence).error(None, problem))?;
                }
            }
        }

        let mut chunk = all.take(0);
        for (column, marks) in all.columns.iter_mut().zip(&all.marks) {
            column.has_plain_numbers = marks.has_plain_numbers;
            let mut misread = marks.misread().iter();
            misread.try_for_each(|&sequence| {
                rejects.add(place.at(sequence).error(Some(&column.title), TWO_MARKS))
            })?;
        }
        if let Some(name) = &self.received {
            let times = TimestampMicrosecondArray::from(times).with_timezone("UTC");
            all.columns.push(SourceColumn {
                declared: Some(times.data_type().clone()),
                ..SourceColumn::text(name)
            });
            chunk.columns.push(Arc::new(times));
        }
        if let Some(sound) = rejects.sound(place, &chunk.numbers) {
            chunk = chunk.keep(sound)?;
        }
        let has_rows = !chunk.numbers.is_empty();
        Ok(has_rows.then(|| Input::new(&place.file, None, Content::Rows(all.columns, chunk, UNIT))))
    }
}

fn find(messages: &[Message], sequence: u64) -> &Message {
    &messages[messages.partition_point(|message| message.sequence < sequence)]
}
