//! The timeline as one HTML page that needs nothing else.
//!
//! The page is a fixed script and the picture as JSON. The script puts names on the page only as
//! text, and a content security policy forbids it the network.

mod data;
mod waits;

use std::io::{self, Write};

use super::Picture;
use super::text::{Markup, shortened};

/// Browsers cannot load a page of many more ops than this.
const MOST_OPS: usize = 1_500_000;

const SCRIPTS: [&str; 3] = [include_str!("model.js"), include_str!("draw.js"), include_str!("controls.js")];

impl Picture<'_> {
    /// Writes a page on which to zoom, pan, ask what an op waited for, and follow a microbatch.
    pub fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        let scenes = self.scenes();
        let ops: usize = scenes.iter().map(data::count_ops).sum();
        if ops > MOST_OPS {
            let advice = "choose a window of time or fewer workers";
            return Err(io::Error::other(format!("{ops} ops are over a page's limit of {MOST_OPS}; {advice}")));
        }
        write!(out, "{}", include_str!("head.html"))?;
        writeln!(out, "<title>{}</title>", Markup(&shortened(&self.title, 300)))?;
        write!(out, "<style>\n{}</style>\n{}", include_str!("style.css"), include_str!("body.html"))?;
        write!(out, r#"<script id="data" type="application/json">"#)?;
        data::write(self, &scenes, &mut InScript(out))?;
        writeln!(out, "</script>\n<script>\n\"use strict\";\n{}</script>\n</html>", SCRIPTS.join("\n"))
    }
}

/// Passes JSON on without `<`, which alone can end a script element.
struct InScript<'a>(&'a mut dyn Write);

impl Write for InScript<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for (index, part) in bytes.split(|byte| *byte == b'<').enumerate() {
            if index > 0 {
                self.0.write_all(br"\u003c")?;
            }
            self.0.write_all(part)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
