//! Bodies, and writers side by side.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use cellcube_store::*;
use serde_json::json;

use crate::place::Place;

pub fn put(row: u128, ref_key: u64, json: &str) -> Put {
    Put::new(RowKey::from_u128(row), "c", ref_key, Some(Body::parse(json.as_bytes()).unwrap()))
        .unwrap()
}

fn stored(store: &Store, row: u128) -> Vec<u8> {
    let cell = store.latest(RowKey::from_u128(row), "c", &store.version().unwrap());
    cell.unwrap().unwrap().body.unwrap()
}

#[test]
fn a_body_comes_back_as_it_was_written() {
    let place = Place::new(1);
    let store = place.open();
    let deepest = format!("{}{}", "[".repeat(64), "]".repeat(64));
    let bodies = [
        r#"{"z":-9223372036854775808,"a":18446744073709551615,"m":9007199254740993}"#,
        "[0.1,1.0,-0.0,5e-324,1.7976931348623157e+308,2.2250738585072011e-308,1e+19]",
        r#"{"":"\u0000","😀":"é é 語 \"99999999999999999999\\","n":null,"huge":1e+30}"#,
        r#"{"$serde_json::private::RawValue":"1"}"#,
        "false",
        &deepest,
    ];
    for (row, json) in (0..).zip(bodies) {
        store.put(vec![put(row, 0, json)]).unwrap();
        let back = Body::unpack(&stored(&store, row)).unwrap().to_string();
        assert_eq!(back, json.replace("2.2250738585072011e-308", "2.225073858507201e-308"));
    }
    let wordy = json!({"note": "the same words, ".repeat(100)}).to_string();
    store.put(vec![put(99, 0, &wordy)]).unwrap();
    assert!(stored(&store, 99).len() < wordy.len() / 10);
}

#[test]
fn a_body_that_would_not_come_back_is_refused() {
    let too_deep = "[".repeat(65);
    for (json, cause) in [
        ("[18446744073709551616]", "more than 64 bits"),
        (r#"{"a\\":-9223372036854775809}"#, "more than 64 bits"),
        (r#"{"a":{"b":1,"b":1}}"#, r#"the key "b" twice"#),
        ("1e999", "out of range"),
        (r#""\ud800""#, "not JSON"),
        ("{} {}", "not JSON"),
        ("", "not JSON"),
        ("null", "bare null"),
        (&too_deep, "64 levels"),
    ] {
        let refusal = Body::parse(json.as_bytes()).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{json}: {refusal}");
    }
}

#[test]
fn sameness_ignores_the_order_of_keys_and_nothing_else() {
    let place = Place::new(1);
    let store = place.open();
    let bodies = [
        (r#"{"a":1,"b":{"x":[1,2],"y":0.0}}"#, Outcome::Created),
        (r#"{ "b": {"y":0.0, "x":[1,2]}, "a": 1 }"#, Outcome::Repeated),
        (r#"{"a":1,"b":{"x":[2,1],"y":0.0}}"#, Outcome::Conflict),
        (r#"{"a":1.0,"b":{"x":[1,2],"y":0.0}}"#, Outcome::Conflict),
        (r#"{"a":1,"b":{"x":[1,2],"y":-0.0}}"#, Outcome::Conflict),
    ];
    let receipt = store.put(bodies.iter().map(|(json, _)| put(1, 1, json)).collect()).unwrap();
    assert_eq!(receipt.outcomes, bodies.map(|(_, outcome)| (outcome, AddedId(1))));
}

#[test]
fn puts_that_wait_share_one_commit() {
    let place = Place::new(1);
    let store = place.open();
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    store.put_then(vec![put(0, 0, "1")], move |_| {
        entered.send(()).unwrap();
        released.recv().unwrap();
    });
    has_entered.recv().unwrap();
    let (sender, receipts) = mpsc::channel();
    for row in 1..=50 {
        let sender = sender.clone();
        store.put_then(vec![put(row, 0, "1")], move |receipt| {
            sender.send(receipt.unwrap()).unwrap()
        });
    }
    release.send(()).unwrap();
    assert!(receipts.iter().take(50).all(|receipt| receipt.version.commit_number() == AddedId(51)));
}

#[test]
fn a_reader_of_the_log_beside_many_writers_skips_nothing() {
    let place = Place::with(3, "buffering = false");
    let (reader, path) = (place.open(), place.path());
    let writers = std::thread::spawn(move || {
        std::thread::scope(|scope| {
            for writer in 0..32 {
                let store = Store::open(&path).unwrap();
                scope.spawn(move || {
                    (0..15).for_each(|n| _ = store.put(vec![put(writer * 15 + n, 0, "1")]).unwrap())
                });
            }
        });
    });
    let (mut cursor, mut seen) = (Cursor::default(), HashSet::new());
    loop {
        let was_done = writers.is_finished();
        let page =
            reader.read_log(&Filter::default(), &cursor, &reader.version().unwrap(), 7).unwrap();
        assert!(page.cells.iter().all(|cell| seen.insert(cell.row_key)));
        cursor = page.next;
        if was_done && page.ended {
            break;
        }
    }
    writers.join().unwrap();
    assert_eq!(seen.len(), 480);
}

#[test]
fn a_backup_beside_writers_is_whole_on_several_databases() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open_or_create(&folder.path().join("live"), 3).unwrap();
    let done = AtomicBool::new(false);
    let copies: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0_u32..).take_while(|_| !done.load(Ordering::Relaxed)) {
                let mut batch = store.begin();
                let cell = |row| {
                    NewCell::new(RowKey::from_u128(row), "$row", Some(round.to_be_bytes().into()))
                };
                (0..20).for_each(|row| batch.put(cell(row)).unwrap());
                crate::loads::commit(batch).unwrap();
            }
        });
        let copy = |number: u32| {
            Some(folder.path().join(number.to_string())).map(|path| (store.back_up(&path), path))
        };
        let copies = (0..8).filter_map(copy).collect();
        done.store(true, Ordering::Relaxed);
        copies
    });
    for (version, path) in copies {
        let copy = Store::open(&path).unwrap();
        copy.verify(&mut |fault| panic!("{fault}"));
        copy.check(&version.unwrap()).unwrap();
        let rows = crate::loads::contents(&copy);
        assert!(
            rows.is_empty() || (rows.len() == 20 && rows.values().all(|body| *body == rows[&0]))
        );
    }
}
