//! A made-up shop, the same on every run. A few values of each attribute have most of the orders,
//! and each category of product has attributes of its own.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Date32Array, Float64Array, ListBuilder, MapBuilder, RecordBatch, StringArray,
    StringBuilder,
};
use chrono::NaiveDate;
use parquet::arrow::ArrowWriter;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

const PRODUCTS: usize = 2_000;
const BATCH_ORDERS: u32 = 65_536;
const FIRST_DAY: NaiveDate = NaiveDate::from_ymd_opt(2025, 3, 3).unwrap();
const DAYS: u32 = 365;

struct Category {
    name: &'static str,
    price: f64,
    attributes: &'static [(&'static str, &'static [&'static str])],
}

const COLOUR: (&str, &[&str]) = ("colour", &["black", "white", "blue", "red", "green"]);
const CATEGORIES: [Category; 5] = [
    Category {
        name: "Clothes",
        price: 35.0,
        attributes: &[COLOUR, ("size", &["M", "L", "S", "XL"])],
    },
    Category { name: "Books", price: 14.0, attributes: &[("binding", &["paperback", "hardback"])] },
    Category {
        name: "Phones",
        price: 380.0,
        attributes: &[COLOUR, ("storage", &["128 GB", "256 GB", "1 TB"])],
    },
    Category {
        name: "Kitchen",
        price: 45.0,
        attributes: &[("material", &["steel", "glass", "wood"])],
    },
    Category {
        name: "Laptops",
        price: 850.0,
        attributes: &[("screen", &["14", "15.6", "13.3", "17"]), ("bluetooth", &["yes", "no"])],
    },
];
const BRANDS: [&str; 8] = ["Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Rowan", "Yew"];
const CITIES: [(&str, &str); 10] = [
    ("London", "Europe"),
    ("New York", "Americas"),
    ("Shanghai", "Asia"),
    ("Paris", "Europe"),
    ("Tokyo", "Asia"),
    ("São Paulo", "Americas"),
    ("Berlin", "Europe"),
    ("Mumbai", "Asia"),
    ("Lagos", "Africa"),
    ("Sydney", "Oceania"),
];
const CHANNELS: [&str; 3] = ["app", "web", "store"];
const PAYMENTS: [&str; 4] = ["card", "wallet", "invoice", "cash"];
const TAGS: [(&str, f64); 4] =
    [("sale", 0.3), ("express", 0.15), ("gift", 0.06), ("returned", 0.02)];

type Random = Xoshiro256PlusPlus;

/// A place below `count`, the first ones far more often.
fn skewed(random: &mut Random, count: usize) -> usize {
    random.sample::<f64, _>(Zipf::new(count as f64, 1.0).expect("there are some")) as usize - 1
}

fn pick<T: Copy>(random: &mut Random, values: &[T]) -> T {
    values[skewed(random, values.len())]
}

/// Its category and its price, drawn from its number alone, and what to draw the rest from.
fn product(number: usize) -> (&'static Category, f64, Random) {
    let mut random = Random::seed_from_u64(number as u64);
    let category = &CATEGORIES[skewed(&mut random, CATEGORIES.len())];
    (category, (category.price * random.random_range(0.4..2.0)).round() - 0.01, random)
}

fn product_name(number: usize) -> String {
    format!("P{:04}", number + 1)
}

pub fn write_products(file: File) -> io::Result<()> {
    let (mut categories, mut brands) = (StringBuilder::new(), StringBuilder::new());
    let mut attributes = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for (category, _, mut random) in (0..PRODUCTS).map(product) {
        categories.append_value(category.name);
        brands.append_value(pick(&mut random, &BRANDS));
        for (key, values) in category.attributes {
            attributes.keys().append_value(key);
            attributes.values().append_value(pick(&mut random, values));
        }
        attributes.append(true).expect("each key has a value");
    }
    let names = StringArray::from_iter_values((0..PRODUCTS).map(product_name));
    let columns = [
        ("product", Arc::new(names) as ArrayRef),
        ("category", Arc::new(categories.finish())),
        ("brand", Arc::new(brands.finish())),
        ("details", Arc::new(attributes.finish())),
    ];
    write(file, [RecordBatch::try_from_iter(columns).expect("they are of one length")].into_iter())
}

pub fn write_orders(orders: u32, file: File) -> io::Result<()> {
    write_on(0..DAYS, orders, &mut Random::seed_from_u64(u64::MAX), file)
}

/// Of the last day.
pub fn write_new_orders(orders: u32, random: &mut Random, file: File) -> io::Result<()> {
    write_on(DAYS - 1..DAYS, orders, random, file)
}

fn write_on(days: Range<u32>, orders: u32, random: &mut Random, file: File) -> io::Result<()> {
    let prices: Vec<f64> = (0..PRODUCTS).map(|number| product(number).1).collect();
    let batch = |first: u32| {
        let numbers = first..orders.min(first + BATCH_ORDERS);
        let [mut products, mut regions, mut cities, mut channels, mut payments] =
            [(); 5].map(|()| StringBuilder::new());
        let (mut tags, mut customers, mut amounts) =
            (ListBuilder::new(StringBuilder::new()), Vec::new(), Vec::new());
        for _ in numbers.clone() {
            let (product, (city, region)) = (skewed(random, PRODUCTS), pick(random, &CITIES));
            products.append_value(product_name(product));
            cities.append_value(city);
            regions.append_value(region);
            channels.append_value(pick(random, &CHANNELS));
            payments.append_value(pick(random, &PAYMENTS));
            tags.append_value(
                TAGS.iter()
                    .filter(|(_, share)| random.random_bool(*share))
                    .map(|(tag, _)| Some(tag)),
            );
            customers.push(format!("C{:06}", random.random_range(0..orders.div_ceil(8))));
            amounts.push(
                (prices[product] * 100.0).round() * pick(random, &[1.0, 1.0, 2.0, 3.0]) / 100.0,
            );
        }
        let day = |order: u32| {
            FIRST_DAY.to_epoch_days()
                + (u64::from(days.start) + u64::from(order) * days.len() as u64 / u64::from(orders))
                    as i32
        };
        let columns = [
            ("day", Arc::new(Date32Array::from_iter_values(numbers.map(day))) as ArrayRef),
            ("product", Arc::new(products.finish())),
            ("customer", Arc::new(StringArray::from(customers))),
            ("region", Arc::new(regions.finish())),
            ("city", Arc::new(cities.finish())),
            ("channel", Arc::new(channels.finish())),
            ("payment", Arc::new(payments.finish())),
            ("tags", Arc::new(tags.finish())),
            ("amount", Arc::new(Float64Array::from(amounts))),
        ];
        RecordBatch::try_from_iter(columns).expect("they are of one length")
    };
    write(file, (0..orders).step_by(BATCH_ORDERS as usize).map(batch))
}

/// There is at least one batch.
fn write(file: File, batches: impl Iterator<Item = RecordBatch>) -> io::Result<()> {
    let mut batches = batches.peekable();
    let mut writer =
        ArrowWriter::try_new(file, batches.peek().expect("there is one").schema(), None)?;
    batches.try_for_each(|batch| writer.write(&batch))?;
    Ok(writer.close().map(drop)?)
}
