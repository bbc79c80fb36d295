//! Python's pickle format, as far as it holds plain data.
//!
//! Nothing is executed: an instruction that names a class or calls anything is an error. Values sit
//! in one flat list and refer to each other by number, so no nesting, sharing or cycle in a file
//! can exhaust the stack or the memory.

use std::cell::Cell;
use std::collections::HashMap;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{Deserialize, Deserializer, Error as _, IntoDeserializer, Visitor};

/// How much may be read for each byte of the file. Shared values are read once for each mention.
const EXPANSION: usize = 256;

/// The most instructions in a pickle.
const INSTRUCTION_LIMIT: usize = 100_000_000;

enum Value<'a> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    List(Vec<u32>),
    /// Keys and values in turn.
    Dict(Vec<u32>),
}

/// A parsed pickle.
pub(super) struct Pickle<'a> {
    values: Vec<Value<'a>>,
    root: u32,
    budget: Cell<usize>,
}

impl<'a> Pickle<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        for _ in 0..INSTRUCTION_LIMIT {
            let offset = bytes.len() - machine.rest.len();
            match machine.step() {
                Ok(None) => {}
                Ok(Some(root)) => {
                    let budget = Cell::new(bytes.len().saturating_mul(EXPANSION).min(4 * INSTRUCTION_LIMIT));
                    return Ok(Self { values: machine.values, root, budget });
                }
                Err(why) => return Err(format!("at byte {offset} the pickle {why}")),
            }
        }
        Err(format!("the pickle is over the limit of {INSTRUCTION_LIMIT} instructions"))
    }

    /// `T` must not be a recursive type: its depth is all that bounds the recursion.
    pub(super) fn read<T: Deserialize<'a>>(&self) -> Result<T, String> {
        T::deserialize(Reader { pickle: self, value: self.root }).map_err(|error| error.to_string())
    }
}

const CUT_OFF: &str = "is cut off";
const MALFORMED: &str = "is malformed";

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    values: Vec<Value<'a>>,
    stack: Vec<u32>,
    /// The height of the stack at each mark.
    marks: Vec<usize>,
    memo: HashMap<u64, u32>,
}

type Outcome<T> = Result<T, &'static str>;

impl<'a> Machine<'a> {
    /// Follows one instruction, named as in Python's `pickletools`. The last gives the result.
    fn step(&mut self) -> Outcome<Option<u32>> {
        let value = match self.take(1)?[0] {
            b'N' => Value::None,
            code @ (0x88 | 0x89) => Value::Bool(code == 0x88),
            b'K' => Value::Int(self.unsigned(1)? as i64), // BININT1
            b'M' => Value::Int(self.unsigned(2)? as i64), // BININT2
            b'J' => Value::Int(self.signed(4)?),          // BININT
            0x8a => Value::Int(self.unsigned(1).and_then(|width| self.signed(width))?), // LONG1
            b'G' => Value::Float(f64::from_bits(self.unsigned(8)?.swap_bytes())), // BINFLOAT
            0x8c => self.text(1)?,                        // SHORT_BINUNICODE
            b'X' => self.text(4)?,                        // BINUNICODE
            0x8d => self.text(8)?,                        // BINUNICODE8
            b']' | b')' => Value::List(Vec::new()),       // EMPTY_LIST, EMPTY_TUPLE
            b'}' => Value::Dict(Vec::new()),              // EMPTY_DICT
            b'l' | b't' => Value::List(self.pop_marked()?), // LIST, TUPLE
            code @ 0x85..=0x87 => Value::List(self.pop(usize::from(code - 0x84))?), // TUPLE1 to TUPLE3
            b'.' => return self.top().map(Some),          // STOP
            code => return self.rearrange(code).map(|()| None),
        };
        self.stack.push(u32::try_from(self.values.len()).map_err(|_| "is too large")?);
        self.values.push(value);
        Ok(None)
    }

