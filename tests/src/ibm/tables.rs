//! IBM's control tables: their columns and types, with no defaults and with padded names.

use crate::database::Database;

/// Each group of names shares the type after it. `?` allows NULL.
const AT_SOURCE: [(&str, &str); 6] = [
    (
        "REGISTER",
        "SOURCE_OWNER SOURCE_TABLE V128, SOURCE_VIEW_QUAL SI, GLOBAL_RECORD C1, SOURCE_STRUCTURE SI,
         SOURCE_CONDENSED SOURCE_COMPLETE C1, CD_OWNER CD_TABLE PHYS_CHANGE_OWNER PHYS_CHANGE_TABLE V128?,
         CD_OLD_SYNCHPOINT CD_NEW_SYNCHPOINT LSN?, DISABLE_REFRESH SI, CCD_OWNER CCD_TABLE V128?,
         CCD_OLD_SYNCHPOINT SYNCHPOINT LSN?, SYNCHTIME TS?, CCD_CONDENSED CCD_COMPLETE C1?, ARCH_LEVEL C4,
         DESCRIPTION C254?, BEFORE_IMG_PREFIX V4?, CONFLICT_LEVEL CHG_UPD_TO_DEL_INS CHGONLY RECAPTURE C1?,
         OPTION_FLAGS C4, STOP_ON_ERROR STATE C1?, STATE_INFO C8?",
    ),
    (
        "PRUNCNTL",
        "TARGET_SERVER C18, TARGET_OWNER TARGET_TABLE V128, SYNCHTIME TS?, SYNCHPOINT LSN?,
         SOURCE_OWNER SOURCE_TABLE V128, SOURCE_VIEW_QUAL SI, APPLY_QUAL SET_NAME CNTL_SERVER C18, TARGET_STRUCTURE SI,
         CNTL_ALIAS C8?, PHYS_CHANGE_OWNER PHYS_CHANGE_TABLE V128?, MAP_ID V10",
    ),
    ("PRUNE_SET", "TARGET_SERVER APPLY_QUAL SET_NAME C18, SYNCHTIME TS?, SYNCHPOINT LSN"),
    (
        "SIGNAL",
        "SIGNAL_TIME TS, SIGNAL_TYPE V30, SIGNAL_SUBTYPE V30?, SIGNAL_INPUT_IN V500?, SIGNAL_STATE C1, SIGNAL_LSN LSN?",
    ),
    (
        "UOW",
        "IBMSNAP_UOWID IBMSNAP_COMMITSEQ LSN, IBMSNAP_LOGMARKER TS, IBMSNAP_AUTHTKN V30, IBMSNAP_AUTHID V128,
         IBMSNAP_REJ_CODE C1, IBMSNAP_APPLY_QUAL C18",
    ),
    ("CAPSCHEMAS", "CAP_SCHEMA_NAME V128"),
];

