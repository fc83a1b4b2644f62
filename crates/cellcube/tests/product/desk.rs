//! Measures that look around the cube, scenarios, changes, currencies and backtests.

use serde_json::json;

use crate::client::Server;
use crate::workspace::Workspace;

const MODEL: &str = r#"
[cubes.risk]
table = "t"
hierarchies.org = ["desk", "id"]
rollups = [["desk", "ccy"]]

[cubes.risk.measures]
total = "sum(pnl)"
worst = "array_min(total)"
qty = "sum(qty)"
var = "value_at_risk(total, $confidence, $method)"
"#;

/// Yesterday has A and B on scenarios 1 to 3, and today A and C on 2 to 4.
pub fn two_days() -> Workspace {
    let space = Workspace::new();
    let flags = "--key id --slicer day --wide pnl=s*";
    space.load("day,id,desk,ccy,qty,s1,s2,s3\n2026-02-27,A,FX,EUR,1,-5,1,2\n2026-02-27,B,Rates,USD,2,-2,-4,1", flags);
    space.load(
        "day,id,desk,ccy,qty,s2,s3,s4\n2026-03-02,A,FX,EUR,4,-6,2,-3\n2026-03-02,C,FX,USD,8,-2,1,1",
        flags,
    );
    space.apply(MODEL);
    space
}

impl Workspace {
    /// The lines of an answer, without its header.
    #[track_caller]
    pub fn body(&self, command: &str) -> String {
        self.lines(command).split_once(" / ").unwrap_or_default().1.to_owned()
    }
}

#[test]
fn a_parent_follows_the_filter_and_not_the_order_the_limit_or_a_test_of_measures() {
    let space = two_days();
    space.load("day,id,desk,ccy,qty,pnl\n2026-03-02,D,,USD,16,1;1;1", "");
    let ask = |flags| {
        space.body(&format!("query risk --measures parent(qty),grand_total(qty) --by org {flags}"))
    };
    assert_eq!(
        ask("--totals"),
        "FX,A,12,28,0 / FX,C,12,28,0 / FX,,28,28,1 / ,D,16,28,0 / ,,28,28,1 / ,,,28,2"
    );
    assert_eq!(ask("--order qty --limit 1"), "FX,A,12,28");
    assert_eq!(ask("--having \"qty = 8\""), "FX,C,12,28");
    assert_eq!(ask("--where \"ccy = 'USD'\""), "FX,C,8,24 / ,D,16,24");
    // A vector's parent stays within its date, and a number's does not.
    assert_eq!(
        space.body(
            "query risk --measures parent(worst),parent(qty) --by desk,day --where \"id <> 'D'\""
        ),
        "FX,2026-02-27,-7.0,13 / FX,2026-03-02,-8.0,13 / Rates,2026-02-27,-7.0,2"
    );
    assert_eq!(
        space.body("query risk --measures \"worst - sum_over(worst, id)\" --by desk"),
        "FX,0.0 / ,0.0"
    );
    assert_eq!(
        space.body(
            "query risk --measures \"worst - sum_over(worst, id)\" --where \"day = '2026-02-27'\""
        ),
        "2.0"
    );
    space.fails("query risk --measures sum(parent(qty))", &["outside any aggregate"]);
    space.fails("query risk --measures sum_over(worst)", &["write sum_over(measure, level"]);
}

#[test]
fn a_measure_can_be_of_other_rows_or_of_the_previous_date() {
    let space = two_days();
    let ask = |measures: &str, flags: &str| {
        space.body(&format!("query risk --measures \"{measures}\" {flags}"))
    };
    assert_eq!(
        ask("filtered(worst, ccy = 'USD'), filtered(qty, day = '2026-02-27' AND id = 'B')", ""),
        "-2.0,2"
    );
    assert_eq!(ask("previous(worst), previous(qty)", "--by id"), "A,-5.0,1 / C,,");
    assert_eq!(
        ask("qty - previous(qty)", "--by day --totals"),
        "2026-02-27,,0 / 2026-03-02,9,0 / ,,1"
    );
    assert_eq!(ask("scenario(previous(total), 's1'), scenario(total, 's4')", ""), "-7.0,-2.0");
    let (_, notes) =
        space.run("query risk --measures previous(worst) --where \"day = '2026-02-27'\"");
    assert!(notes.contains("no `day` before 2026-02-27 has data"), "{notes}");
    space.fails(
        "query risk --measures \"array_min(total - previous(total))\"",
        &["would mix vectors"],
    );
    space.fails(
        "query risk --measures previous(qty) --where \"day > '2026-01-01'\"",
        &["needs one `day`"],
    );
}

