//! A made-up bank, the same on every run.
//!
//! A scenario is one past day's moves of a few market factors. They share a common move, which
//! correlates them, and one Student-t scale, which gives them fat tails on the same days. On the
//! second business date the window has rolled by a day, and some trades have come, gone or grown.

use std::fs::File;
use std::io;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Date32Array, Float64Builder, Int64Array, ListBuilder, RecordBatch, StringArray,
};
use chrono::{Datelike, NaiveDate, Weekday};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{ChiSquared, StandardNormal};

pub const BUSINESS_DATES: [NaiveDate; 2] =
    [NaiveDate::from_ymd_opt(2026, 2, 27).unwrap(), NaiveDate::from_ymd_opt(2026, 3, 2).unwrap()];
const SCENARIOS: usize = 500;
const DEGREES_OF_FREEDOM: f64 = 4.0;
const BATCH_TRADES: usize = 2_000;

struct Desk {
    name: &'static str,
    products: [&'static str; 3],
    /// How its market follows the common move.
    beta: f64,
    /// The daily deviation of one lot, in USD.
    lot_risk: f64,
}

const DESKS: [Desk; 6] = [
    Desk { name: "Rates", products: ["Swap", "Bond", "Swaption"], beta: -0.3, lot_risk: 55.0 },
    Desk { name: "FX", products: ["Spot", "Forward", "Option"], beta: 0.3, lot_risk: 35.0 },
    Desk { name: "Equities", products: ["Stock", "Future", "Option"], beta: 0.8, lot_risk: 45.0 },
    Desk { name: "Credit", products: ["Bond", "CDS", "Loan"], beta: 0.6, lot_risk: 30.0 },
    Desk { name: "Commodities", products: ["Future", "Swap", "Option"], beta: 0.4, lot_risk: 25.0 },
    Desk { name: "Treasury", products: ["Repo", "Bond", "Deposit"], beta: -0.5, lot_risk: 12.0 },
];
const REGIONS: [(&str, &str); 4] =
    [("London", "EMEA"), ("Frankfurt", "EMEA"), ("New York", "Americas"), ("Tokyo", "APAC")];
const CURRENCIES: [&str; 5] = ["USD", "EUR", "GBP", "JPY", "CHF"];

pub struct Bank {
    trades: u32,
    /// For each desk and currency, its factor's move on each day of both windows.
    moves: Vec<Vec<f64>>,
}

struct Trade {
    id: u32,
    desk: &'static Desk,
    city: &'static str,
    currency: &'static str,
    product: &'static str,
    quantity: i64,
    pnl: Vec<f64>,
}

impl Bank {
    pub fn new(trades: u32) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
        let chi_squared = ChiSquared::new(DEGREES_OF_FREEDOM).expect("it is positive");
        let mut moves = vec![Vec::new(); DESKS.len() * CURRENCIES.len()];
        for _ in 0..=SCENARIOS {
            let scale = ((DEGREES_OF_FREEDOM - 2.0) / random.sample(chi_squared)).sqrt();
            let common: f64 = random.sample(StandardNormal);
            for (desk, factors) in DESKS.iter().zip(moves.chunks_mut(CURRENCIES.len())) {
                let own =
                    (1.0 - desk.beta.powi(2)).sqrt() * random.sample::<f64, _>(StandardNormal);
                for factor in factors {
                    let local: f64 = random.sample(StandardNormal);
                    factor.push(scale * (0.8 * (desk.beta * common + own) + 0.6 * local));
                }
            }
        }
        Self { trades, moves }
    }

    pub fn books_csv(&self) -> String {
        let books = DESKS.iter().flat_map(|desk| {
            REGIONS.map(|(city, region)| format!("{} {city},{region}\n", desk.name))
        });
        format!("book,region\n{}", books.collect::<String>())
    }

    /// The 500 weekdays before a business date, oldest first.
    pub fn scenario_dates(&self, day: usize) -> Vec<String> {
        let earlier = std::iter::successors(BUSINESS_DATES[day].pred_opt(), NaiveDate::pred_opt);
        let weekdays =
            earlier.filter(|date| !matches!(date.weekday(), Weekday::Sat | Weekday::Sun));
        let mut dates: Vec<_> = weekdays.take(SCENARIOS).map(|date| date.to_string()).collect();
        dates.reverse();
        dates
    }

