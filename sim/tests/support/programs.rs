//! Random programs. Each is one global sequence of steps dealt out to the workers, so it is safe by
//! construction under every assumption: the earliest unfinished step can always run.

use debubble_sim::{Program, ProgramFile};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

/// A program as JSON, which is easy to damage.
#[derive(Clone, Debug)]
pub struct Draft {
    pub workers: Vec<Vec<Value>>,
}

impl Draft {
    pub fn program(&self) -> Program {
        let everyone: Vec<usize> = (0..self.workers.len()).collect();
        let text = json!({"version": 1, "comms": {"other": everyone}, "workers": self.workers}).to_string();
        ProgramFile::parse(&text).unwrap().program
    }

    /// The worker and the position of one call that `is_wanted`, if there is any.
    pub fn pick(&self, choice: Index, is_wanted: impl Fn(&Value) -> bool) -> Option<(usize, usize)> {
        let places = self
            .workers
            .iter()
            .enumerate()
            .flat_map(|(worker, ops)| (0..ops.len()).map(move |position| (worker, position)));
        let wanted: Vec<_> = places.filter(|(worker, position)| is_wanted(&self.workers[*worker][*position])).collect();
        (!wanted.is_empty()).then(|| *choice.get(&wanted))
    }

    /// Swaps pairs of calls within workers, which may or may not break it.
    pub fn shuffle(mut self, swaps: &[(Index, Index)]) -> Self {
        for (one, other) in swaps {
            if let Some((worker, position)) = self.pick(*one, |_| true) {
                let ops = &mut self.workers[worker];
                let other = other.index(ops.len());
                ops.swap(position, other);
            }
        }
        self
    }
}

#[derive(Clone, Debug)]
struct Transfer {
    sender: usize,
    hop: usize,
    bytes: u64,
    time: String,
}

#[derive(Clone, Debug)]
enum Step {
    Local(usize, Value),
    Message(Transfer),
    Exchange(Vec<Transfer>),
    Collective(&'static str, usize, Vec<String>),
}

fn time() -> impl Strategy<Value = String> {
    (1..400u32).prop_map(|micros| format!("{micros}us"))
}

fn stream() -> impl Strategy<Value = &'static str> {
    select(&["compute", "a", "b"][..])
}

fn local() -> impl Strategy<Value = Value> {
    let event = || select(&["e", "f"][..]);
    prop_oneof![
        6 => (time(), stream()).prop_map(|(time, stream)| json!({"op": "compute", "time": time, "stream": stream})),
        4 => (event(), stream()).prop_map(|(event, stream)| json!({"op": "record", "event": event, "stream": stream})),
        4 => (event(), stream()).prop_map(|(event, stream)| json!({"op": "wait", "event": event, "stream": stream})),
        1 => time().prop_map(|time| json!({"op": "host", "time": time})),
        1 => prop_oneof![
            Just(json!({"op": "sync"})),
            event().prop_map(|event| json!({"op": "sync", "event": event})),
            stream().prop_map(|stream| json!({"op": "sync", "stream": stream})),
        ],
    ]
}

fn step(workers: usize) -> impl Strategy<Value = Step> {
    let transfer = move || {
        (0..workers, 1..workers, select(&[0, 1000, 3000, 100_000][..]), time())
            .prop_map(|(sender, hop, bytes, time)| Transfer { sender, hop, bytes, time })
    };
    let collective = select(&["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce"][..]);
    prop_oneof![
        8 => (0..workers, local()).prop_map(|(worker, op)| Step::Local(worker, op)),
        5 => transfer().prop_map(Step::Message),
        1 => prop::collection::vec(transfer(), 1..5).prop_map(Step::Exchange),
        1 => (collective, 0..workers, prop::collection::vec(time(), workers)).prop_map(|(op, root, times)| Step::Collective(op, root, times)),
    ]
}

pub fn safe_draft() -> impl Strategy<Value = Draft> {
    (2..5usize).prop_flat_map(|workers| {
        let placed = (step(workers), select(&["world", "other"][..]), prop::collection::vec(stream(), workers));
        prop::collection::vec(placed, 1..30).prop_map(move |steps| {
            let mut draft = Draft { workers: vec![Vec::new(); workers] };
            for (number, (step, comm, streams)) in steps.into_iter().enumerate() {
                for (worker, mut op) in deal(step, number, workers) {
                    if op.get("data").is_some() || op["op"] == "group" {
                        (op["comm"], op["stream"]) = (json!(comm), json!(streams[worker]));
                    }
                    draft.workers[worker].push(op);
                }
            }
            draft
        })
    })
}

/// A safe draft with up to three swaps.
pub fn any_draft() -> impl Strategy<Value = Draft> {
    (safe_draft(), prop::collection::vec(any::<(Index, Index)>(), 0..4))
        .prop_map(|(draft, swaps)| draft.shuffle(&swaps))
}

/// Each worker's part in a step.
fn deal(step: Step, number: usize, workers: usize) -> Vec<(usize, Value)> {
    let ends = |(index, Transfer { sender, hop, bytes, time }): (usize, Transfer)| {
        let (receiver, data) = ((sender + hop) % workers, format!("m{number}.{index}"));
        [
            (sender, json!({"op": "send", "peer": receiver, "data": data, "bytes": bytes, "time": time})),
            (receiver, json!({"op": "recv", "peer": sender, "data": data, "bytes": bytes})),
        ]
    };
    match step {
        Step::Local(worker, op) => vec![(worker, op)],
        Step::Message(transfer) => ends((0, transfer)).into(),
        Step::Exchange(transfers) => {
            let all: Vec<_> = transfers.into_iter().enumerate().flat_map(ends).collect();
            let members =
                |worker| all.iter().filter(|(owner, _)| *owner == worker).map(|(_, op)| op).collect::<Vec<_>>();
            (0..workers).map(|worker| (worker, json!({"op": "group", "ops": members(worker)}))).collect()
        }
        Step::Collective(kind, root, times) => {
            let member = |time| {
                let mut op = json!({"op": kind, "data": format!("c{number}"), "bytes": 4096, "time": time});
                if matches!(kind, "broadcast" | "reduce") {
                    op["root"] = json!(root);
                }
                op
            };
            times.into_iter().map(member).enumerate().collect()
        }
    }
}
