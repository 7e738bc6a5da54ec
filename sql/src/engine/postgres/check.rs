//! What a PostgreSQL server and user must have to be a source or a target.

use crate::engine::{Finding, Role, Session};
use crate::{Error, Result};

const FACTS: &str = "
    SELECT current_setting('server_version'), current_setting('server_version_num')::int, quote_ident(current_user),
      quote_ident(current_database()), pg_is_in_recovery() OR current_setting('transaction_read_only')::bool,
      has_database_privilege(current_database(), 'CREATE')
        OR EXISTS (SELECT FROM pg_namespace WHERE nspname = 'asn' AND has_schema_privilege(oid, 'USAGE')),
      current_setting('wal_level'),
      (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user)
        OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),
      current_setting('max_replication_slots')::int
        > (SELECT count(*) FROM pg_replication_slots WHERE slot_name !~ '^capply_' OR database <> current_database()),
      current_setting('max_wal_senders')::int > 0";

pub(super) fn findings(db: &mut dyn Session, role: Role) -> Result<Vec<Finding>> {
    let mut facts = db.query(FACTS)?.pop().ok_or_else(|| Error::unexpected("empty reply"))?;
    let (version, number, user, database): (String, i32, String, String) =
        (facts.get()?, facts.get()?, facts.get()?, facts.get()?);
    let restart = |setting| format!("run ALTER SYSTEM SET {setting}, then restart the server");
    let mut findings = vec![
        Finding::new(format!("PostgreSQL {version}"), number >= 140_000, "the server is older than 14", "upgrade it"),
        Finding::new(
            "takes writes",
            !facts.get::<bool>()?,
            "the database is read-only",
            "connect to the primary server",
        ),
        Finding::new(
            "may keep control tables",
            facts.get()?,
            format!("{user} has no permission to create a schema in {database}"),
            format!("run GRANT CREATE ON DATABASE {database} TO {user}"),
        ),
    ];
    if role == Role::Source {
        let level: String = facts.get()?;
        findings.extend([
            Finding::new(
                "wal_level",
                level == "logical",
                format!("wal_level is {level}"),
                restart("wal_level = logical") + "; or capture with --triggers",
            ),
            Finding::new(
                "may read the log",
                facts.get()?,
                format!("{user} lacks the REPLICATION attribute"),
                format!("run ALTER ROLE {user} REPLICATION"),
            ),
            Finding::new(
                "a free replication slot",
                facts.get()?,
                "all replication slots are taken",
                restart("max_replication_slots to a higher number"),
            ),
            Finding::new("WAL senders", facts.get()?, "max_wal_senders is 0", restart("max_wal_senders = 10")),
        ]);
    }
    Ok(findings)
}
