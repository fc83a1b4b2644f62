//! Cells, over HTTP and from the command line.

use std::io::{Read, Write};
use std::net::TcpStream;

use cellcube_store::Shard;
use serde_json::{Value, json};

use crate::client::{Server, each, row};
use crate::workspace::Workspace;

#[test]
fn a_put_is_new_or_the_same_or_a_conflict() {
    let space = Workspace::new();
    let (server, cell) = (Server::start(&space), format!("/v1/cells/{}/BASE", row(1)));
    let body = r#"{"n":18446744073709551615,"x":0.1,"s":"語😀"}"#;
    assert_eq!(server.call(&format!("PUT {cell}/3"), body).0, 201);
    assert_eq!(
        server.call(&format!("PUT {cell}/3"), r#"{"s":"語😀","x":0.1,"n":18446744073709551615}"#).0,
        200
    );
    server.fails(&format!("PUT {cell}/3"), "{}", 409, "higher ref_key");
    server.fails(&format!("DELETE {cell}/3"), "", 409, "higher ref_key");

    let got = server.ok(&format!("GET {cell}"), "");
    let fields: Vec<_> = got.as_object().unwrap().keys().collect();
    assert_eq!(fields, ["row_key", "column", "ref_key", "body", "added_id", "created_at"]);
    assert_eq!(got["body"].to_string(), body);
}

#[test]
fn the_highest_ref_key_is_current_and_a_tombstone_hides_the_cell() {
    let space = Workspace::new();
    let (server, cells) = (Server::start(&space), format!("GET /v1/cells/{}", row(1)));
    server.put(1, "a", 3, json!("three"));
    let before = server.put(1, "a", 2, json!("late"));
    ["A", "a%20", "%C3%A1"].iter().for_each(|column| _ = server.put(1, column, 0, json!(0)));
    assert_eq!(each(&server.ok(&cells, "")["cells"], "/column"), json!(["A", "a", "a ", "á"]));
    assert_eq!(server.ok(&format!("{cells}/a"), "")["body"], "three");
    assert_eq!(server.ok(&format!("{cells}/a/2"), "")["body"], "late");

    server.put(1, "a", 4, Value::Null);
    server.fails(&format!("{cells}/a"), "", 404, "no current cell");
    assert_eq!(server.ok(&format!("{cells}/a/4"), "")["body"], Value::Null);
    assert_eq!(server.ok(&format!("{cells}/a?at={before}"), "")["body"], "three");
    let first = server.ok(&format!("{cells}/a/history?limit=2"), "");
    assert_eq!((each(&first["cells"], "/ref_key"), &first["next"]), (json!([2, 3]), &json!(3)));
    let rest = server.ok(&format!("{cells}/a/history?limit=2&after=3"), "");
    assert_eq!((each(&rest["cells"], "/ref_key"), &rest["next"]), (json!([4]), &Value::Null));
}

#[test]
fn a_bad_request_gets_a_4xx_that_names_the_cause() {
    let space = Workspace::new();
    let (server, key) = (Server::start(&space), row(1));
    for (path, body, cause) in [
        ("trip-7/a/1".to_owned(), "1", "not a UUID"),
        (format!("{key}/a/-1"), "1", "whole number"),
        (format!("{key}/a/9223372036854775808"), "1", "whole number"),
        (format!("{key}/$row/1"), "1", "reserved"),
        (format!("{key}/a%0A/1"), "1", "control character"),
        (format!("{key}/%FF/1"), "1", "UTF-8"),
        (format!("{key}/{}/1", "c".repeat(129)), "1", "128 bytes"),
        (format!("{key}/a/1"), "{'a': 1}", "not JSON"),
        (format!("{key}/a/1?force=1"), "1", "not understood"),
    ] {
        server.fails(&format!("PUT /v1/cells/{path}"), body, 400, cause);
    }
    server.fails("GET /v1/shards/4096/cells", "", 400, "0 to 4095");
    server.fails("GET /v1/cells?limit=10001", "", 400, "10000");
    server.fails("GET /v1/cells?after=1-1.5", "", 400, "no version");

    // The answer comes before any of the body is sent.
    let mut socket = TcpStream::connect(&server.base["http://".len()..]).unwrap();
    write!(
        socket,
        "PUT /v1/cells/{key}/a/1 HTTP/1.1\r\nConnection: close\r\nContent-Length: 4194305\r\n\r\n"
    )
    .unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("4 MiB"), "{answer}");
    let from_a_page = server
        .agent
        .post(format!("{}/v1/cells", server.base))
        .header("origin", "https://example.com");
    assert_eq!(from_a_page.send("[]").unwrap().status(), 403);
    assert_eq!(server.ok("GET /v1/cells", "")["cells"], json!([]));
}

