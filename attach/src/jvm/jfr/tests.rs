//! A small file that is made here, and what becomes of it when it is damaged. Real files are tested against the JDK's tool.

use std::time::Duration;

use podspy_api::{Kind, Settings};

use super::*;
use crate::clocks::Spent;
use crate::jvm::events::Events;
use crate::jvm::weights::Weights;

/// Each type has its place here plus 2 as its ID. In a field, `*` marks a constant and `[]` an array.
const TYPES: [(&str, &str); 13] = [
    ("long", ""),
    ("boolean", ""),
    ("java.lang.String", ""),
    ("Symbol", "string:4"),
    ("Class", "name:*5"),
    ("Method", "type:*6 name:*5"),
    ("Frame", "method:*7 lineNumber:2"),
    ("Trace", "truncated:3 frames:[]8"),
    ("java.lang.Thread", "osName:4 osThreadId:2 javaName:4"),
    ("jdk.JavaMonitorEnter", "startTime:2 duration:2 eventThread:*10 stackTrace:*9 monitorClass:*6"),
    ("jdk.ExecutionSample", "startTime:2 sampledThread:*10 stackTrace:*9"),
    ("jdk.ObjectAllocationSample", "startTime:2 eventThread:*10 stackTrace:*9 objectClass:*6 weight:2"),
    ("Endless", "again:14"),
];

/// Writes in four bytes, as the JVM does for sizes.
fn padded(value: usize) -> [u8; 4] {
    [value as u8 | 0x80, (value >> 7) as u8 | 0x80, (value >> 14) as u8 | 0x80, (value >> 21) as u8]
}

fn event(body: &[u8]) -> Vec<u8> {
    [&padded(body.len() + 4)[..], body].concat()
}

fn metadata() -> Vec<u8> {
    let mut strings = Vec::new();
    let mut tree = Vec::new();
    let mut element = |tag: &str, attributes: &[(&str, &str)], children: usize| {
        let mut index = |text: &str| {
            strings.push([&[3, text.len() as u8], text.as_bytes()].concat());
            padded(strings.len() - 1)
        };
        tree.extend(index(tag));
        tree.push(attributes.len() as u8);
        tree.extend(attributes.iter().flat_map(|(key, value)| [index(key), index(value)]).flatten());
        tree.push(children as u8);
    };
    element("root", &[], TYPES.len());
    for (id, (name, fields)) in (2..).zip(TYPES) {
        element("class", &[("name", name), ("id", &format!("{id}"))], fields.split_whitespace().count());
        for (name, kind) in fields.split_whitespace().filter_map(|field| field.split_once(':')) {
            let is_pooled = if kind.starts_with('*') { "true" } else { "false" };
            let dimension = if kind.starts_with('[') { "1" } else { "0" };
            let class = kind.trim_start_matches(['*', '[', ']']);
            let attributes = [("name", name), ("class", class), ("constantPool", is_pooled), ("dimension", dimension)];
            element("field", &attributes, 0);
        }
    }
    event(&[&[0, 0, 0, 0][..], &padded(strings.len()), &strings.concat(), &tree].concat())
}

/// `more_constants` is one further pool.
fn file(more_constants: &[u8]) -> Vec<u8> {
    let pools: [&[u8]; 8] = [
        &[1, 0, 0, 0, 0, 7],
        b"\x04\x01\x09\x05\x04caf\xe9",
        b"\x05\x02\x01\x03\x09shop/Cart\x02\x04\x03add",
        &[6, 1, 1, 1],
        &[7, 1, 1, 1, 2],
        &[9, 1, 1, 0, 2, 1, 12, 1, 30],
        &[10, 1, 1, 0, 77, 2, 9],
        more_constants,
    ];
    let events: [&[u8]; 4] = [&[11, 5, 20, 1, 1, 1], &[12, 6, 1, 1], &[13, 7, 1, 1, 1, 100], &[13, 8, 1, 1, 1, 50]];
    let body = [events.map(event).concat(), event(&pools.concat())].concat();
    let metadata = metadata();
    let metadata_offset = HEADER_BYTES + body.len();
    let words =
        [metadata_offset + metadata.len(), 0, metadata_offset, 1, 1, 0, 1000].map(|it| (it as u64).to_be_bytes());
    [MAGIC, &[0, 2, 0, 1], words.as_flattened(), &[0, 0, 0, 1], &body, &metadata].concat()
}

const EMPTY_POOL: &[u8] = &[5, 0];

#[test]
fn an_event_leads_to_its_constants_in_each_encoding() {
    let bytes = [file(EMPTY_POOL), file(EMPTY_POOL)].concat();
    let chunks = parse(&bytes).unwrap();
    assert_eq!(chunks.len(), 2);
    let event = chunks[1].events().next().unwrap();
    assert_eq!(event.type_name(), "jdk.JavaMonitorEnter");
    assert_eq!(chunks[1].duration(event.number("duration").unwrap()), Duration::from_millis(20));
    let thread = event.get("eventThread").unwrap();
    assert_eq!((thread.text("osName"), thread.text("javaName").unwrap()), (None, "café".to_owned()));
    let frames: Vec<_> = event.get("stackTrace").unwrap().items("frames").unwrap().collect();
    assert_eq!(frames.iter().map(|frame| frame.number("lineNumber").unwrap()).collect::<Vec<_>>(), [12, 30]);
    let method = frames[0].get("method").unwrap();
    assert_eq!([method.get("type").unwrap().text("name").unwrap(), method.text("name").unwrap()], ["shop/Cart", "add"]);
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused() {
    let bytes = file(EMPTY_POOL);
    assert!((0..bytes.len()).all(|length| parse(&bytes[..length]).is_err()));
}

#[test]
fn no_count_is_believed_and_no_type_holds_itself() {
    let huge_array = [&[9, 1, 2, 0][..], &[0xff; 9]].concat();
    for pool in [&huge_array[..], &[14, 1, 1]] {
        assert_eq!(parse(&file(pool)).err(), Some("its constants are damaged"));
    }
    let many = (0..MAX_CONSTANTS).flat_map(|id| [&padded(id)[..], &[0]].concat());
    let pool: Vec<_> = [3].into_iter().chain(padded(MAX_CONSTANTS)).chain(many).collect();
    assert_eq!(parse(&file(&pool)).err(), Some("it has too many stacks and methods"));
}

#[test]
fn no_damage_causes_a_panic_or_an_endless_loop() {
    let whole = file(EMPTY_POOL);
    let metadata_offset = whole.len() - metadata().len();
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for round in 0..3000 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..4) {
            // Most of the file is its types, and most of the code reads the rest.
            let place = random.usize(..if round % 3 == 0 { bytes.len() } else { metadata_offset });
            let choices = [random.u8(..), random.u8(..16), 0xff];
            let length = if random.u8(..8) == 0 { 9 } else { 1 };
            bytes.iter_mut().skip(place).take(length).for_each(|byte| *byte = choices[round % 7 % 3]);
        }
        let Ok(chunks) = parse(&bytes) else { continue };
        accepted += 1;
        for kind in [Kind::Cpu, Kind::Allocs, Kind::Mutex] {
            let mut weights = Weights::new(kind, &Events::of(&Settings::default(), 25));
            weights.add(&chunks, &Spent { wall: Duration::from_secs(1), ..Spent::default() });
            assert!(weights.finish().profile.samples().len() <= 8);
        }
    }
    assert!(accepted > 300, "only {accepted} damaged files were read any further");
}
