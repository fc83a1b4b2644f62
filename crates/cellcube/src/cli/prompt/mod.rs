//! `sql` with no query: a prompt on a terminal, and otherwise the statements of standard input.

mod interrupts;
mod words;

use std::io::{self, IsTerminal};
use std::time::Instant;

use cellcube_query::{Options, Question, statements};
use interrupts::Interrupts;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{Behavior, CompletionType, Config, Editor};
use words::Words;

use super::inspect;
use super::output::Reading;
use crate::{Database, Error};

const HISTORY_FILE: &str = ".cellcube_history";
const HISTORY_LINES: usize = 1000;
const MAX_SCRIPT_BYTES: usize = 16 << 20;
const HELP: &str = "\
A query ends with `;`. Tab completes names, the arrows and Ctrl-R recall queries, and Ctrl-C stops one.
  \\d          list the tables
  \\d TABLE    list a table's columns
  \\q          leave, as Ctrl-D does";

pub fn run(database: &Database, reading: &Reading) -> Result<(), Error> {
    if io::stdin().is_terminal() {
        return converse(database, reading);
    }
    let script = String::from_utf8(super::cells::read("-".as_ref(), MAX_SCRIPT_BYTES)?)
        .map_err(|_| Error::Invalid("standard input is not UTF-8 text".to_owned()))?;
    let (queries, _) = statements(script.trim_start_matches('\u{feff}'))?;
    if queries.is_empty() {
        return Err(Error::Invalid(
            "there is no query; give one after `sql`, or on standard input".to_owned(),
        ));
    }
    queries.iter().try_for_each(|query| ask(database, reading, query, &Interrupts::default()))
}

fn ask(
    database: &Database,
    reading: &Reading,
    query: &str,
    interrupts: &Interrupts,
) -> Result<(), Error> {
    let (stop, abort) = interrupts.arm();
    let options = Options { stop: stop.clone(), ..reading.options() };
    reading.print(database.ask(Question::Sql(query.to_owned()), options)?.until(abort, stop), "")
}

fn converse(database: &Database, reading: &Reading) -> Result<(), Error> {
    let failed = |error: ReadlineError| Error::Failed(format!("the terminal failed: {error}"));
    let config = Config::builder().max_history_size(HISTORY_LINES).map_err(failed)?;
    let config = config.completion_type(CompletionType::List).behavior(Behavior::PreferTerm);
    let mut editor: Editor<Words, FileHistory> =
        Editor::with_config(config.auto_add_history(true).build()).map_err(failed)?;
    editor.set_helper(Some(Words(database)));
    // The prompt works as well without its history.
    let history = std::env::home_dir().map(|home| home.join(HISTORY_FILE));
    let _ = history.as_ref().map(|file| editor.load_history(file));
    let interrupts = Interrupts::default();
    interrupts.listen()?;
    note!("cellcube {}. End a query with `;`. `\\?` gives help.", env!("CARGO_PKG_VERSION"));
    loop {
        let typed = match editor.readline("cellcube> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            typed => typed.map_err(failed)?,
        };
        let _ = history.as_ref().map(|file| editor.append_history(file));
        let outcome = match command(&typed).as_deref() {
            Some(["\\q" | "quit" | "exit"]) => return Ok(()),
            Some(["\\d" | "\\dt"]) => inspect::tables(database, &reading.at, reading.output),
            Some(["\\d", table]) => inspect::describe(database, table, &reading.at, reading.output),
            Some(_) => super::output::say(HELP),
            None => statements(&typed).map_err(Error::from).and_then(|(queries, _)| {
                queries.iter().try_for_each(|query| {
                    let start = Instant::now();
                    ask(database, reading, query, &interrupts)
                        .map(|()| note!("{:.1?}", start.elapsed()))
                })
            }),
        };
        outcome.unwrap_or_else(|error| note!("error: {error}"));
    }
}

/// Its words, if what was typed is for the prompt itself.
fn command(typed: &str) -> Option<Vec<&str>> {
    let typed = typed.trim().trim_end_matches(';');
    let is_own = typed.starts_with('\\') || ["quit", "exit", "help"].contains(&typed);
    is_own.then(|| typed.split_whitespace().collect())
}
