//! The plans on the CPU. Each op takes effect at a random instant of its simulated span, so memory that is
//! reused too early, or read before it is filled, spoils the result.

use std::collections::HashMap;

use debubble_sim::{Assumptions, Collective, Graph, Nanos, OpId, OpKind, OpRef, Program};

use super::super::network::{ROWS, WIDTH};
use super::super::pass::{Constants, Kernel, Pass};
use super::super::plan::WorkerPlan;
use super::super::setup::TrainSetup;
use super::super::shape::TrainingShape;
use crate::replay::readings::Trained;

struct Machine {
    plans: Vec<WorkerPlan>,
    memories: Vec<Vec<f32>>,
}

pub(super) fn train(program: &Program, setup: &TrainSetup, steps: u32) -> Trained {
    let shape = TrainingShape::of(program).unwrap();
    let plans: Vec<WorkerPlan> =
        program.workers().map(|worker| WorkerPlan::new(program, &shape, setup, worker).unwrap()).collect();
    let memory =
        |plan: &WorkerPlan| [plan.resident.clone(), vec![f32::NAN; plan.floats - plan.resident.len()]].concat();
    let mut machine = Machine { memories: plans.iter().map(memory).collect(), plans };

    let mut program = program.clone();
    program.stretch_transfers(|_| Nanos::from_micros(300)).unwrap();
    let graph = Graph::new(&program, Assumptions::default());
    let (timeline, mut meetings, mut random) = (graph.simulate(), meetings(&program), fastrand::Rng::with_seed(7));
    for step in 1..=steps {
        let constants = Constants::new(shape.network, setup.optimizer, step);
        meetings.sort_by_cached_key(|ops| {
            let span = timeline.span(ops[0].id()).expect("the program completes");
            (random.u64(span.start.0..span.end.0.max(span.start.0 + 1)), ops[0].id())
        });
        for ops in &meetings {
            machine.compute(ops[0].worker().index(), Some(ops[0].id()), constants);
            machine.carry(ops);
        }
        (0..program.worker_count()).for_each(|worker| machine.compute(worker, None, constants));
    }
    let workers = machine.plans.iter().zip(&machine.memories).map(|(plan, memory)| plan.read(memory)).collect();
    Trained { steps, workers }
}

/// The ops that act together, by worker. A compute op is alone.
fn meetings(program: &Program) -> Vec<Vec<OpRef<'_>>> {
    let (mut turns, mut meetings) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    let mut alone = Vec::new();
    for op in program.ops() {
        let ends = match op.kind() {
            OpKind::Send(peer) => Some((op.worker(), peer)),
            OpKind::Recv(peer) => Some((peer, op.worker())),
            OpKind::Collective(_) => None,
            _ => {
                alone.push(vec![op]);
                continue;
            }
        };
        let turn = turns.entry((op.worker(), op.comm(), ends)).and_modify(|turn| *turn += 1).or_insert(0);
        meetings.entry((op.comm(), ends, *turn)).or_default().push(op);
    }
    alone.extend(meetings.into_values());
    alone.sort_by_key(|ops| ops[0].id());
    alone
}

impl Machine {
    fn compute(&mut self, worker: usize, op: Option<OpId>, constants: Constants) {
        let plan = &self.plans[worker];
        for pass in &plan.passes[plan.passes_of.get(&op).cloned().unwrap_or_default()] {
            (0..pass.floats as usize).for_each(|i| run(pass, i, &mut self.memories[worker], constants));
        }
    }

    fn carry(&mut self, ops: &[OpRef<'_>]) {
        let transfer = |op: &OpRef<'_>| self.plans[op.worker().index()].transfers.get(&op.id()).copied();
        let Some(transfers) = ops.iter().map(transfer).collect::<Option<Vec<_>>>() else { return };
        let (kind, floats) = (ops[0].kind(), transfers[0].floats);
        let shard = floats / ops.len();
        let read = if kind == OpKind::Collective(Collective::AllGather) { shard } else { floats };
        let inputs: Vec<Vec<f32>> = (ops.iter().zip(&transfers))
            .filter_map(|(op, transfer)| Some(self.memories[op.worker().index()][transfer.input?..][..read].to_vec()))
            .collect();
        let sum: Vec<f32> = (0..read).map(|i| inputs.iter().map(|input| input[i]).sum()).collect();
        let root = ops.iter().position(|op| op.root() == Some(op.worker()));
        for (rank, (op, transfer)) in ops.iter().zip(&transfers).enumerate() {
            let result = match kind {
                OpKind::Collective(Collective::AllGather) => &inputs.concat(),
                OpKind::Collective(Collective::ReduceScatter) => &sum[rank * shard..][..shard],
                OpKind::Collective(Collective::Broadcast) => &inputs[root.unwrap()],
                OpKind::Collective(Collective::Reduce) if root != Some(rank) => continue,
                _ => &sum,
            };
            if let Some(output) = transfer.output {
                self.memories[op.worker().index()][output..][..result.len()].copy_from_slice(result);
            }
        }
    }
}

/// One element of a pass, as `kernels.cu` computes it.
fn run(pass: &Pass, i: usize, m: &mut [f32], k: Constants) {
    let [a, b, c, d] = pass.operands.map(|operand| operand as usize);
    let (row, column) = (i / WIDTH, i % WIDTH);
    match pass.kernel {
        Kernel::Copy => m[b + i] = m[a + i],
        Kernel::Add => m[b + i] += m[a + i],
        Kernel::Hidden => {
            let products = (0..WIDTH).map(|j| m[b + row * WIDTH + j] * m[a + j * WIDTH + column]);
            m[c + i] = m[a + WIDTH * WIDTH + column] + products.sum::<f32>();
            m[d + i] = 1.0 / (1.0 + (-m[c + i]).exp());
        }
        Kernel::Output => m[d + i] = m[a + i] + k.branch * m[b + i] * m[c + i],
        Kernel::Loss => m[c + i] = k.loss_scale * (m[a + i] - m[b + i]),
        Kernel::HiddenGradient => m[d + i] = k.branch * m[a + i] * m[c + i] * (1.0 + m[b + i] * (1.0 - m[c + i])),
        Kernel::InputGradient => {
            m[d + i] = m[b + i] + (0..WIDTH).map(|j| m[c + row * WIDTH + j] * m[a + column * WIDTH + j]).sum::<f32>();
        }
        Kernel::WeightGradient => {
            let input = |j: usize| if row < WIDTH { m[a + j * WIDTH + row] } else { 1.0 };
            m[c + i] += (0..ROWS).map(|j| input(j) * m[b + j * WIDTH + column]).sum::<f32>();
        }
        Kernel::Update => {
            let gradient = std::mem::take(&mut m[b + i]);
            m[c + i] = k.first_decay * m[c + i] + k.first_gain * gradient;
            m[d + i] = k.second_decay * m[d + i] + k.second_gain * gradient * gradient;
            m[a + i] -= k.learning_rate * m[c + i] / (k.second_scale * m[d + i].sqrt() + k.epsilon);
        }
    }
}