#[test]
fn many_puts_stand_alone_unless_one_is_malformed() {
    let space = Workspace::new();
    let server = Server::start(&space);
    let cell = |ref_key: Value, body: Value| json!({"row_key": row(1), "column": "a", "ref_key": ref_key, "body": body});
    let malformed = json!([cell(json!(1), json!(1)), cell(json!(1.5), json!(1))]);
    server.fails("POST /v1/cells", &malformed.to_string(), 400, "cell 2: the ref_key");
    server.fails(
        "POST /v1/cells",
        r#"{"row_key": "x", "column": "a", "ref_key": 1}"#,
        400,
        "`body`",
    );

    let lines = [(1, json!(1)), (1, json!(1)), (1, json!(2)), (2, Value::Null)];
    let lines =
        lines.map(|(ref_key, body)| cell(ref_key.into(), body).to_string()).join("\r\n\r\n");
    let (status, answer) = server.call("POST /v1/cells", &lines);
    let outcomes = json!(["created", "repeated", "conflict", "created"]);
    assert_eq!((status, each(&answer["results"], "/outcome")), (409, outcomes));
}

#[test]
fn the_log_has_puts_and_loaded_rows_and_can_be_waited_on() {
    let space = Workspace::new();
    let server = Server::start(&space);
    server.put(1, "a", 1, json!(1));
    space.load("k,day,v\nx,2026-03-02,1.5;2\n", "--key k");
    server.put(2, "b", 1, json!(2));

    let page = server.ok("GET /v1/cells?limit=2", "");
    let loaded = &page["cells"][1];
    assert_eq!(
        (&loaded["table"], &loaded["body"]),
        (&json!("t"), &json!({"k": "x", "day": "2026-03-02", "v": [1.5, 2.0]}))
    );
    assert_eq!(
        server.ok(&format!("GET /v1/cells/{}/$row", loaded["row_key"].as_str().unwrap()), ""),
        *loaded
    );
    let shard = Shard::of(row(2).parse().unwrap()).0;
    for route in [
        format!("cells?after={}", page["next"].as_str().unwrap()),
        "cells?column=b".into(),
        format!("shards/{shard}/cells"),
    ] {
        assert_eq!(each(&server.ok(&format!("GET /v1/{route}"), "")["cells"], "/body"), json!([2]));
    }

    let end = server.ok("GET /v1/cells?after=now", "")["next"].as_str().unwrap().to_owned();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| server.ok(&format!("GET /v1/cells?after={end}&wait=60"), ""));
        space.run(&format!("cells put {} a 1 -3", row(3)));
        assert_eq!(each(&waiting.join().unwrap()["cells"], "/body"), json!([-3]));
    });
}

#[test]
fn the_command_line_puts_gets_and_tails() {
    let (space, key) = (Workspace::new(), row(1));
    let bodies = |line: &str| -> Value {
        space
            .run(line)
            .0
            .lines()
            .map(|cell| serde_json::from_str::<Value>(cell).unwrap()["body"].take())
            .collect()
    };
    assert!(space.run(&format!("cells put {key} a 1 [1]")).0.contains("created"));
    space.fails(&format!("cells put {key} a 1 [2]"), &["another body"]);
    space.run(&format!("cells delete {key} a 2"));
    space.fails(&format!("cells get {key} a"), &["no current cell"]);
    assert_eq!(bodies(&format!("cells get {key} a 1")), json!([[1]]));
    assert_eq!(bodies(&format!("cells history {key} a")), json!([[1], null]));

    let (log, cursor) = space.run("cells tail");
    space.file("log.jsonl", log).run("cells put --file log.jsonl --store copy");
    assert_eq!(bodies("cells tail --store copy"), json!([[1], null]));
    space.run(&format!("cells put {key} b 1 true"));
    assert_eq!(
        bodies(&format!("cells tail --after {}", &cursor["cursor ".len()..])),
        json!([true])
    );
    assert_eq!(bodies(&format!("cells get {key}")), json!([true]));
}
