//! Values that only a real run could tell.
//!
//! Each stands in the text as one character of Unicode's private planes. So it is joined, split and parsed again
//! like any other text, and a word that holds one can say why it is unknown.

const FIRST_MARK: u32 = 0xF_0000;
const MOST_MARKS: usize = 0xFFFE;

/// The causes of the marks.
#[derive(Debug, Default)]
pub(crate) struct Unknowns {
    causes: Vec<String>,
}

impl Unknowns {
    /// A new mark. Past the limit, the last one is used again.
    pub fn mark(&mut self, cause: String) -> char {
        if self.causes.len() < MOST_MARKS {
            self.causes.push(without_marks(&cause));
        }
        char::from_u32(FIRST_MARK + self.causes.len() as u32 - 1).expect("a private plane")
    }

    /// Why `word` is unknown, if it is.
    pub fn cause(&self, word: &str) -> Option<&str> {
        let mark = word.chars().find(|c| is_mark(*c))?;
        Some(
            self.causes
                .get((mark as u32 - FIRST_MARK) as usize)
                .map_or("it holds an unreadable character", |cause| cause),
        )
    }
}

pub(super) fn is_mark(c: char) -> bool {
    c as u32 >= FIRST_MARK
}

pub(crate) fn is_known(word: &str) -> bool {
    !word.contains(is_mark)
}

pub(crate) fn without_marks(word: &str) -> String {
    word.replace(is_mark, "")
}
