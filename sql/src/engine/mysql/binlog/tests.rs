//! Damaged events are errors, and cost no more than their size.

use super::decoder::Decoder;
use super::{Event, Format, Gtid, Gtids, Rows, TableMap, json};
use crate::data::{Batch, Cell, Operation};
use crate::engine::mysql::{column, is_same_or_wider};
use crate::{Result, fuzz};
use std::io::Read;

/// A type, its code and details in a table map, a value, and that value's cell.
#[rustfmt::skip]
const COLUMNS: [(&str, &[u8], &[u8], &str); 15] = [
    ("mediumint", &[9], &[0xfe, 0xff, 0xff], "-2"),
    ("float", &[4, 4], &[0, 0, 0xc0, 0x3f], "1.5e0"),
    ("decimal(4,2)", &[246, 4, 2], &[0x81, 5], "1.05"),
    ("bit(9)", &[16, 1, 1], &[1, 0], "256"),
    ("year", &[13], &[100], "2000"),
    ("date", &[10], &[0x21, 0xa0, 0x0f], "2000-01-01"),
    ("time(2)", &[19, 2], &[0x80, 0x10, 0, 5], "01:00:00.05"),
    ("datetime", &[18, 0], &[0x80, 0, 0, 0, 0], "0000-00-00 00:00:00"),
    ("timestamp(1)", &[17, 1], &[0, 0, 0, 1, 50], "1970-01-01 00:00:01.5"),
    ("enum('a','b')", &[254, 247, 1], &[2], "b"),
    ("set('a','b')", &[254, 248, 1], &[3], "a,b"),
    ("binary(2)", &[254, 254, 2], &[1, b'a'], "a\0"),
    ("text", &[252, 2], &[1, 0, b'a'], "a"),
    ("inet4", &[254, 254, 4], &[1, 10], "10.0.0.0"),
    ("json", &[245, 1], &[2, 4, 1], "true"),
];

fn event(kind: u8, body: &[u8]) -> Vec<u8> {
    let size = (19 + body.len() as u32).to_le_bytes();
    [&[0, 0, 0, 0, kind, 1, 0, 0, 0][..], &size, &size, &[0, 0], body].concat()
}

fn query(collation: u8, text: &[u8]) -> Vec<u8> {
    let status = [&[0; 5][..], &[1; 9], b"\x06\x03std", &[4, collation, 0, 0, 0, 0, 0]].concat();
    [&[0; 8][..], &[1, 0, 0, status.len() as u8, 0], &status, b"d\0", text].concat()
}

fn deflated(length: u8, content: &[u8]) -> Vec<u8> {
    let mut packed = vec![0x81, length];
    flate2::read::ZlibEncoder::new(content, Default::default()).read_to_end(&mut packed).unwrap();
    packed
}

fn payload(events: &[u8]) -> Vec<u8> {
    event(40, &[&[2, 1, 0, 0][..], &zstd::encode_all(events, 1).unwrap()].concat())
}

fn read(bytes: &[u8], has_checksums: bool) -> Result<()> {
    let mut decoder = Decoder::new(has_checksums);
    decoder.take(bytes)?;
    while decoder.unpack()? {
        decoder.unpacked()?;
    }
    Ok(())
}

#[test]
fn damaged_events_are_refused() {
    let events = [
        event(2, &query(8, b"TRUNCATE \xe9")),
        event(165, &query(45, &deflated(6, b"COMMIT"))),
        event(4, b"\x04\0\0\0\0\0\0\0binlog.000002"),
        event(15, &[1; 90]),
        event(19, &[1; 12]),
        event(31, b"\x01\0\0\0\0\0\0\0\x02\0\x01\x01\x01\0\x01\0\x02"),
        event(166, &[&b"\x01\0\0\0\0\0\0\0\x01\x01"[..], &deflated(2, &[0, 1])].concat()),
        event(33, &[1; 56]),
        event(162, &[2; 22]),
        event(38, &[0]),
        payload(&[event(2, &query(45, b"BEGIN")), event(16, &[0; 8])].concat()),
    ];
    assert!(events.iter().all(|event| read(event, false).is_ok()));
    fuzz::bytes(&events, |bytes| _ = (read(bytes, false), read(bytes, true)));
    fuzz::bytes(&events, |bytes| _ = read(&payload(bytes), false));
}

#[test]
fn no_length_is_believed() {
    let (mut inner, mut decoder) = (event(16, &[0; 8]), Decoder::default());
    inner[9..13].copy_from_slice(&u32::MAX.to_le_bytes());
    assert!(decoder.take(&payload(&inner)).is_ok() && decoder.unpack().is_err());
    assert!(read(&event(165, &query(45, &deflated(6, &[b' '; 100_000]))), false).is_err());
}