const AT_CONTROL: [(&str, &str); 9] = [
    (
        "SUBS_SET",
        "APPLY_QUAL SET_NAME C18, SET_TYPE WHOS_ON_FIRST C1, ACTIVATE SI, SOURCE_SERVER C18, SOURCE_ALIAS C8?,
         TARGET_SERVER C18, TARGET_ALIAS C8?, STATUS SI, LASTRUN TS, REFRESH_TYPE C1, SLEEP_MINUTES I?, EVENT_NAME C18?,
         LASTSUCCESS TS?, SYNCHPOINT LSN?, SYNCHTIME TS?, CAPTURE_SCHEMA V128, TGT_CAPTURE_SCHEMA V128?,
         FEDERATED_SRC_SRVR FEDERATED_TGT_SRVR V18?, JRN_LIB JRN_NAME C10?, OPTION_FLAGS C4,
         COMMIT_COUNT MAX_SYNCH_MINUTES SI?, AUX_STMTS SI, ARCH_LEVEL C4",
    ),
    (
        "SUBS_MEMBR",
        "APPLY_QUAL SET_NAME C18, WHOS_ON_FIRST C1, SOURCE_OWNER SOURCE_TABLE V128, SOURCE_VIEW_QUAL SI,
         TARGET_OWNER TARGET_TABLE V128, TARGET_CONDENSED TARGET_COMPLETE C1, TARGET_STRUCTURE SI, PREDICATES V1024?,
         MEMBER_STATE C1?, TARGET_KEY_CHG C1, UOW_CD_PREDICATES V1024?, JOIN_UOW_CD C1?, LOADX_TYPE SI?,
         LOADX_SRC_N_OWNER LOADX_SRC_N_TABLE V128?",
    ),
    (
        "SUBS_COLS",
        "APPLY_QUAL SET_NAME C18, WHOS_ON_FIRST C1, TARGET_OWNER TARGET_TABLE V128, COL_TYPE C1, TARGET_NAME V128,
         IS_KEY C1, COLNO SI, EXPRESSION V1024",
    ),
    (
        "APPLYTRAIL",
        r#"APPLY_QUAL SET_NAME C18, SET_TYPE WHOS_ON_FIRST C1, ASNLOAD FULL_REFRESH C1?, EFFECTIVE_MEMBERS I?,
         SET_INSERTED SET_DELETED SET_UPDATED SET_REWORKED SET_REJECTED_TRXS I, STATUS SI, LASTRUN TS, LASTSUCCESS TS?,
         SYNCHPOINT LSN?, SYNCHTIME TS?, SOURCE_SERVER C18, SOURCE_ALIAS C8?, SOURCE_OWNER SOURCE_TABLE V128?,
         SOURCE_VIEW_QUAL SI?, TARGET_SERVER C18, TARGET_ALIAS C8?, TARGET_OWNER TARGET_TABLE CAPTURE_SCHEMA V128,
         TGT_CAPTURE_SCHEMA V128?, FEDERATED_SRC_SRVR FEDERATED_TGT_SRVR V18?, JRN_LIB JRN_NAME C10?, COMMIT_COUNT SI?,
         OPTION_FLAGS C4, EVENT_NAME C18?, ENDTIME TS, SOURCE_CONN_TIME TS?, "SQLSTATE" C5?, "SQLCODE" I?, SQLERRP C8?,
         SQLERRM V70?, APPERRM V760?"#,
    ),
    (
        "SUBS_STMTS",
        "APPLY_QUAL SET_NAME C18, WHOS_ON_FIRST BEFORE_OR_AFTER C1, STMT_NUMBER SI, EI_OR_CALL C1, SQL_STMT V1024?,
         ACCEPT_SQLSTATES V50?",
    ),
    ("SUBS_EVENT", "EVENT_NAME C18, EVENT_TIME TS, END_SYNCHPOINT LSN?, END_OF_PERIOD TS?"),
    ("APPLYTRACE", "APPLY_QUAL C18, TRACE_TIME TS, OPERATION C8, DESCRIPTION V1024"),
    ("APPPARMS", "APPLY_QUAL C18, DELAY ERRWAIT I?, LOADXIT NOTIFY SQLERRCONTINUE C1?"),
    ("APPENQ", "APPLY_QUAL C18?"),
];

pub fn position_type(database: &Database, bytes: usize) -> String {
    database.pick3("bytea".into(), "BLOB".into(), format!("VARCHAR({bytes}) FOR BIT DATA"))
}

pub fn create_at_source(database: &Database, position_bytes: usize) {
    create(database, &AT_SOURCE, position_bytes);
}

/// All that a program needs which is not IBM's.
pub fn create_register(database: &Database) {
    create(database, &AT_SOURCE[..1], 16);
}

pub fn create_at_control(database: &Database, position_bytes: usize) {
    create(database, &AT_CONTROL, position_bytes);
    database.run("CREATE UNIQUE INDEX ASN.APPENQX ON ASN.IBMSNAP_APPENQ(APPLY_QUAL)");
}

fn create(database: &Database, tables: &[(&str, &str)], position_bytes: usize) {
    let define = |group: &str| {
        let mut names: Vec<_> = group.split_whitespace().collect();
        let code = names.pop().unwrap();
        let declared = match code.trim_end_matches('?') {
            "LSN" => position_type(database, position_bytes),
            "TS" => database.pick("timestamptz", "TIMESTAMP").into(),
            "SI" => "SMALLINT".into(),
            "I" => "INTEGER".into(),
            text => format!("{}CHAR({})", if text.starts_with('V') { "VAR" } else { "" }, &text[1..]),
        };
        let constraint = if code.ends_with('?') { "" } else { " NOT NULL" };
        names.iter().map(|name| format!("{name} {declared}{constraint}")).collect::<Vec<_>>()
    };
    database.connect().try_run("CREATE SCHEMA ASN").ok();
    for (name, columns) in tables {
        let columns: Vec<_> = columns.split(',').flat_map(define).collect();
        let schema = database.pick3("ASN.", "", "ASN.");
        database.run(&format!("CREATE TABLE {schema}IBMSNAP_{name}({})", columns.join(", ")));
    }
}
