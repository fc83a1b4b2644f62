//! `under`, by which a pivot opens one member, and what a cube says of the vector behind a measure.

use serde_json::{Value, json};

use crate::client::Server;
use crate::workspace::Workspace;

const TRADES: &str = "\
id,day,desk,book,size,tags,pnl
1,2026-03-02,A,a1,1,x;y,-9;1;4
2,2026-03-02,A,a2,2,y,2;-7;1
3,2026-03-02,B=b,b1,2,x,5;3;-8
4,2026-03-02,,a1,4,,1;-1;-2
1,2026-03-03,A,a1,1,x;y,-5;2;3
3,2026-03-03,B=b,b1,8,x,1;-6;2
4,2026-03-03,,a1,2,,3;1;-4
";
const MODEL: &str = "\
[cubes.c]
table = 't'
[cubes.c.measures]
total = 'sum(pnl)'
var = 'value_at_risk(total, $confidence, $method)'
alias = 'var'
doubled = '2 * var'
inline = 'EXPECTED_SHORTFALL(sum(pnl * size), 0.5)'
part = 'var_contribution(total, grand_total(total), 0.9)'
step = 'var - parent(var)'
far = 'parent(parent(sum(size))) + sum_over(count(*), book)'
spread = 'grand_total(sum_over(var, desk))'
moved = 'previous(parent(var))'
lots = 'sum(size)'
";

fn serve() -> (Workspace, Server) {
    let space = Workspace::new();
    space.load(TRADES, "--key id --slicer day --type tags=list");
    space.apply(MODEL);
    let server = Server::start(&space);
    (space, server)
}

#[test]
fn the_rows_under_a_member_are_those_of_the_whole_answer() {
    let (_space, server) = serve();
    let rows = |asked: &str| {
        let answer = server.ok(&format!("GET /v1/cubes/c/{asked}"), "");
        answer["rows"].as_array().unwrap().clone()
    };
    let measures = "measures=var,part,step,far,spread";
    let questions = [
        format!("query?{measures},moved&by=desk,book"),
        format!("query?{measures}&by=desk,book&where=desk='A'"),
        format!("query?{measures},moved&by=day,desk,id"),
        format!("query?{measures}&by=size,desk,book"),
        format!("query?{measures}&by=tags,desk"),
        format!("query?{measures}&by=desk,tags"),
        format!("compare?{measures}&by=desk,book"),
        "scenarios?measure=parent(total)-total&worst=2&by=desk,book".to_owned(),
    ];
    for question in questions {
        let all = rows(&question);
        let levels = question.split("by=").nth(1).unwrap().split(['&', ',']);
        let mut under = vec![String::new(); all.len()];
        for (depth, level) in levels.take(2).enumerate() {
            for (row, under) in all.iter().zip(&mut under) {
                *under += &match &row[depth] {
                    Value::Null => format!("&under={level}"),
                    Value::String(member) => format!("&under={level}={member}"),
                    member => format!("&under={level}={member}"),
                };
                let is_beneath = |own: &&Value| (0..=depth).all(|place| own[place] == row[place]);
                let expected = Vec::from_iter(all.iter().filter(is_beneath).cloned());
                assert_eq!(rows(&format!("{question}{under}")), expected, "{question}{under}");
            }
        }
    }
}

#[test]
fn under_is_refused_where_it_would_change_a_figure() {
    let (space, server) = serve();
    let ask = |rest: &str| format!("GET /v1/cubes/c/query?measures=lots&{rest}");
    server.fails(&ask("by=book&under=desk=A"), "", 400, "with `where`");
    server.fails(&ask("by=desk&under=desk=A&totals=true"), "", 400, "no totals");
    server.fails(&ask("by=tags&under=tags=x&under=tags=y"), "", 400, "twice");
    server.fails(&ask("by=size&under=size=big"), "", 400, "of type int");
    let (rows, _) = space.run("query c --measures lots --by desk --under desk=B=b --format csv");
    assert_eq!(rows, "desk,lots\nB=b,8\n");
}

#[test]
fn a_measure_names_its_vector_and_whether_it_is_just_a_var_or_an_es() {
    let (_space, server) = serve();
    let cube = server.ok("GET /v1/cubes/c", "");
    let risk = |name: &str| {
        let measures = cube["measures"].as_array().unwrap();
        let own = &measures.iter().find(|own| own["name"] == name).unwrap()["risk"];
        json!([own["vector"], own["function"], own["arguments"]])
    };
    let var = json!(["total", "value_at_risk", ["$confidence", "$method"]]);
    assert_eq!([risk("var"), risk("alias")], [var.clone(), var]);
    assert_eq!(risk("inline"), json!(["sum(pnl * size)", "expected_shortfall", ["0.5"]]));
    for name in ["total", "doubled", "part", "step"] {
        assert_eq!(risk(name), json!(["total", null, []]), "{name}");
    }
    for name in ["lots", "spread", "moved"] {
        assert_eq!(risk(name), json!([null, null, null]), "{name}");
    }
    assert_eq!((&cube["key"], &cube["has_limits"]), (&json!(["id"]), &json!(false)));
}
