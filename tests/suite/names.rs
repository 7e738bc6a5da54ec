//! Names that the target would not take as they are.

use capply_tests::rig::Rig;

use crate::choice::{assert_rows, send, subscribe};
use crate::scenario::{PG_TO_SQLITE, SQLITE_TO_PG, Suite, TO_PG};

pub fn add(suite: &mut Suite) {
    suite.add(TO_PG, names_need_no_quotes);
    suite.add(SQLITE_TO_PG, long_names_are_mapped_apart);
    suite.add(PG_TO_SQLITE, clashing_names_are_mapped_apart);
}

fn names_need_no_quotes(rig: &mut Rig) {
    subscribe(
        rig,
        "CREATE TABLE Orders(OrderId integer NOT NULL PRIMARY KEY, Net integer, Tax integer);
         INSERT INTO Orders VALUES (1, 10, 2)",
        "Orders --rename TAX=Duty --compute `Gross=net + TAX` --before-image NET",
    );
    send(rig, "UPDATE Orders SET Net = 20");
    assert_rows(rig, "SELECT orderid, net, duty, gross, xnet FROM orders", &["1|20|2|22|10"]);
}

fn has_suffix(name: &str) -> bool {
    name.rsplit_once('_').is_some_and(|(_, end)| end.len() == 6 && end.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// Replicates two tables with these names, each with two columns of the same names. Gives the targets' names, in pairs.
fn replicate_twins(rig: &Rig, [first, second]: [&str; 2]) -> Vec<Vec<String>> {
    let table = |name: &str, value: u8| {
        format!(
            r#"CREATE TABLE "{name}"(id integer NOT NULL PRIMARY KEY, "{first}" integer, "{second}" integer);
               INSERT INTO "{name}" VALUES (1, {value}, 0);"#
        )
    };
    subscribe(rig, &(table(first, 1) + &table(second, 2)), "*");
    send(rig, &format!(r#"UPDATE "{first}" SET "{second}" = 10; UPDATE "{second}" SET "{second}" = 20"#));
    let tables = [first, second].map(|name| {
        rig.target.line(&format!("SELECT target_table FROM ibmsnap_subs_membr WHERE source_table = '{name}'"))
    });
    let mut pairs = vec![tables.to_vec()];
    for (table, row) in tables.iter().zip(["1|10", "2|20"]) {
        let columns = rig.target.lines(&format!(
            "SELECT target_name FROM ibmsnap_subs_cols WHERE target_table = '{table}' AND is_key = 'N' ORDER BY colno"
        ));
        assert_rows(rig, &format!(r#"SELECT "{}" FROM "{table}""#, columns.join(r#"", ""#)), &[row]);
        pairs.push(columns);
    }
    pairs
}

fn long_names_are_mapped_apart(rig: &mut Rig) {
    let stem = "long".repeat(16);
    for name in replicate_twins(rig, [&format!("{stem}1"), &format!("{stem}2")]).concat() {
        assert!(name.len() <= 63 && name.starts_with("longlong") && has_suffix(&name), "{name}");
    }
}

fn clashing_names_are_mapped_apart(rig: &mut Rig) {
    for pair in replicate_twins(rig, ["a", "A"]) {
        assert!(pair.iter().any(|name| has_suffix(name)), "{pair:?}");
    }
}
