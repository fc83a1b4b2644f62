//! Limits, their use, and the alerts of a server.

use serde_json::{Value, json};

use crate::client::{Server, each, eventually};
use crate::desk::two_days;
use crate::workspace::Workspace;

const LIMITS: &str = "name,desk,id,measure,amount,valid_from,valid_to
bank,,,worst,10,,
old,FX,,worst,4,2026-01-01,2026-02-27
fx,FX,,worst,-16,2026-03-02,
lots,FX,C,qty,4,,
";

fn with_limits() -> Workspace {
    let space = two_days();
    space.file("l.csv", LIMITS).run("load limits l.csv --key name");
    let limits =
        "limits = { table = 'limits', levels = ['desk', 'id'], alerts = 'LIMITS' }\nrollups";
    space.apply(
        &(space.run("model").0.replace("rollups", limits)
            + "[triggers.breaches]\ncolumns = ['LIMITS']"),
    );
    space
}

#[test]
fn the_limits_of_a_date_show_their_use_whatever_the_filter() {
    let space = with_limits();
    assert_eq!(
        space.body("limits risk"),
        "lots,FX,C,qty,4,,,8.0,2.0,true / bank,,,worst,10,,,-8.0,0.8,false / fx,FX,,worst,-16,2026-03-02,,-8.0,0.5,false"
    );
    let yesterday = "limits risk --breached --where \"day = '2026-02-27' AND desk = 'FX'\"";
    assert_eq!(space.body(yesterday), "old,FX,,worst,4,2026-01-01,2026-02-27,-5.0,1.25,true");
    assert!(space.run(yesterday).1.contains("no row is under the limit for `FX`, `C`"));
    space.run("update t --set \"qty = NULL\" --where \"id = 'C'\"");
    assert!(space.body("limits risk").ends_with("lots,FX,C,qty,4,,,,,"));
    assert!(space.run("limits risk --breached").1.contains("its measure is null"));
    space.run("update limits --set \"measure = 'wurst'\" --where \"name = 'fx'\"");
    space.fails("limits risk", &["a row of `limits`", "did you mean `worst`"]);
    space.fails("limits t", &["has no `limits`"]);
}

#[test]
fn a_crossing_is_told_once_also_across_a_restart() {
    let space = with_limits();
    let alerts = |server: &Server, count: usize| {
        let told = || server.ok("GET /v1/cells?column=LIMITS", "")["cells"].take();
        eventually(|| told().as_array().unwrap().len() >= count);
        let (names, states) = (each(&told(), "/body/name"), each(&told(), "/body/breached"));
        Value::from_iter(
            (0..names.as_array().unwrap().len()).map(|at| json!([names[at], states[at]])),
        )
    };
    let scale =
        |by: &str| space.run(&format!("update t --set \"pnl = pnl * {by}\" --where \"id = 'A'\""));
    let server = Server::start(&space);
    assert_eq!(alerts(&server, 1), json!([["lots", true]]));
    scale("2");
    assert_eq!(alerts(&server, 2), json!([["lots", true], ["bank", true]]));
    drop(server);

    // While no server runs, it clears and is breached again, and a branch breaks every limit.
    space.run("branch b");
    space.run("update t --set \"pnl = pnl * 99\" --where true --branch b");
    scale("0.5");
    scale("2");
    let server = Server::start(&space);
    assert_eq!(
        alerts(&server, 4),
        json!([["lots", true], ["bank", true], ["bank", false], ["bank", true]])
    );
    let pulled = server.ok("GET /v1/triggers/breaches/cells?wait=30", "");
    assert_eq!(each(&pulled["cells"], "/body/value"), json!([8.0, -14.0, -8.0, -14.0]));
}