#[test]
fn a_statement_is_read_in_the_character_set_of_its_client() {
    let (latin1, cp1251, utf8mb4) = (8, 51, 45);
    let cases: [(u8, &[u8], &str); 4] = [
        (utf8mb4, b"\xc3\xa9", "é"),
        (latin1, b"\xe9", "é"),
        (latin1, b"\xc3\xa9", "\u{fffd}\u{fffd}"),
        (cp1251, b"a\xe9", "a\u{fffd}"),
    ];
    for (collation, written, text) in cases {
        let bytes = event(2, &query(collation, written));
        assert!(matches!(Decoder::default().take(&bytes), Ok((_, Event::Query(query))) if query.text == text));
    }
}

#[test]
fn damaged_tables_and_rows_are_refused() {
    for (declared, storage, value, cell) in COLUMNS {
        let formats = [Format::of(declared)];
        // The length of the description, the description, and then the rows.
        let decode = |bytes: &[u8], operation| {
            let (&length, rest) = bytes.split_first()?;
            let (description, body) = rest.split_at_checked(length.into())?;
            let (map, mut images) =
                (TableMap::parse(description).ok().filter(|map| map.fits(&formats))?, Batch::default());
            map.decode(Rows { operation, has_cascaded: false, body }, &formats, &mut images).ok()?;
            assert!(images.len() <= 2 * body.len());
            Some(images)
        };
        let description = [&b"\x01d\0\x01t\0\x01"[..], &[storage[0], storage.len() as u8 - 1], &storage[1..]].concat();
        let sample = [&[description.len() as u8][..], &description, &[1, 1, 0], value, &[1]].concat();
        assert_eq!(decode(&sample, Operation::Insert).unwrap().cell(0, 0), Cell::Value(cell.as_bytes()), "{declared}");
        fuzz::bytes(&[sample], |bytes| _ = (decode(bytes, Operation::Insert), decode(bytes, Operation::Update)));
    }
}

#[test]
fn any_declared_type_is_read_or_refused() {
    fuzz::text(&[&COLUMNS.map(|(declared, ..)| declared)[..], &["varchar(9)"]].concat(), |declared| {
        let described = column("", declared, None);
        let _ = (Format::of(declared), is_same_or_wider(&described, &described));
    });
}

/// Arrays within arrays, whose members all share one value.
fn nested(depth: usize, members: u16) -> Vec<u8> {
    let wrap = |inner: Vec<u8>, _| {
        let head = 4 + 3 * members;
        let entries = [&[2][..], &head.to_le_bytes()].concat().repeat(members.into());
        [[members, head + inner.len() as u16].map(u16::to_le_bytes).as_flattened(), &entries, &inner].concat()
    };
    [vec![2], (1..depth).fold(vec![0, 0, 4, 0], wrap)].concat()
}

#[test]
fn damaged_json_is_refused() {
    let is_read = |stored: &[u8]| {
        let mut text = Vec::new();
        let outcome = json::write(stored, &mut text);
        assert!(text.len() <= 400 * (stored.len() + 1));
        outcome.is_some()
    };
    assert!(is_read(&nested(100, 1)) && !is_read(&nested(9000, 1)) && !is_read(&nested(90, 2)));
    let samples: [&[u8]; 6] = [
        &nested(3, 1),
        b"\0\x01\0\x0e\0\x0b\0\x01\0\x0c\x0c\0k\x01v",
        b"\x03\x01\0\0\0\x15\0\0\0\x0b\x0d\0\0\0\0\0\0\0\0\0\xf8\x3f",
        b"\x0f\xf6\x04\x04\x02\x81\x05",
        b"\x0f\x0c\x08\0\0\0\x19\x76\x1f\x95\x19",
        b"\x0f\xfc\x02ab",
    ];
    assert!(samples.into_iter().all(is_read));
    fuzz::bytes(&samples, |stored| _ = is_read(stored));
}

#[test]
fn any_gtids_are_read_or_refused() {
    fuzz::text(
        &["0-1-7,1-2-9", "00000000-0000-0000-0000-000000000000:1-5,\n11111111111111111111111111111111:1"],
        |text| {
            if let Some(mut gtids) = Gtids::parse(text) {
                let _ = (
                    gtids.add(Gtid::MySql { server: [0; 16], number: u64::MAX }),
                    gtids.encoded(),
                    gtids.connect_state(),
                );
            }
        },
    );
}
