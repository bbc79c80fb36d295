//! Which layers a flag such as `--moe-layer-freq` picks: a period, or a Python expression such as `[0]*3+[1]*58`.

use debubble_model::architecture::MOST_LAYERS;

const MOST_DEPTH: usize = 16;

/// `every` says whether a layer, counted from 0, is picked by a period.
pub(super) fn layers(text: &str, count: usize, every: fn(usize, usize) -> bool) -> Result<Vec<bool>, String> {
    let text: String = text.chars().filter(|c| !c.is_whitespace()).collect();
    let mut parser = Parser(&text);
    match parser.sum(0).filter(|_| parser.0.is_empty()) {
        Some(Value::Number(period @ 1..)) => Ok((0..count).map(|layer| every(layer, period)).collect()),
        Some(Value::List(picked)) if picked.len() == count => Ok(picked),
        Some(Value::List(picked)) => Err(format!("it lists {} layers, and the model has {count}", picked.len())),
        _ => Err(format!(
            "give a period above 0, or a list of at most {MOST_LAYERS} zeros and ones such as [0]*3+[1]*58"
        )),
    }
}

/// The expression for a list, with a term for each run.
pub(super) fn expression(picked: &[bool]) -> String {
    let runs = picked.chunk_by(|a, b| a == b).map(|run| format!("[{}]*{}", u8::from(run[0]), run.len()));
    format!("({})", runs.collect::<Vec<_>>().join("+"))
}

enum Value {
    Number(usize),
    List(Vec<bool>),
}

/// The text that is left.
struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn take(&mut self, symbol: char) -> bool {
        self.0.strip_prefix(symbol).map(|rest| self.0 = rest).is_some()
    }

    fn sum(&mut self, depth: usize) -> Option<Value> {
        let mut sum = self.product(depth)?;
        while self.take('+') {
            sum = match (sum, self.product(depth)?) {
                (Value::Number(a), Value::Number(b)) => Value::Number(a.checked_add(b)?),
                (Value::List(a), Value::List(b)) if a.len() + b.len() <= MOST_LAYERS as usize => {
                    Value::List([a, b].concat())
                }
                _ => return None,
            };
        }
        Some(sum)
    }

    fn product(&mut self, depth: usize) -> Option<Value> {
        let mut product = self.atom(depth)?;
        while self.take('*') {
            product = match (product, self.atom(depth)?) {
                (Value::Number(a), Value::Number(b)) => Value::Number(a.checked_mul(b)?),
                (Value::List(list), Value::Number(times)) | (Value::Number(times), Value::List(list)) => {
                    (list.len().checked_mul(times)? <= MOST_LAYERS as usize).then(|| Value::List(list.repeat(times)))?
                }
                _ => return None,
            };
        }
        Some(product)
    }

    fn atom(&mut self, depth: usize) -> Option<Value> {
        if depth < MOST_DEPTH && self.take('(') {
            return self.sum(depth + 1).filter(|_| self.take(')'));
        }
        if self.take('[') {
            let (items, rest) = self.0.split_once(']')?;
            self.0 = rest;
            let item = |item| ["0", "1"].iter().position(|digit| *digit == item).map(|digit| digit == 1);
            return items.split_terminator(',').map(item).collect::<Option<_>>().map(Value::List);
        }
        let (digits, rest) = self.0.split_at(self.0.find(|c: char| !c.is_ascii_digit()).unwrap_or(self.0.len()));
        self.0 = rest;
        digits.parse().ok().map(Value::Number)
    }
}
