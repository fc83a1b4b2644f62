//! `--add-columns`.

use crate::workspace::Workspace;

#[test]
fn a_table_gains_columns_that_its_past_lacks() {
    for key in ["--key id", ""] {
        let space = Workspace::new();
        space.load("id,n\na,1\nb,2\n", key);
        space.apply("cubes.c = { table = 't', measures.total = 'sum(n)' }");
        for line in ["tag before", "branch side", "checkpoint"] {
            space.run(line);
        }
        let wider = "id,desk,n,v\nc,FX,3,1;2\n";
        space.refuses(wider, "", &["no column `desk`", "--add-columns"]);
        space.refuses(wider, "--add-columns --branch side", &["a branch cannot add"]);
        space.load(wider, "--add-columns");
        space.run("tag wider");
        space.refuses("id,v\nd,3;4\n", "", &["lacks", "--add-columns"]);
        space.load("id,v\nd,3;4\n", "--add-columns");

        let all = "FROM t ORDER BY id";
        for _ in 0..2 {
            assert_eq!(space.rows(all), "a,1,, / b,2,, / c,3,FX,1.0;2.0 / d,,,3.0;4.0");
            assert_eq!(
                space.rows("SELECT desk, sum(v), sum(n) FROM t GROUP BY 1 ORDER BY 1"),
                "FX,1.0;2.0,3 / ,3.0;4.0,3"
            );
            assert_eq!(space.rows_at(all, "before"), "a,1 / b,2");
            space.run("checkpoint");
        }
        space.load("id,n\ne,5\n", "--branch side");
        assert_eq!(
            space.run(&format!("sql --format csv --branch side \"{all}\"")).0,
            "id,n\na,1\nb,2\ne,5\n"
        );
        space.run("update t --set \"desk = 'EQ'\" --where \"id = 'a'\"");
        space.run("revert wider");
        assert_eq!(space.rows(all), "a,1,EQ, / b,2,, / d,,,3.0;4.0");
        assert!(space.run("query c --format csv").0.ends_with("\n3\n"));
        space.run("verify");
    }
}

#[test]
fn every_file_needs_the_key() {
    let space = Workspace::new();
    space.load("id,n\na,1\n", "--key id");
    space.refuses("n,m\n2,3\n", "--add-columns", &["every row needs `id`"]);
}

#[test]
fn an_index_has_the_rows_from_before_one_of_its_columns() {
    let space = Workspace::new();
    space.load("id,desk\na,FX\n", "--key id");
    space.load("id,desk,ccy\nb,FX,EUR\n", "--add-columns");
    space.apply("indexes.i = { table = 't', fields = ['desk', 'ccy'] }");
    space.run("indexes fill");
    let (found, warnings) = space.run("indexes find i desk=FX");
    assert_eq!((found.matches("FX").count(), warnings.contains("warning")), (2, false), "{found}");
}
