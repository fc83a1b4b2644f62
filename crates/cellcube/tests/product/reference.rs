//! Figures that others worked out from real files, found through `CELLCUBE_REFERENCE_DATA`.

use std::io::Write;
use std::path::PathBuf;

use crate::workspace::Workspace;

fn reference_data(test: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("CELLCUBE_REFERENCE_DATA");
    if folder.is_none() {
        // The test runner would hide what `eprintln!` writes.
        let note = format!("skipped the {test} figures: CELLCUBE_REFERENCE_DATA is not set\n");
        std::io::stderr().write_all(note.as_bytes()).unwrap();
    }
    folder.map(PathBuf::from)
}

#[test]
fn all_48_figures_of_the_open_source_risk_engine_agree() {
    let Some(data) = reference_data("Open Source Risk Engine") else { return };
    let space = Workspace::new();
    let (_, warnings) = space.run(&format!(
        "load ore \"{}\" --key Portfolio,RiskClass,RiskType --scenario PLDate1 --value PLAmount --ignore PLDate2",
        data.join("ore/histsim_historical_PnL.csv").display()
    ));
    assert!(warnings.contains("named `All`"), "{warnings}");

    let confidences = [0.99, 0.95, 0.05, 0.01];
    let var =
        confidences.map(|c| format!("value_at_risk(plamount, {c}, 'inverted_cdf')")).join(",");
    let es = confidences.map(|c| format!("expected_shortfall(plamount, {c}, 'ceil')")).join(",");
    let ours = space.rows(&format!("SELECT portfolio, riskclass, risktype, {var}, {es} FROM ore"));
    let theirs = std::fs::read_to_string(data.join("ore/histsim_var.csv")).unwrap();
    let mut compared = 0;
    for line in theirs.lines().skip(1) {
        let expected: Vec<_> = line.split(',').collect();
        let mut rows = ours.split(" / ").map(|row| row.split(',').collect::<Vec<_>>());
        let found = rows.find(|row| row[..3] == expected[..3]).unwrap();
        for (found, expected) in found[3..].iter().zip(&expected[3..]) {
            // The inputs and the figures are both printed to six places.
            let error = found.parse::<f64>().unwrap() - expected.parse::<f64>().unwrap();
            assert!(error.abs() <= 1e-6, "{line}: {found} is not {expected}");
            compared += 1;
        }
    }
    assert_eq!(compared, 48);
}

#[test]
fn online_retail_loads_with_no_flags() {
    let Some(data) = reference_data("Online Retail") else { return };
    let [first, second] = ["01", "02"].map(|day| {
        format!("\"{}\"", data.join(format!("online-retail/2010-12-{day}.csv")).display())
    });
    let space = Workspace::new();
    space.run(&format!("load sales {first} {second}"));
    let figures = space.rows(
        "SELECT count(*), count(DISTINCT invoiceno), count(*) - count(customerid),
                round(sum(quantity * unitprice), 2)
         FROM sales WHERE invoicedate < '2010-12-02'",
    );
    assert_eq!(figures, "3108,143,1140,58635.56");
    space
        .fails(&format!("load keyed {first} --key InvoiceNo,StockCode"), &["line 127", "line 115"]);
}