    /// The oldest fiftieth has matured by the next day, and as many are new.
    fn first_id(&self, day: usize) -> u32 {
        1 + day as u32 * (self.trades / 50)
    }

    /// One trade of the last date, with another quantity.
    pub fn write_correction(&self, random: &mut Xoshiro256PlusPlus, file: File) -> io::Result<()> {
        let day = BUSINESS_DATES.len() - 1;
        let id = self.first_id(day) + random.random_range(0..self.trades);
        let batch = batch(day, &[self.trade(day, id, Some(random.random_range(1..=100)))]);
        let mut writer = ArrowWriter::try_new(file, batch.schema(), None)?;
        writer.write(&batch)?;
        Ok(writer.close().map(drop)?)
    }

    pub fn write_trades(&self, day: usize, file: File) -> io::Result<()> {
        let ids = Vec::from_iter(self.first_id(day)..self.first_id(day) + self.trades);
        let properties = WriterProperties::builder().set_dictionary_enabled(false).build();
        let mut writer = ArrowWriter::try_new(file, batch(day, &[]).schema(), Some(properties))?;
        for ids in ids.chunks(BATCH_TRADES) {
            let trades = Vec::from_iter(ids.iter().map(|&id| self.trade(day, id, None)));
            writer.write(&batch(day, &trades))?;
            writer.flush()?;
        }
        Ok(writer.close().map(drop)?)
    }

    /// Drawn from its id alone, so a trade is the same on both dates and at any size of bank.
    fn trade(&self, day: usize, id: u32, corrected: Option<i64>) -> Trade {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(id.into());
        let (desk, currency) =
            (random.random_range(0..DESKS.len()), random.random_range(0..CURRENCIES.len()));
        let moves = &self.moves[desk * CURRENCIES.len() + currency];
        let desk = &DESKS[desk];
        let (city, _) = REGIONS[random.random_range(0..REGIONS.len())];
        let product = desk.products[random.random_range(0..desk.products.len())];
        let grown = if random.random_bool(0.03) && day > 0 { 2 } else { 1 };
        let quantity = corrected.unwrap_or(random.random_range(1..=100) * grown);
        let side = if random.random_bool(0.62) { 1.0 } else { -1.0 };
        // An option gains on a large move either way, or if sold, loses.
        let curvature =
            if product.ends_with("ption") { random.random_range(-0.12..0.1) } else { 0.0 };
        let results = moves.iter().map(|&moved| {
            let result = side * moved + curvature * moved * moved + random.random_range(-0.4..0.4);
            (result * desk.lot_risk * quantity as f64 * 100.0).round() / 100.0
        });
        let pnl = results.collect::<Vec<_>>()[day..day + SCENARIOS].to_vec();
        Trade { id, desk, city, currency: CURRENCIES[currency], product, quantity, pnl }
    }
}

fn batch(day: usize, trades: &[Trade]) -> RecordBatch {
    let texts = |text: fn(&Trade) -> String| -> ArrayRef {
        Arc::new(StringArray::from_iter_values(trades.iter().map(text)))
    };
    let mut pnl = ListBuilder::new(Float64Builder::new());
    for trade in trades {
        pnl.values().append_slice(&trade.pnl);
        pnl.append(true);
    }
    let date = Date32Array::from(vec![BUSINESS_DATES[day].to_epoch_days(); trades.len()]);
    let columns = [
        ("business_date", Arc::new(date) as ArrayRef),
        ("desk", texts(|trade| trade.desk.name.to_owned())),
        ("book", texts(|trade| format!("{} {}", trade.desk.name, trade.city))),
        ("trade_id", texts(|trade| format!("T{:07}", trade.id))),
        ("currency", texts(|trade| trade.currency.to_owned())),
        ("product", texts(|trade| trade.product.to_owned())),
        ("quantity", Arc::new(Int64Array::from_iter_values(trades.iter().map(|t| t.quantity)))),
        ("pnl", Arc::new(pnl.finish())),
    ];
    RecordBatch::try_from_iter(columns).expect("the columns are of one length")
}
