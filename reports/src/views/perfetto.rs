//! The timeline in the JSON trace format that Perfetto reads, written event by event.
//!
//! Perfetto drops slices that partly overlap on a thread, so times are written exactly, and a
//! stream whose ops run side by side gets further threads.

use std::fmt::{self, Display};
use std::io::{self, Write};

use debubble_sim::{Nanos, OpId, OpKind, WorkerId};
use serde_json::{Map, Value, json};

use super::scene::{Item, Scene, Stall};
use super::{Picture, printable, words};

/// Perfetto writes an id after each name. Four digits are not taken for a part of a worker's number.
const FIRST_ID: usize = 1000;

/// A time in microseconds, to the nanosecond.
struct Micros(Nanos);

impl Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0.0 / 1000, self.0.0 % 1000)
    }
}

impl Picture<'_> {
    /// Writes a trace for Perfetto: a process for each worker, a thread for each stream, an arrow
    /// for each message, and memory as counters.
    pub fn write_perfetto(&self, out: &mut dyn Write) -> io::Result<()> {
        let about = json!({"format": "debubble-trace", "version": 1, "title": printable(&self.title)});
        write!(out, r#"{{"displayTimeUnit":"ns","otherData":{about},"traceEvents":["#)?;
        let mut trace = Trace { out, separator: "", process: 0, thread: FIRST_ID, first_flow: 0 };
        for scene in self.scenes() {
            trace.scene(&scene)?;
            trace.first_flow += scene.program.op_count();
        }
        writeln!(out, "\n]}}")
    }
}

struct Trace<'a> {
    out: &'a mut dyn Write,
    separator: &'static str,
    /// The current process and thread. They share one count, as Perfetto merges equal numbers.
    process: usize,
    thread: usize,
    /// An arrow's number is this plus the id of the op that it leaves.
    first_flow: usize,
}

impl Trace<'_> {
    fn event(&mut self, phase: char, fields: fmt::Arguments<'_>) -> io::Result<()> {
        let (separator, process, thread) = (std::mem::replace(&mut self.separator, ","), self.process, self.thread);
        write!(self.out, "{separator}\n{{\"ph\":\"{phase}\",\"pid\":{process},\"tid\":{thread},{fields}}}")
    }

    /// Starts the next process or thread, which sorts after those before it.
    fn begin(&mut self, what: &str, name: &str) -> io::Result<()> {
        self.thread += 1;
        let index = self.thread;
        if what == "process" {
            self.process = index;
        }
        self.event('M', format_args!(r#""name":"{what}_name","args":{}"#, json!({"name": name})))?;
        self.event('M', format_args!(r#""name":"{what}_sort_index","args":{{"sort_index":{index}}}"#))
    }

    fn scene(&mut self, scene: &Scene<'_>) -> io::Result<()> {
        let mut is_critical = vec![false; scene.program.op_count()];
        if scene.stall.is_none() {
            scene.timeline.critical_path().into_iter().for_each(|op| is_critical[op.index()] = true);
        }
        for worker in &scene.workers {
            let separator = if scene.title.is_empty() { "" } else { ": " };
            self.begin("process", &format!("{}{separator}worker {worker}", scene.title))?;
            self.memory(scene, *worker)?;
            for track in scene.exact(*worker) {
                self.begin("thread", &track.name)?;
                track.items.iter().try_for_each(|item| self.op(scene, item, is_critical[item.op.index()]))?;
            }
            scene.shown_stall().into_iter().try_for_each(|stall| self.stuck(scene, stall, *worker))?;
        }
        Ok(())
    }

    fn op(&mut self, scene: &Scene<'_>, item: &Item, is_critical: bool) -> io::Result<()> {
        let op = scene.program.op(item.op);
        let mut args = json!({"about": words::about(op, scene.program)});
        if let Some(action) = op.actions().next() {
            (args["stage"], args["microbatch"]) = (action.stage.into(), action.microbatch.into());
        }
        if let Some(span) = scene.timeline.span(item.op).filter(|_| op.kind().communicates()) {
            (args["bytes"], args["waited_ns"]) = (op.bytes().0.into(), (span.start - span.ready).0.into());
        }
        if is_critical {
            args["critical"] = true.into();
        }
        self.slice(op.kind().name(), &words::name(op), item, &args)?;

        let partner = scene.timeline.graph().partner(item.op).filter(|partner| scene.has_exact(*partner));
        match (op.kind(), partner) {
            (OpKind::Send(_), Some(_)) => self.arrow('s', item.op, item.start),
            // Perfetto drops an arrow unless it arrives strictly after it leaves.
            (OpKind::Recv(_), Some(send)) => self.arrow('f', send, item.end - Nanos(1)),
            _ => Ok(()),
        }
    }

    fn slice(&mut self, category: &str, name: &str, item: &Item, args: &Value) -> io::Result<()> {
        let (name, start, time) = (json!(name), Micros(item.start), Micros(item.end - item.start));
        self.event('X', format_args!(r#""cat":"{category}","name":{name},"ts":{start},"dur":{time},"args":{args}"#))
    }

    /// One end of a message's arrow. Stamped at a slice's very end it would attach to the next slice.
    fn arrow(&mut self, phase: char, from: OpId, time: Nanos) -> io::Result<()> {
        let (id, time) = (self.first_flow + from.index(), Micros(time));
        let binding = if phase == 'f' { r#","bp":"e""# } else { "" };
        self.event(phase, format_args!(r#""cat":"message","name":"message","id":{id},"ts":{time}{binding}"#))
    }

    /// A counter for each part that the worker ever holds, and one for their sum.
    fn memory(&mut self, scene: &Scene<'_>, worker: WorkerId) -> io::Result<()> {
        let mut before = [0; 6];
        for sample in scene.memory(worker) {
            let parts = sample.held.parts().into_iter().chain([("total", sample.held.total())]);
            let changed = parts.zip(&mut before).filter(|((_, now), before)| now.0 != **before);
            let changes: Map<String, Value> = changed
                .map(|((part, now), before)| {
                    *before = now.0;
                    (part.to_owned(), now.0.into())
                })
                .collect();
            if !changes.is_empty() {
                let (time, changes) = (Micros(sample.time), Value::from(changes));
                self.event('C', format_args!(r#""name":"memory","ts":{time},"args":{changes}"#))?;
            }
        }
        Ok(())
    }

    /// Ops that never end follow the stall, on a thread of their own.
    fn stuck(&mut self, scene: &Scene<'_>, stall: &Stall, worker: WorkerId) -> io::Result<()> {
        if !stall.workers[&worker].is_empty() {
            self.begin("thread", "stuck")?;
        }
        for stuck in &stall.workers[&worker] {
            let op = scene.program.op(stuck.op);
            let mut args = json!({"about": words::about(op, scene.program), "in_cycle": stuck.is_marked});
            if let Some(next) = stuck.waits_for.map(|next| scene.program.op(next)) {
                args["waits_for"] = format!("{} on worker {}", words::name(next), next.worker()).into();
            }
            self.slice("stuck", &words::name(op), &scene.stuck_item(stuck), &args)?;
        }
        Ok(())
    }
}
