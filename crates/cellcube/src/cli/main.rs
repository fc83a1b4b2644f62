//! The `cellcube` command. Results go to standard output; progress, notes and errors do not.

mod demo;
mod inspect;
mod load;
mod output;
mod serve;

use std::path::PathBuf;
use std::process::ExitCode;

use cellcube::{Database, Error};
use clap::{Parser, Subcommand};
use output::{Output, say};

/// A live analytical cube whose measures can be vectors: value at risk for any slice, in SQL.
#[derive(Parser)]
#[command(name = "cellcube", version, after_help = "New here? Try `cellcube demo`.")]
struct Arguments {
    /// The folder that holds the store
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        default_value = "./cellcube-data",
        display_order = 100
    )]
    store: PathBuf,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Load a sample bank, print its VaR by desk, and serve it
    Demo(demo::Demo),
    /// Load CSV or Parquet files into a table, all or nothing
    Load(Box<load::Load>),
    /// Answer a query
    Sql {
        /// Such as "SELECT desk, value_at_risk(sum(pnl), 0.99) FROM trades GROUP BY desk"
        #[arg(allow_hyphen_values = true)]
        query: String,
        #[command(flatten)]
        output: Output,
    },
    /// List the tables
    Tables(Output),
    /// List a table's columns
    Describe {
        table: String,
        #[command(flatten)]
        output: Output,
    },
    /// Remove a table
    Drop { table: String },
    /// Answer SQL over HTTP, on loopback
    Serve(serve::Serve),
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { store, command }: Arguments) -> Result<(), Error> {
    let database = match command {
        Command::Demo(_) | Command::Load(_) | Command::Serve(_) => {
            Database::open_or_create(&store)?
        }
        _ => Database::open(&store)?,
    };
    match command {
        Command::Demo(demo) => demo.run(&database, &store),
        Command::Load(load) => load.run(&database),
        Command::Sql { query, output } => output.answer(database.sql(&query)?),
        Command::Tables(output) => inspect::tables(&database, output),
        Command::Describe { table, output } => inspect::describe(&database, &table, output),
        Command::Drop { table } => {
            let version = database.drop_table(&table)?;
            say(&format!("{table}: dropped; version {version}"))
        }
        Command::Serve(serve) => serve.run(&database),
    }
}
