//! Sequences, with the columns that own them or have them in a default.

use crate::engine::{Counter, Session};
use crate::{Result, sql};

const SEQUENCES: &str = "
    SELECT n.nspname, c.relname, s.seqincrement, tn.nspname, t.relname, a.attname
    FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN (
        SELECT objid, refobjid, refobjsubid FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND deptype IN ('a', 'i')
        UNION
        SELECT refobjid, adrelid, adnum FROM pg_depend JOIN pg_attrdef d ON d.oid = objid
        WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass
    ) AS fills (counter, owner, place) ON counter = s.seqrelid
    LEFT JOIN pg_attribute a ON a.attrelid = owner AND a.attnum = place
    LEFT JOIN pg_class t ON t.oid = a.attrelid LEFT JOIN pg_namespace tn ON tn.oid = t.relnamespace
    WHERE c.relpersistence <> 't' ORDER BY 1, 2, 4, 5, 6";

pub(super) fn list(db: &mut dyn Session) -> Result<Vec<Counter>> {
    db.query_map(SEQUENCES, |row| {
        let (name, step) = (row.table_name()?, row.get()?);
        let (schema, table, column): (Option<String>, Option<String>, _) = (row.get()?, row.get()?, row.get()?);
        let table = schema.zip(table).map(|(schema, table)| crate::data::TableName::new(schema, table));
        let next = format!("SELECT last_value + CASE WHEN is_called THEN {step} ELSE 0 END FROM {}", name.quoted());
        Ok(Counter { name, fills: table.zip(column), step, next: next.into() })
    })
}

pub(super) fn restart(db: &mut dyn Session, counter: &Counter, next: i64) -> Result<()> {
    db.execute(sql!("SELECT setval(to_regclass(?), ?, false)", counter.name.quoted(), next)).map(drop)
}
