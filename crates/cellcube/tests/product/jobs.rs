//! Jobs, run by hand and by a server.

use chrono::{Days, Utc};

use crate::client::{Server, eventually};
use crate::workspace::Workspace;

fn ago(days: u64) -> String {
    (Utc::now().date_naive() - Days::new(days)).to_string()
}

#[test]
fn a_daily_job_catches_up_and_runs_again_for_a_range() {
    let (space, [first, second, third]) = (Workspace::new(), [4, 3, 2].map(ago));
    space.load(
        &format!("day,x\n{first},1.10\n{first},2.25\n{second},3\n{third},4\n"),
        "--type x=decimal(9,2)",
    );
    space.apply(&format!(
        "[jobs.daily]\nsql = 'SELECT day, sum(x) AS x FROM t WHERE day = $date GROUP BY day'\n\
         replace = 'day = $date'\nschedule = '30 2 * * *'\nsince = {first}"
    ));
    let daily = || space.rows("SELECT x FROM daily ORDER BY day");
    for _ in 0..2 {
        space.run("jobs run daily");
        assert_eq!(daily(), "3.35 / 3.00 / 4.00");
    }
    space.load(&format!("day,x\n{first},10\n{third},40\n"), "--replace true");
    assert_eq!(
        space.run(&format!("jobs run daily --from {first} --to {second}")).0.lines().count(),
        2
    );
    assert_eq!(daily(), "10.00 / 4.00");
    space.fails("jobs run daily --from 2999-01-01", &["no period"]);
}

#[test]
fn a_job_that_writes_outside_its_slice_changes_nothing() {
    let space = Workspace::new();
    space.load("day,x\n2026-03-02,1\n2026-03-03,2\n", "");
    space.apply("jobs.j = { sql = 'FROM t', replace = 'day = $date', every = '1d' }");
    space.fails("jobs run j --from 2026-03-02", &["2026-03-02T00:00:00Z", "`replace`"]);
    space.fails("describe j", &["no table"]);
}

#[test]
fn jobs_follow_their_inputs_retry_and_can_be_paused() {
    let space = Workspace::new();
    space.load("n\n2\n", "");
    space.file("rates.csv", "rate\n10\n").apply(
        "sources.rates.url = 'rates.csv'\n\
         jobs.b = { sql = 'SELECT share * rate AS paid FROM a, rates', delay = '1ms', retry_after = '200ms', retries = 20 }\n\
         jobs.a = { sql = 'SELECT 12 / sum(n) AS share FROM t', delay = '1ms', retries = 0 }",
    );
    let _server = Server::start(&space);
    let paid = |text: &str| {
        eventually(|| {
            space.command("sql --format csv \"FROM b\"").output().unwrap().stdout
                == format!("paid\n{text}\n").as_bytes()
        });
    };
    let says = |parts: &[&str]| {
        eventually(|| {
            space
                .run("jobs --format csv")
                .0
                .lines()
                .any(|line| parts.iter().all(|part| line.contains(part)))
        });
    };
    paid("60");
    space.load("n\n-2\n", "");
    says(&["a,changes,a,failed", "zero"]);
    paid("60");

    std::fs::remove_file(space.path("rates.csv")).unwrap();
    space.load("n\n4\n", "");
    says(&["b,changes,b,retrying", "rates.csv"]);
    space.file("rates.csv", "rate\n100\n");
    paid("300");

    space.run("jobs pause b");
    space.load("n\n2\n", "");
    eventually(|| space.rows("FROM a") == "2");
    says(&["b,changes,b,paused"]);
    paid("300");
    space.run("jobs resume b");
    paid("200");
    assert_eq!(space.run("log b --format csv").0.lines().count(), 1 + 3);
}

#[test]
fn a_job_spills_what_is_larger_than_memory() {
    let space = Workspace::new();
    space.apply(
        "jobs.j = { every = '1d', sql = \"SELECT value AS n, repeat('x', 300) || (value % 1000) AS pad \
         FROM range(700000) ORDER BY pad, n\" }",
    );
    assert!(space.run("jobs run j --memory 192MiB").0.starts_with("j: 700000 added"));
}

#[test]
fn a_mistake_in_a_job_is_found_when_the_model_is_applied() {
    let space = Workspace::new();
    space.load("n\n2\n", "");
    for (model, part) in [
        ("jobs.a.sql = 'FROM b'\njobs.b.sql = 'FROM a'", "ring"),
        ("jobs.a.sql = 'SELECT missing FROM t'", "missing"),
        ("jobs.a.sql = 'FROM t'\njobs.b = { sql = 'FROM t', into = 'a' }", "cannot share"),
        ("jobs.a.sql = 'SELECT $date FROM t'", "$date has no value"),
        ("jobs.a = { sql = 'SELECT $date AS day', every = '1d' }", "replace"),
        ("jobs.a = { sql = 'FROM t', schedule = '61 * * * *' }", "no schedule"),
        ("jobs.a = { sql = 'FROM t', after = 'u' }", "no other job"),
    ] {
        space.file("model.toml", model).fails("apply model.toml", &["line ", part]);
    }
}

#[test]
fn a_period_waits_until_a_slower_job_has_covered_it() {
    let space = Workspace::new();
    space.load("n\n2\n", "");
    let model = "jobs.a = { sql = 'FROM t', schedule = '0 0 1 1 *' }\n\
                 [jobs.b]\nsql = 'SELECT $end AS at, n FROM a'\nreplace = 'at = $end'\nevery = '1s'\n";
    space.apply(model);
    space.run("jobs run a");
    let _server = Server::start(&space);
    eventually(|| space.run("jobs").0.contains("the job a, to cover the period"));
    space.apply(&format!("{model}after = 't'"));
    eventually(|| space.run("log --format csv").0.matches(",job,b,").count() > 3);
}

#[test]
fn a_run_that_never_ends_gives_way_to_a_pause() {
    let space = Workspace::new();
    space.apply(
        "jobs.j = { every = '1d', sql = 'SELECT count(*) AS n FROM range(100000000000) a, range(1000) b WHERE a.value + b.value < 0' }",
    );
    let _server = Server::start(&space);
    eventually(|| space.run("jobs").0.contains("working"));
    space.run("jobs pause j");
    assert!(space.run("jobs").0.contains("its work was given up"));
}