#[test]
fn an_answer_names_the_parameters_that_it_used() {
    let space = two_days();
    let server = Server::start(&space);
    let answer = server.ok("GET /v1/cubes/risk/query?measures=var&param=confidence=0.75", "");
    assert_eq!(
        (&answer["rows"], &answer["parameters"]),
        (&json!([[-5.0]]), &json!({"confidence": "0.75", "method": "linear"}))
    );
    let answer = server.ok("GET /v1/cubes/risk/query?measures=worst&param=method=lower", "");
    assert!(
        answer["parameters"].is_null()
            && answer["warnings"][0].as_str().unwrap().contains("$method")
    );
    assert_eq!(
        space.body("query risk --measures var --param Confidence=0.75 --param method=lower"),
        "-8.0"
    );
    space.fails("query risk --measures var --param confidense=1", &["did you mean `confidence`"]);
    space.fails("query risk --measures var --param \"confidence=1) OR (1\"", &["is a number"]);
    space.fails("query risk --measures var --param confidence=99", &["confidence"]);
}

#[test]
fn scenarios_come_by_their_labels() {
    let space = two_days();
    let ask = |flags| space.body(&format!("scenarios risk {flags}"));
    assert_eq!(ask(""), "1,s2,-8.0 / 2,s3,3.0 / 3,s4,-2.0");
    assert_eq!(
        ask("--worst 2 --by day"),
        "2026-02-27,1,s1,-7.0 / 2026-02-27,2,s2,-3.0 / 2026-03-02,1,s2,-8.0 / 2026-03-02,3,s4,-2.0"
    );
    assert_eq!(ask("--label s3 --by id"), "C,1.0 / A,2.0");
    assert_eq!(ask("--histogram 2"), "-8.0,-2.5,1 / -2.5,3.0,2");
    assert_eq!(ask("--worst-window 2 --param confidence=0.5"), "1,s2,2,s3,-2.5");
    assert_eq!(ask("--measure array_sort(total) --limit 1"), "1,,-8.0");
    assert_eq!(
        space.body("query risk --measures \"array_min(scenario_window(total, 's3', 's4'))\""),
        "-2.0"
    );
    space.fails("scenarios risk --label s1", &["no scenario `s1`", "from `s2` to `s4`"]);
    space.fails("query risk --measures \"scenario(array_sort(total), 's3')\"", &["has no labels"]);
    space.fails("scenarios risk --measure worst", &["a vector"]);
}

#[test]
fn a_move_is_split_with_no_residual() {
    let space = two_days();
    assert_eq!(
        space.lines("changes risk --measure worst"),
        "before,dropped,rolled,changed,new,after,move / -7.0,2.0,2.0,-3.0,-2.0,-8.0,-1.0"
    );
    assert_eq!(
        space.body("compare risk --measures worst,qty --by desk"),
        "FX,-5.0,-8.0,-3.0,1,12,11 / Rates,-4.0,,4.0,2,,-2"
    );

    space.run("tag morning");
    space.run("update t --set \"desk = 'Rates'\" --where \"id = 'C'\"");
    assert_eq!(
        space.body("changes risk --measure worst --from morning --by desk --totals"),
        "FX,-8.0,2.0,0.0,0.0,0.0,-6.0,2.0,0 / Rates,0.0,0.0,0.0,0.0,-2.0,-2.0,-2.0,0 / ,-8.0,0.0,0.0,0.0,0.0,-8.0,0.0,1"
    );
    space.fails("changes risk --where \"day = '2026-02-27'\"", &["no `day` before 2026-02-27"]);
    space.fails("changes risk --from 2026-02-26", &["no rows in this slice on 2026-02-26"]);
    space.fails("changes risk --from 26/02/2026", &["write one as 2026-03-02"]);
    space.load("day,id,desk,ccy,qty,pnl\n2026-03-03,A,FX,EUR,1,1;2;3", "");
    space.fails("changes risk --measure worst", &["cannot be lined up", "--labels"]);
}

