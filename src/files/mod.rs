//! Reading and writing files and the standard streams.

mod json;
mod read;
mod text;
mod write;

pub use json::holds_json;
pub use read::{is_standard_stream, read_bytes, read_text};
pub use text::decode;
pub use write::{print, print_json, print_note, write_file, write_or_print};
