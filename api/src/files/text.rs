//! From bytes to the text that their author saw. Lines keep their numbers.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::json;

const WORKBOOK: &str = "this is a spreadsheet or a zip archive; save it as CSV, or unpack it";
const PACKED: &str = "this is packed with something other than gzip; unpack it first";
const PICKLE: &str = "this is a Python pickle; if it is a Flight Recorder dump, give its folder to `debubble check`";
const PAGE: &str = "this is a web page or XML; download the raw file, or save it as plain text";

/// How files that are not for us begin.
const SIGNATURES: &[(&[u8], &str)] = &[
    (b"PK\x03\x04", WORKBOOK),
    (b"\xd0\xcf\x11\xe0", WORKBOOK),
    (b"\x28\xb5\x2f\xfd", PACKED),
    (b"\xfd7zXZ", PACKED),
    (b"7z\xbc\xaf", PACKED),
    (b"BZh9", PACKED),
    (b"\x80\x02", PICKLE),
    (b"\x80\x03", PICKLE),
    (b"\x80\x04", PICKLE),
    (b"\x80\x05", PICKLE),
    (b"<!doctype", PAGE),
    (b"<html", PAGE),
    (b"<?xml", PAGE),
    (b"<svg", "this is a picture, which cannot be read back"),
    (b"%PDF", "this is a PDF; save the data as plain text"),
    (b"{\\rtf", "this is rich text; save it as plain text"),
    (b"version https://git-lfs", "this is a Git LFS pointer; `git lfs pull` fetches the file itself"),
];

/// Where a tar archive says what it is.
const TAR_SIGNATURE: (usize, &[u8]) = (257, b"ustar");

/// The text in `bytes`, without what editors, terminals and chats add. JSON is made strict.
pub fn decode(bytes: Vec<u8>) -> Result<String, String> {
    if let Some(advice) = foreign_kind(&bytes) {
        return Err(advice.into());
    }
    let mut text = characters(bytes);
    if text.contains('\r') && !text.trim_end().contains('\n') {
        text = text.replace('\r', "\n");
    }
    if let Some(at) = text.find('\0') {
        let line = 1 + text[..at].matches('\n').count();
        return Err(format!("line {line} holds a NUL byte, so this is not a text file, or a damaged one"));
    }
    // DOS ends a file with Ctrl-Z.
    text.truncate(text.trim_end_matches('\u{1a}').len());
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    json::make_strict(without_fence(without_colours(text)))
}

fn foreign_kind(bytes: &[u8]) -> Option<&'static str> {
    let start = bytes.trim_ascii_start();
    let begins = |signature: &[u8]| start.get(..signature.len()).is_some_and(|own| own.eq_ignore_ascii_case(signature));
    let (offset, tar) = TAR_SIGNATURE;
    let is_tar = bytes.get(offset..).is_some_and(|rest| rest.starts_with(tar)) && bytes[..offset].contains(&0);
    let advice = SIGNATURES.iter().find(|(signature, _)| begins(signature)).map(|(_, advice)| *advice);
    advice.or(is_tar.then_some("this is a tar archive; unpack it first"))
}

fn characters(bytes: Vec<u8>) -> String {
    let utf32 = |number: fn([u8; 4]) -> u32| {
        let units = bytes.as_chunks().0.iter();
        units.map(|unit| char::from_u32(number(*unit)).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    };
    match bytes[..] {
        [0xff, 0xfe, 0, 0, ..] | [1..=127, 0, 0, 0, 1..=127, 0, 0, 0, ..] => return utf32(u32::from_le_bytes),
        [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, 1..=127, 0, 0, 0, 1..=127, ..] => return utf32(u32::from_be_bytes),
        _ => {}
    }
    match Encoding::for_bom(&bytes).map(|(encoding, _)| encoding).or_else(|| unmarked_utf16(&bytes)) {
        Some(encoding) if encoding != UTF_8 => encoding.decode(&bytes).0.into_owned(),
        // A file that two editors have saved may be UTF-8 in part.
        _ => String::from_utf8(bytes).unwrap_or_else(|error| {
            let mut text = String::new();
            for chunk in error.as_bytes().utf8_chunks() {
                text.extend([chunk.valid(), &WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0]);
            }
            text
        }),
    }
}

/// Most characters of any input are ASCII, whose other byte is zero in UTF-16.
fn unmarked_utf16(bytes: &[u8]) -> Option<&'static Encoding> {
    let units = bytes[..bytes.len().min(4096)].as_chunks::<2>().0;
    let is_mostly =
        |high: usize| units.iter().filter(|unit| unit[high] == 0 && unit[1 - high] != 0).count() * 2 > units.len();
    is_mostly(1).then_some(UTF_16LE).or(is_mostly(0).then_some(UTF_16BE))
}

/// Takes out a terminal's escape sequences, such as `ESC [ 1;32 m`.
fn without_colours(text: String) -> String {
    if !text.contains('\u{1b}') {
        return text;
    }
    let mut pieces = text.split("\u{1b}[");
    let first = pieces.next();
    let rest = pieces.map(|piece| {
        let command = piece.trim_start_matches(|c: char| c.is_ascii_digit() || matches!(c, ';' | '?'));
        command.strip_prefix(|c: char| c.is_ascii_alphabetic()).unwrap_or(piece)
    });
    first.into_iter().chain(rest).collect()
}

/// Empties the first and last lines if they are a Markdown fence.
fn without_fence(text: String) -> String {
    const FENCE: &str = "```";
    let (before, block) = text.split_at(text.len() - text.trim_start().len());
    let inside = || {
        let (_language, inside) = block.strip_prefix(FENCE)?.split_once('\n')?;
        inside.trim_end().strip_suffix(FENCE)
    };
    inside().map(|inside| format!("{before}\n{inside}")).unwrap_or(text)
}