#[test]
fn each_currency_is_converted_at_its_own_shocked_rate_and_none_is_dropped() {
    let space = Workspace::new();
    space.load(
        "day,id,currency,value,s1,s2\n2026-03-02,A,EUR,1000,-10,5\n2026-03-02,B,USD,0,1,1",
        "--key id --slicer day --wide pnl=s?",
    );
    let rates = |rows: &str| {
        space
            .file("r.csv", format!("day,currency,spot,s2,s1\n{rows}"))
            .run("load rates r.csv --key currency --slicer day --wide moves=s?");
    };
    rates("2026-03-02,EUR,1.1,-0.01,0.02\n2026-02-27,JPY,0.007,0,0");
    space.apply(
        "[cubes.risk]\ntable = 't'\nrates = { table = 'rates', base = 'USD', moves = 'moves' }\n\
         measures.total = 'in_currency(sum(pnl), sum(value))'",
    );
    let ask = |flags: &str| {
        space.body(&format!("query risk --measures \"round(total[1], 9), round(total[2], 9), round(in_currency(sum(value)), 9)\" {flags}"))
    };
    assert_eq!(
        ask("--by id --totals"),
        "A,10.78,-5.555,1100.0,0 / B,1.0,1.0,0.0,0 / ,11.78,-4.555,1100.0,1"
    );
    // A dollar is then 1 / 1.122 and 1 / 1.089 of a euro.
    assert_eq!(
        ask("--param currency=eur --by id"),
        "A,-10.0,5.0,1000.0 / B,0.891265597,0.918273646,0.0"
    );
    space.fails(
        "query risk --measures total --param currency=JPY",
        &["no rate for `2026-03-02`, `JPY`"],
    );
    space.fails("query risk --measures in_currency(array_min(sum(pnl)))", &["only sums"]);
    space.load("day,id,currency,value,pnl\n2026-03-02,C,JPY,0,1;1", "");
    space.fails("query risk --measures total", &["no rate for `2026-03-02`, `JPY` in `rates`"]);
    space
        .file("r.csv", "day,currency,spot,s2,s3\n2026-03-02,EUR,1,0,0")
        .run("load rates r.csv --wide moves=s? --replace true");
    space.fails("query risk --measures total", &["`rates` lacks the scenario `s1`"]);
}

#[test]
fn a_backtest_counts_the_last_250_days_against_the_var_before_each() {
    let (space, start) = (Workspace::new(), chrono::NaiveDate::from_ymd_opt(2025, 1, 1).unwrap());
    let (mut vectors, mut results) = ("day,desk,pnl\n".to_owned(), "day,desk,result\n".to_owned());
    for (day, number) in start.iter_days().zip(0..260) {
        // The VaR of the day itself is never exceeded.
        for (desk, exceptions) in [("a", 4), ("b", 5), ("c", 10)] {
            vectors += &format!("{day},{desk},-{};0\n", 100 + number);
            let result = if !(10..260 - exceptions).contains(&number) {
                -100 - number
            } else {
                -99 - number
            };
            results
                .extend((desk != "c" || number != 100).then(|| format!("{day},{desk},{result}\n")));
        }
    }
    space.load(&vectors, "--key desk --slicer day");
    space.file("r.csv", results).run("load realised r.csv");
    let command =
        "backtest t --measure array_min(sum(pnl)) --against realised.result_sum --by desk";
    assert_eq!(space.body(command), "a,250,0,4,green / b,250,0,5,amber / c,249,1,10,red");
    assert!(space.run(command).1.contains("some days lack"));
    let daily = format!("{command} --daily --where \"day > '2025-09-16' AND desk = 'a'\"");
    assert_eq!(space.body(&daily), "a,2025-09-17,2025-09-16,-358.0,-359.0,true");
    assert!(space.run(&daily).1.contains("only 1 days"));
}

#[test]
fn what_is_missing_is_named_and_what_is_empty_counts_as_zero() {
    let space = two_days();
    space.apply(
        &(space.run("model").0 + "old = 'previous(worst)'\nstress = \"scenario(total, 's3')\""),
    );
    assert_eq!(space.body("query risk --measures old,stress"), "-7.0,3.0");
    assert_eq!(space.body("compare risk --measures worst --where \"id = 'C'\""), ",-2.0,-2.0");
    assert_eq!(
        space.body("changes risk --measure \"filtered(worst, ccy = 'USD')\" --by desk"),
        "FX,0.0,0.0,0.0,0.0,-2.0,-2.0,-2.0 / Rates,-4.0,4.0,0.0,0.0,0.0,0.0,4.0"
    );
    space.fails(
        "update t --set \"day = '2026-02-27'\" --where \"id = 'C'\"",
        &["cannot move to another slice"],
    );
    space.file("n.csv", "day,id,desk,ccy,qty,pnl\n2026-03-03,N,FX,EUR,1,1;1;1");
    space.fails("pretrade risk n.csv", &["no rows yet"]);

    let space = Workspace::new();
    let rows =
        "day,set,id,v\n2026-03-02,base,1,1;2\n2026-03-03,base,1,3;4\n2026-03-03,stress,1,5;6";
    space.load(rows, "--key id --slicer day,set --vector v:f32");
    space.fails(
        "compare t --measures v_var_99 --by set",
        &["only one side has rows with `set` = `stress`"],
    );
    assert!(
        space
            .run("query t --measures previous(v_var_99) --by set")
            .1
            .contains("no rows with `set` = `stress`")
    );
    space.run("update t --set \"v = 1.1 * v\" --where \"set = 'stress'\"");
    assert_eq!(space.rows("SELECT v FROM t WHERE set = 'stress'"), "5.5;6.6");
}
