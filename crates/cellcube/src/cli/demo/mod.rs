//! `demo`: writes a sample bank's files, loads them as a user would, and shows what to try.

mod bank;

use std::fs::{self, File};
use std::path::Path;

use bank::{BUSINESS_DATES, Bank};
use cellcube::{Database, Error, LoadOptions};
use clap::Args;

use crate::load::with_progress;
use crate::output::{Output, say};
use crate::serve::Serve;

/// The source of the demo's commits, by which it knows its own tables.
const OWNER: &str = "demo";

#[derive(Args)]
pub struct Demo {
    /// How many trades the bank has on each date
    #[arg(long, value_name = "N", default_value_t = 10_000,
          value_parser = clap::value_parser!(u32).range(1..=2_000_000))]
    trades: u32,
    /// Stop after printing
    #[arg(long)]
    no_serve: bool,
    #[command(flatten)]
    serve: Serve,
}

impl Demo {
    pub fn run(self, database: &Database, store: &Path) -> Result<(), Error> {
        let tables = database.cube().outline()?.tables;
        for table in ["trades", "books"].iter().filter_map(|&name| tables.get(name)) {
            if table.sole_source.as_deref() != Some(OWNER) {
                return Err(Error::Invalid(format!(
                    "this store has a table `{}` with rows of your own, which the demo will not \
                     touch; give it a store to itself: cellcube demo --store cellcube-demo",
                    table.schema.name
                )));
            }
        }
        let rows = u64::from(self.trades) * BUSINESS_DATES.len() as u64;
        let has_trades =
            tables.get("trades").is_some_and(|t| t.rows == rows && t.slices.len() == 2);
        if !(has_trades && tables.contains_key("books")) {
            eprintln!("Making a sample bank of {} trades, with 500 scenarios each...", self.trades);
            load(database, &Bank::new(self.trades))?;
        }

        let today = BUSINESS_DATES[BUSINESS_DATES.len() - 1];
        say(&format!("One-day risk by desk on {today}, in USD. A loss is negative.\n"))?;
        Output::default().answer(database.sql(&format!(
            "SELECT coalesce(desk, 'whole bank') AS desk, count(*) AS trades,
                    round(value_at_risk(sum(pnl), 0.99)) AS var_99,
                    round(expected_shortfall(sum(pnl), 0.975)) AS es_97_5
             FROM trades WHERE business_date = '{today}'
             GROUP BY ROLLUP (trades.desk) ORDER BY grouping(trades.desk), var_99"
        ))?)?;
        say(&self.suggestions(store))?;
        if self.no_serve { Ok(()) } else { self.serve.run(database) }
    }

    fn suggestions(&self, store: &Path) -> String {
        let program = shell_word(&std::env::args_os().next().unwrap_or_default().to_string_lossy());
        let store = match store == Path::new("./cellcube-data") {
            true => String::new(),
            false => format!(" --store {}", shell_word(&store.to_string_lossy())),
        };
        let today = BUSINESS_DATES[BUSINESS_DATES.len() - 1];
        let commands = [
            "describe trades".to_owned(),
            "sql \"SELECT business_date, currency, value_at_risk(sum(pnl), 0.99) AS var \
             FROM trades GROUP BY 1, 2 ORDER BY 2, 1\""
                .to_owned(),
            format!(
                "sql \"SELECT trade_id, book, value_at_risk(pnl, 0.99) AS var FROM trades \
                 WHERE business_date = '{today}' ORDER BY var LIMIT 10\""
            ),
            "load --help".to_owned(),
        ];
        let lines = commands.map(|command| format!("  {program}{store} {command}")).join("\n");
        let place = if self.no_serve { "" } else { ", in another terminal" };
        format!(
            "\nThe bank's VaR is not the sum of its desks': their worst days differ.\n\nNext{place}:\n{lines}\n"
        )
    }
}

fn load(database: &Database, bank: &Bank) -> Result<(), Error> {
    let folder = tempfile::tempdir()?;
    let [books, trades, labels] =
        ["books.csv", "trades.parquet", "labels.txt"].map(|n| folder.path().join(n));
    let mut options = LoadOptions::default();
    options.owner = Some(OWNER.to_owned());
    options.key = vec!["book".to_owned()];
    fs::write(&books, bank.books_csv())?;
    database.load("books", &[books], &options)?;

    options.key = vec!["trade_id".to_owned()];
    options.slicers = vec!["business_date".to_owned()];
    options.labels = Some(labels.clone());
    for (day, date) in BUSINESS_DATES.iter().enumerate() {
        bank.write_trades(day, File::create(&trades)?)?;
        fs::write(&labels, bank.scenario_dates(day).join("\n"))?;
        options.replace = Some(format!("business_date = '{date}'"));
        with_progress(database, "trades", std::slice::from_ref(&trades), &options)?;
    }
    Ok(())
}

fn shell_word(text: &str) -> String {
    let plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
