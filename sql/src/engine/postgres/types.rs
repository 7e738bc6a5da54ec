//! What we know of PostgreSQL's built-in types. Their numbers are the same in every release.

use crate::data::{Column, Kind, Value};
use jiff::Timestamp;

pub(super) const TEXT: u32 = 25;
pub(super) const PADDED_TEXT: u32 = 1042;
pub(super) const REAL: u32 = 700;
const INTERVAL: u32 = 1186;
const FIRST_USER_TYPE: u32 = 16384;
/// Microseconds from 1970 to 2000, where PostgreSQL's clock starts.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

/// The types whose binary form is complete and names nothing in the catalog, as `format_type` spells them.
const SELF_CONTAINED: &str = "boolean,bytea,\"char\",name,bigint,smallint,integer,text,oid,tid,json,jsonb,point,lseg,\
    path,box,polygon,line,circle,cidr,inet,macaddr,macaddr8,real,double precision,money,numeric,bpchar,\
    character varying,date,time without time zone,time with time zone,timestamp without time zone,\
    timestamp with time zone,interval,\"bit\",bit varying,uuid,pg_lsn,tsvector,int4range,int8range,numrange,\
    daterange,tsrange,tstzrange,int4multirange,int8multirange,nummultirange,datemultirange,tsmultirange,\
    tstzmultirange";

pub(super) fn kind(type_id: u32, modifier: Option<i32>, is_enum: bool) -> Kind {
    let temporal = |date, time, zone| Kind::Temporal { date, time, zone, fraction: modifier.unwrap_or(6) as u8 };
    let limit = modifier.map(|modifier| modifier - 4);
    match type_id {
        16 => Kind::Boolean,
        17 => Kind::Bytes,
        20 => Kind::Integer { bits: 64 },
        21 => Kind::Integer { bits: 16 },
        23 => Kind::Integer { bits: 32 },
        REAL => Kind::Float { bits: 32 },
        701 => Kind::Float { bits: 64 },
        TEXT | PADDED_TEXT | 1043 => Kind::Text { limit: limit.map(|limit| limit as u32) },
        1700 => Kind::Decimal { digits: limit.map(|limit| (limit >> 16, ((limit & 0x7ff) ^ 1024) - 1024)) },
        1082 => temporal(true, false, false),
        1083 => temporal(false, true, false),
        1266 => temporal(false, true, true),
        1114 => temporal(true, true, false),
        1184 => temporal(true, true, true),
        _ if is_enum => Kind::Label,
        _ => Kind::Other,
    }
}

pub(super) fn is_user_type(column: &Column) -> bool {
    column.type_id >= FIRST_USER_TYPE
}

/// Whether the type, or an array of it, can be stored and sent in binary within one server.
pub(super) fn is_self_contained(column: &Column) -> bool {
    let element = column.base.trim_end_matches("[]");
    !is_user_type(column) && SELF_CONTAINED.split(',').any(|name| name == element)
}

/// Whether a binary cell means the same on any other server. An infinite interval does not before release 17.
pub(super) fn is_portable(column: &Column) -> bool {
    is_self_contained(column) && !column.base.ends_with("[]") && column.type_id != INTERVAL
}

pub(super) fn reads_as_text_in_binary(column: &Column) -> bool {
    matches!(column.kind, Kind::Text { .. } | Kind::Label)
}

/// Whether the column's binary form in the log is also the binary form of its CD column.
pub fn survives_binary_log(column: &Column) -> bool {
    is_self_contained(column) || reads_as_text_in_binary(column)
}

pub fn timestamp_from_micros(micros: i64) -> Option<Timestamp> {
    Timestamp::from_microsecond(micros.checked_add(EPOCH_MICROS)?).ok()
}

pub(super) fn timestamp_to_micros(timestamp: Timestamp) -> i64 {
    timestamp.as_microsecond() - EPOCH_MICROS
}

/// Reads a column of a control or catalog query.
pub(super) fn value_from_text(text: &str, type_id: u32) -> Option<Value<'static>> {
    Some(match type_id {
        16 => Value::Boolean(text == "t"),
        17 => Value::Bytes(hex::decode(text.strip_prefix("\\x")?).ok()?.into()),
        20 | 21 | 23 | 26 => Value::Integer(text.parse().ok()?),
        PADDED_TEXT => text.trim_end_matches(' ').into(),
        _ => Value::Text(text.to_owned().into()),
    })
}

/// Whether every value of a type, given by its number and modifier, is the same value in the other.
pub fn is_same_or_wider(from: (i64, i32), to: (i64, i32)) -> bool {
    let [narrow, wide] =
        [from, to].map(|(id, modifier)| kind(id as u32, Some(modifier).filter(|&modifier| modifier >= 0), false));
    let is_padded = [from.0, to.0].contains(&PADDED_TEXT.into());
    from == to || (!is_padded && (narrow.widens_to(wide) || [narrow, wide] == [Kind::Text { limit: None }; 2]))
}
