//! One line of JSON for each message.

use std::io::{self, BufRead, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// More than the largest program that can be replayed. A peer that never ends its line cannot take all memory.
const MAX_LINE_BYTES: u64 = 1 << 30;

pub(crate) fn write_line(mut out: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    out.write_all(&line)
}

/// It is also an error if the other end has closed the connection.
pub(super) fn read_line<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    if line.last() == Some(&b'\n') {
        serde_json::from_slice(&line).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
