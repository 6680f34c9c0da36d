//! Fuzzes the decoders and the printing of what they accept.

use std::ffi::CString;

use ferry_abi::emissary::{Argument, key};
use proptest::prelude::*;
use proptest::test_runner::Config;

use crate::calls::message::Message;
use crate::calls::print::{Sink, Value, print};

/// `PROPTEST_CASES` makes a longer run.
fn config() -> Config {
    let seeded = crate::seeded();
    Config { cases: seeded.cases.max(3000), ..seeded }
}

/// Numbers are small, since any of them can become a width.
fn argument() -> impl Strategy<Value = (Argument, Vec<u8>)> {
    let keys = [key::INT32, key::INT64, key::DOUBLE, key::POINTER, key::STRING];
    let text = prop::collection::vec(any::<u8>(), 0..20);
    (prop::sample::select(keys.to_vec()), 0..200_u64, text)
        .prop_map(|(key, value, text)| (Argument { key, len: text.len() as u32, value }, text))
}

fn message() -> impl Strategy<Value = Vec<(Argument, Vec<u8>)>> {
    prop::collection::vec(argument(), 0..12)
}

fn tray(arguments: &[(Argument, Vec<u8>)]) -> Vec<u8> {
    let (mut words, mut strings) = (vec![(arguments.len() as u64) << 32, 5 << 32 | 9], Vec::new());
    for &(Argument { mut key, len, value }, ref text) in arguments {
        if key == key::STRING && value != 0 {
            key |= key::ENCLOSED;
            strings.extend(text);
            strings.resize(strings.len().next_multiple_of(8), 0);
        }
        words.extend([u64::from(key) | u64::from(len) << 32, value]);
    }
    [bytemuck::cast_slice(&words), strings.as_slice()].concat()
}

fn decoded(tray: &[u8]) -> Result<Message, String> {
    let mut message = Message::default();
    message.read_tray(tray, |_, _| Err("no memory".into())).map(|()| message)
}

fn buffer(message: &Message) -> Vec<u8> {
    let mut buffer = Vec::new();
    message.write_buffer(&mut buffer);
    buffer
}

fn damaged(mut bytes: Vec<u8>, changes: &[(usize, u8)], cut: usize) -> Vec<u8> {
    let len = bytes.len();
    changes.iter().for_each(|(at, byte)| bytes[at % len] = *byte);
    bytes.truncate(len.saturating_sub(cut));
    bytes
}

fn printed<'a>(format: &str, values: impl Iterator<Item = Value<'a>>) -> Result<Vec<u8>, String> {
    let mut text = vec![0; 4096];
    // SAFETY: the sink is no stream.
    let len = unsafe { print(Sink::Buffer(&mut text), &CString::new(format).unwrap(), values) }?;
    text.truncate(len.max(0) as usize);
    Ok(text)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn both_formats_carry_the_same_call(arguments in message()) {
        let first = decoded(&tray(&arguments)).unwrap();
        let mut second = Message::default();
        second.read_buffer(&buffer(&first)).unwrap();
        prop_assert_eq!((second.family, second.function), (5, 9));
        prop_assert_eq!(buffer(&first), buffer(&second));
        for (value, (sent, text)) in second.values().zip(&arguments) {
            match value {
                Value::Text(_, Some(bytes)) => prop_assert_eq!(bytes, [text, &[0][..]].concat()),
                other => prop_assert_eq!(other.word(), sent.value),
            }
        }
    }

    #[test]
    fn a_damaged_call_is_refused_or_whole(
        arguments in message(),
        changes in prop::collection::vec((0..1000_usize, any::<u8>()), 0..4),
        cut in prop_oneof![Just(0), 0..40_usize],
    ) {
        let (tray, mut other) = (tray(&arguments), Message::default());
        let buffer = damaged(buffer(&decoded(&tray).unwrap()), &changes, cut);
        let other = other.read_buffer(&buffer).map(|()| other);
        for message in [decoded(&damaged(tray, &changes, cut)), other].into_iter().flatten() {
            let is_whole = |value| !matches!(value, Value::Text(_, Some(text)) if text.last() != Some(&0));
            prop_assert!(message.values().all(is_whole) && message.values().count() <= 32);
        }
    }

    /// The pointers lead nowhere, so glibc would crash on one that it took for a string or for `%n`.
    #[test]
    fn no_format_makes_glibc_follow_a_pointer(
        format in "(%([1-3]\\$)?[-+ #0'I]?(\\*([1-3]\\$)?|[0-9])?(\\.\\*?)?[hlLqjzZt]{0,2}[dxcsfgpnmSCb%$]?|x){0,4}",
        arguments in message(),
    ) {
        let outcome = printed(&format, decoded(&tray(&arguments)).unwrap().values());
        prop_assert!(outcome.is_ok() || format.contains('%'));
    }
}

#[test]
fn the_later_form_of_id_and_keys_is_understood() {
    let id = 2 << 16 | 1;
    let words = [
        48_u32,
        4,
        2 << 16 | 64,
        3 << 16 | 1,
        1 << 16 | 32,
        3 << 16,
        0,
        id,
        3,
        1.5_f32.to_bits(),
        64,
        0,
    ];
    let mut message = Message::default();
    message.read_buffer(&[bytemuck::cast_slice(&words), &b"%f\0"[..]].concat()).unwrap();
    assert_eq!((message.family, message.function), (2, 1));
    let expected = [Value::Text(0, Some(b"%f\0")), Value::Double(1.5), Value::Pointer(64)];
    assert_eq!(message.values().collect::<Vec<_>>(), expected);
}

#[test]
fn a_long_double_is_aligned_among_other_arguments() {
    let values = [Value::Int32(1), Value::Double(2.5), Value::Int32(3), Value::Double(-0.25)];
    assert_eq!(printed("%d %Lg %d %Lg", values.into_iter()).unwrap(), b"1 2.5 3 -0.25");
}
