//! The timeline as one HTML page that needs nothing else.
//!
//! The page is a fixed script and the picture as JSON. The script puts names on the page only as
//! text, and a content security policy forbids it the network.

mod data;
mod waits;

use std::io::{self, Write};

use super::scene::Scene;
use super::text::{Markup, shortened};
use super::{Layer, Picture};

/// Browsers cannot load a page of many more ops than this.
const MAX_OPS: usize = 1_500_000;

/// Above so many ops, a page keeps only one of each group of identical workers.
const MAX_OPS_WITH_REPLICAS: usize = 200_000;

const SCRIPTS: [&str; 10] = [
    include_str!("format.js"),
    include_str!("model.js"),
    include_str!("layout.js"),
    include_str!("draw.js"),
    include_str!("lines.js"),
    include_str!("navigate.js"),
    include_str!("details.js"),
    include_str!("overview.js"),
    include_str!("address.js"),
    include_str!("controls.js"),
];

impl Picture<'_> {
    /// Writes a page on which to zoom, pan, ask what an op waited for, and follow a microbatch.
    pub fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut scenes = self.scenes();
        scenes.iter_mut().for_each(Scene::find_identical);
        let mut ops: usize = scenes.iter().map(data::count_ops).sum();
        if ops > MAX_OPS_WITH_REPLICAS && !self.shows(Layer::Replicas) && self.workers.is_none() {
            scenes.iter_mut().for_each(Scene::keep_one_of_each_group);
            ops = scenes.iter().map(data::count_ops).sum();
        }
        if ops > MAX_OPS {
            let advice = "choose a window of time or fewer workers";
            return Err(io::Error::other(format!("{ops} ops are over a page's limit of {MAX_OPS}; {advice}")));
        }
        write!(out, "{}", include_str!("head.html"))?;
        writeln!(out, "<title>{}</title>", Markup(&shortened(&self.title, 300)))?;
        write!(out, "<style>\n{}</style>\n{}", include_str!("style.css"), self.body().map_err(io::Error::other)?)?;
        write!(out, r#"<script id="data" type="application/json">"#)?;
        data::write(self, &scenes, &mut InScript(out))?;
        writeln!(out, "</script>\n<script>\n\"use strict\";\n{}</script>\n</html>", SCRIPTS.join("\n"))
    }

    /// The page's fixed elements, with any heatmap at the end of its header.
    fn body(&self) -> Result<String, std::fmt::Error> {
        let body = include_str!("body.html");
        let Some(heatmap) = &self.overview.heatmap else { return Ok(body.into()) };
        let mut svg = format!(
            r#"<svg viewBox="0 0 1200 {}" width="100%" height="{0}" preserveAspectRatio="xMinYMin" font-size="12" fill="currentColor">"#,
            heatmap.height()
        );
        heatmap.write(&mut svg)?;
        Ok(body.replacen("</header>", &format!("{svg}</svg></header>"), 1))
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
