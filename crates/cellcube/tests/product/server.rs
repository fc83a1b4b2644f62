//! `serve`, over a real socket.

use cellcube::arrow::ipc::reader::StreamReader;
use serde_json::json;

use crate::client::Server;
use crate::workspace::Workspace;

#[test]
fn it_makes_a_store_and_sees_other_processes_loads_at_once() {
    let space = Workspace::new();
    let server = Server::start(&space);
    assert_eq!(server.get("/healthz").status(), 200);
    server.refuses("FROM t", "no table `t`");

    let (report, _) = space.file("in.csv", "k,v\na,1;2\nb,3;4\n").run("load t in.csv --key k");
    let version = report.trim().rsplit(' ').next().unwrap();
    let total = "SELECT sum(v) + 0 AS total FROM t";
    let columns = json!([{"name": "total", "type": "f64[]"}]);
    let expected = json!({"columns": columns, "rows": [[[4.0, 6.0]]], "version": version});
    assert_eq!(server.post(total), (200, expected));
    assert_eq!(server.get("/readyz").status(), 200);

    space.load("k,v\na,10;20\n", "");
    assert_eq!(server.post(total).1["rows"], json!([[[13.0, 24.0]]]));
    space.run("drop t");
    space.load("v\n7;7;7\n", "");
    assert_eq!(server.post(total).1["rows"], json!([[[7.0, 7.0, 7.0]]]));
}

#[test]
fn it_answers_in_three_formats_and_refuses_what_it_does_not_know() {
    let space = Workspace::new();
    let server = Server::start(&space);
    let query = "/v1/sql?q=SELECT+1+AS+a,+NULL+AS+b";
    let csv = server.get(&format!("{query}&format=csv")).body_mut().read_to_string().unwrap();
    assert_eq!(csv, "a,b\n1,\n");
    let arrow = server.get(&format!("{query}&format=arrow")).into_body().into_reader();
    assert_eq!(StreamReader::try_new(arrow, None).unwrap().next().unwrap().unwrap().num_rows(), 1);

    for (path, status) in [(&*format!("{query}&at=yesterday"), 400), ("/v1/sql", 400), ("/v2", 404)]
    {
        let response = server.get(path);
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()["content-type"], "application/problem+json");
    }
    let renamed = server.agent.get(format!("{}{query}", server.base)).header("host", "example.com");
    assert_eq!(renamed.call().unwrap().status(), 403);
}

#[test]
fn its_sql_only_reads_and_reaches_no_file() {
    let space = Workspace::new();
    space.load("k\n1\n", "");
    let server = Server::start(&space);
    for sql in [
        "CREATE EXTERNAL TABLE x STORED AS CSV LOCATION 'in.csv'",
        "COPY t TO 'out.csv'",
        "EXPLAIN ANALYZE COPY t TO 'out.csv'",
        "INSERT INTO t VALUES (2)",
        "SELECT * INTO u FROM t",
        "DROP TABLE t",
        "SET datafusion.execution.batch_size = 1",
    ] {
        server.refuses(sql, "only reads");
    }
    server.refuses("SELECT * FROM 'in.csv'", "no table");
    server.refuses("SELECT * FROM read_csv('in.csv')", "no table");
    server.refuses("SELECT 1; SELECT 2", "one statement");
    assert!(!space.path("out.csv").exists());
    assert_eq!(server.post("FROM t").1["rows"], json!([[1]]));
}

#[test]
fn sql_past_a_limit_is_refused_and_sql_within_it_runs() {
    let space = Workspace::new();
    let server = Server::start(&space);
    let chain = |link: &str, count: usize| format!("SELECT 1{}", link.repeat(count));
    server.refuses(&chain(" ", 256 << 10), "256 KiB");
    server.refuses(&chain("+1", 100_000), "operators");
    server.refuses(&chain("+1", 9_000), "nests too deeply");
    server.refuses(&chain(" UNION SELECT 1", 4_000), "SELECTs");
    server.refuses(
        &format!("SELECT {}1{}", "(".repeat(5_000), ")".repeat(5_000)),
        "nests too deeply",
    );
    let doubling = (1..40).map(|n| format!(", a{n} AS (FROM a{0} UNION ALL FROM a{0})", n - 1));
    server.refuses(
        &format!("WITH a0 AS (SELECT 1){} FROM a39", doubling.collect::<String>()),
        "each WITH",
    );
    assert_eq!(server.post(&chain("+1", 250)).1["rows"], json!([[251]]));
    assert_eq!(server.post(&chain(" UNION SELECT 1", 100)).1["rows"], json!([[1]]));
    let list = format!("SELECT 5 IN (0{})", ",-1".repeat(11_000));
    assert_eq!(server.post(&list).1["rows"], json!([[false]]));
}

#[test]
fn it_listens_on_loopback_alone() {
    Workspace::new().fails("serve --listen 0.0.0.0:0", &["loopback"]);
}