    /// The instructions that make no new value.
    fn rearrange(&mut self, code: u8) -> Outcome<()> {
        match code {
            0x80 => _ = self.take(1)?,                 // PROTO
            0x95 => _ = self.take(8)?,                 // FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            b'a' | b'e' | b's' | b'u' => {
                // APPEND, APPENDS, SETITEM, SETITEMS
                let items = match code {
                    b'a' => self.pop(1),
                    b's' => self.pop(2),
                    _ => self.pop_marked(),
                }?;
                let target = self.top()?;
                match (&mut self.values[target as usize], code) {
                    (Value::List(list), b'a' | b'e') => list.extend(items),
                    (Value::Dict(dict), b's' | b'u') if items.len() % 2 == 0 => dict.extend(items),
                    _ => return Err(MALFORMED),
                }
            }
            b'q' | b'r' | 0x94 => {
                // BINPUT, LONG_BINPUT, MEMOIZE
                let key = match code {
                    b'q' => self.unsigned(1)?,
                    b'r' => self.unsigned(4)?,
                    _ => self.memo.len() as u64,
                };
                self.memo.insert(key, self.top()?);
            }
            b'h' | b'j' => {
                // BINGET, LONG_BINGET
                let key = self.unsigned(if code == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).ok_or(MALFORMED)?);
            }
            _ => return Err("holds something other than plain data, which a dump never does; nothing of it was run"),
        }
        Ok(())
    }

    fn take(&mut self, count: u64) -> Outcome<&'a [u8]> {
        self.rest.split_off(..usize::try_from(count).map_err(|_| CUT_OFF)?).ok_or(CUT_OFF)
    }

    fn unsigned(&mut self, width: u64) -> Outcome<u64> {
        Ok(self.take(width)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    fn signed(&mut self, width: u64) -> Outcome<i64> {
        let unused = 64u64.checked_sub(8 * width).ok_or("holds a number of more than 64 bits")?;
        Ok(if width == 0 { 0 } else { (self.unsigned(width)? << unused) as i64 >> unused })
    }

    fn text(&mut self, width: u64) -> Outcome<Value<'a>> {
        let length = self.unsigned(width)?;
        std::str::from_utf8(self.take(length)?).map(Value::Text).map_err(|_| "holds text that is not UTF-8")
    }

    fn top(&self) -> Outcome<u32> {
        self.stack.last().copied().ok_or(MALFORMED)
    }

    fn pop(&mut self, count: usize) -> Outcome<Vec<u32>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or(MALFORMED)?))
    }

    fn pop_marked(&mut self) -> Outcome<Vec<u32>> {
        let mark = self.marks.pop().ok_or(MALFORMED)?;
        self.pop(self.stack.len().checked_sub(mark).ok_or(MALFORMED)?)
    }
}

/// One value of a pickle, for serde.
#[derive(Clone, Copy)]
struct Reader<'p, 'a> {
    pickle: &'p Pickle<'a>,
    value: u32,
}

impl<'a> Deserializer<'a> for Reader<'_, 'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let Self { pickle, value } = self;
        let value = &pickle.values[value as usize];
        let cost = match value {
            Value::Text(text) => 1 + text.len() / 8,
            Value::List(items) | Value::Dict(items) => 1 + items.len(),
            _ => 1,
        };
        let left = pickle.budget.get().checked_sub(cost);
        pickle.budget.set(left.ok_or_else(|| Error::custom("the pickle repeats itself more than any dump does"))?);
        let reader = |value: &u32| Self { pickle, value: *value };
        match value {
            Value::None => visitor.visit_unit(),
            Value::Bool(truth) => visitor.visit_bool(*truth),
            Value::Int(number) => visitor.visit_i64(*number),
            Value::Float(number) => visitor.visit_f64(*number),
            Value::Text(text) => visitor.visit_borrowed_str(text),
            Value::List(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(reader))),
            Value::Dict(items) => {
                let pairs = items.chunks_exact(2).map(|pair| (reader(&pair[0]), reader(&pair[1])));
                visitor.visit_map(MapDeserializer::new(pairs))
            }
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.pickle.values[self.value as usize] {
            Value::None => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier
    }
}

impl<'a> IntoDeserializer<'a, Error> for Reader<'_, 'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn read<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, String> {
        Pickle::parse(bytes)?.read()
    }

    #[test]
    fn reads_what_python_writes() {
        // pickle.dumps({"a": [-1, 300, 2**40, -2**40], "b": None}, protocol=4)
        let bytes = b"\x80\x04\x95)\0\0\0\0\0\0\0}\x94(\x8c\x01a\x94]\x94(J\xff\xff\xff\xffM,\x01\
            \x8a\x06\0\0\0\0\0\x01\x8a\x06\0\0\0\0\0\xffe\x8c\x01b\x94Nu.";
        let expected = BTreeMap::from([("a", Some(vec![-1i64, 300, 1 << 40, -(1 << 40)])), ("b", None)]);
        assert_eq!(read(bytes), Ok(expected));
        for end in 0..bytes.len() {
            assert!(Pickle::parse(&bytes[..end]).is_err_and(|why| why.contains("cut off")));
        }
    }

    #[test]
    fn refuses_to_call_anything() {
        // pickle.dumps(range(1), protocol=2) begins so.
        assert!(
            read::<()>(b"\x80\x02c__builtin__\nxrange\n").unwrap_err().contains("at byte 2 the pickle holds something")
        );
    }

    #[test]
    fn survives_deep_nesting_and_sharing() {
        let deep = [&b"]"[..], &[0x85; 1_000_000], b"."].concat();
        assert!(read::<Vec<Vec<u8>>>(&deep).is_err());
        assert!(read::<serde::de::IgnoredAny>(&deep).is_ok());

        let wide = [&b"(("[..], &b"K\0".repeat(10_000), b"lq\0", &b"h\0".repeat(10_000), b"l."].concat();
        assert!(read::<Vec<Vec<u8>>>(&wide).unwrap_err().contains("repeats itself"));
    }
}
