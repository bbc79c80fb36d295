//! The NCCL ranks of one child process, and their communicators.

use std::collections::HashMap;
use std::sync::mpsc;
use std::{env, thread};

use cudarc::driver::DevicePtr;
use debubble_sim::WorkerId;
use debubble_sim::internal::LinkOp;

use super::api::{Communicator, FLOAT_BYTES, Nccl, Request};
use super::placement::{Assignment, Sharing};
use super::protocol::{Command, Connection, ConnectionBatch, NewComm, Slot};
use crate::child::Parent;
use crate::cuda::{Gpu, GpuError};
use crate::replay::compute::WorkLoader;
use crate::replay::stream::{Module, Stream};

/// NCCL takes its settings only from the environment. This never runs in the caller's process.
fn set_variable(name: &'static str, value: &str) {
    // SAFETY: this child's other threads wait on sockets, or are CUDA's and NCCL's, and idle.
    unsafe { env::set_var(name, value) };
}

/// One worker's NCCL.
pub(super) struct Rank {
    pub worker: WorkerId,
    pub nccl: Nccl,
    /// Each with this worker's rank in it.
    pub comms: HashMap<Slot, (Communicator, usize)>,
}

/// What a process keeps from program to program.
pub(super) struct LocalRanks {
    pub loader: WorkLoader,
    pub module: Module,
    /// At least one for each rank.
    pub streams: Vec<Stream>,
    pub ranks: Vec<Rank>,
}

impl LocalRanks {
    pub fn open(assignment: &Assignment, parent: &Parent<Command>) -> Result<Self, GpuError> {
        // With a GPU each, the user's own settings come first.
        let shares_gpu = assignment.sharing != Sharing::GpuEach;
        let settings = assignment.nccl_settings().into_iter();
        settings
            .filter(|(name, _)| shares_gpu || env::var_os(name).is_none())
            .for_each(|(name, value)| set_variable(name, value));
        parent.report_activity("opening the GPU and NCCL");
        let first = Nccl::load()?;
        let (gpu, copies) = thread::scope(|scope| {
            let copies = scope
                .spawn(|| assignment.workers[1..].iter().map(|_| first.duplicate()).collect::<Result<Vec<_>, _>>());
            (Gpu::open_device(assignment.gpu), copies.join().expect("a panic ends the process"))
        });
        let gpu = gpu?;
        let instances = std::iter::once(first).chain(copies?);
        let rank = |(worker, nccl): (&u32, Nccl)| Rank { worker: WorkerId(*worker), nccl, comms: HashMap::new() };
        let ranks = assignment.workers.iter().zip(instances).map(rank).collect();
        let mut local = Self { module: Module::new(&gpu)?, loader: WorkLoader::new(gpu), streams: Vec::new(), ranks };
        local.stream(local.ranks.len() - 1)?;
        for rank in local.ranks.iter().filter(|_| shares_gpu) {
            // NCCL refuses two ranks on one GPU of one host.
            set_variable("NCCL_HOSTID", &format!("debubble-worker-{}", rank.worker));
            if local.ranks.len() > 1 {
                parent.report_activity(format!("starting worker {}'s copy of NCCL", rank.worker));
                local.start_alone(rank)?;
            }
        }
        Ok(local)
    }

    /// An instance of NCCL keeps the host's name that it finds when it makes its first communicator.
    /// A message to itself then loads its kernel while no other rank's can be spinning.
    fn start_alone(&self, rank: &Rank) -> Result<(), GpuError> {
        self.enter()?;
        let comm = rank.nccl.join(&rank.nccl.new_id()?, 0, 1)?;
        let stream = &self.streams[0].cuda;
        let scratch = stream.alloc_zeros::<f32>(2)?;
        let (input, bytes) = (scratch.device_ptr(stream).0, FLOAT_BYTES);
        let requests =
            [Request::Send { peer: 0, input, bytes }, Request::Recv { peer: 0, output: input + bytes, bytes }];
        // SAFETY: the scratch has both floats, and outlives the wait for the stream.
        unsafe { comm.post(&requests, stream) }?;
        Ok(stream.synchronize()?)
    }

    pub fn stream(&mut self, index: usize) -> Result<Stream, GpuError> {
        while self.streams.len() <= index {
            self.streams.push(self.module.with_kernels(self.loader.gpu.context.new_stream()?)?);
        }
        Ok(self.streams[index].clone())
    }

    /// Gives the calling thread the context by which NCCL knows its GPU.
    pub fn enter(&self) -> Result<(), GpuError> {
        Ok(self.loader.gpu.context.bind_to_thread()?)
    }

    pub fn join(&mut self, comm: &NewComm, parent: &Parent<Command>) {
        let place_of = |rank: &Rank| comm.members.binary_search(&rank.worker.0).ok();
        if !self.ranks.iter().any(|rank| place_of(rank).is_some()) {
            return;
        }
        parent.report_activity(format!("making a communicator of workers {:?} (ncclCommInitRank)", comm.members));
        let joined = self.on_each_rank(parent, |_, rank| {
            place_of(rank).map(|place| Ok((rank.nccl.join(&comm.id, place, comm.members.len())?, place))).transpose()
        });
        for (rank, joined) in self.ranks.iter_mut().zip(joined) {
            rank.comms.extend(joined.map(|joined| (comm.slot, joined)));
        }
    }

    /// Makes a first call over these connections, on scratch memory.
    pub fn connect(&self, call: &ConnectionBatch, parent: &Parent<Command>) -> Result<(), GpuError> {
        let Some(first) =
            call.first().filter(|connection| self.ranks.iter().any(|it| it.comms.contains_key(&connection.slot())))
        else {
            return Ok(());
        };
        let floats = match *first {
            Connection::Channel { slot, .. } => {
                parent.report_activity(format!("connecting the channels of communicator {slot}"));
                call.len() as u64
            }
            Connection::Collective { slot, operation, floats } => {
                parent.report_activity(format!("connecting communicator {slot} for {operation}"));
                floats
            }
        };
        let stream = &self.streams[0].cuda;
        let scratch = stream.alloc_zeros::<f32>(2 * floats as usize * self.ranks.len())?;
        stream.synchronize()?;
        let (base, length) = (scratch.device_ptr(stream).0, floats * FLOAT_BYTES);
        self.on_each_rank(parent, |index, rank| {
            let Some((comm, own)) = rank.comms.get(&first.slot()) else { return Ok(()) };
            let input = base + 2 * index as u64 * length;
            let requests = first_requests(call, *own, input, input + length);
            let stream = &self.streams[index].cuda;
            // SAFETY: each rank has an input and an output of `floats` in the scratch, which outlives the wait.
            unsafe { comm.post(&requests, stream) }?;
            Ok(stream.synchronize()?)
        });
        Ok(())
    }

    /// Ranks wait for each other inside NCCL, so each needs a thread, and one that fails cannot wait for the rest.
    fn on_each_rank<T: Send>(
        &self,
        parent: &Parent<Command>,
        task: impl Fn(usize, &Rank) -> Result<T, GpuError> + Sync,
    ) -> Vec<T> {
        let (context, task, (sender, results)) = (&self.loader.gpu.context, &task, mpsc::channel());
        thread::scope(|scope| {
            for (index, rank) in self.ranks.iter().enumerate() {
                let sender = sender.clone();
                let run = move || context.bind_to_thread().map_err(GpuError::from).and_then(|()| task(index, rank));
                scope.spawn(move || _ = sender.send((index, run())));
            }
            let succeed = |(index, result): (usize, Result<T, GpuError>)| {
                (index, result.unwrap_or_else(|error| parent.fail(error)))
            };
            let mut done: Vec<_> = results.iter().take(self.ranks.len()).map(succeed).collect();
            done.sort_by_key(|(index, _)| *index);
            done.into_iter().map(|(_, result)| result).collect()
        })
    }
}

/// The part of rank `own` in a connection. A float over a channel connects it for any size.
fn first_requests(call: &ConnectionBatch, own: usize, input: u64, output: u64) -> Vec<Request> {
    let request = |(index, connection): (u64, &Connection)| match *connection {
        Connection::Channel { from, to, .. } if from == own => {
            Some(Request::Send { peer: to, input, bytes: FLOAT_BYTES })
        }
        Connection::Channel { from, to, .. } if to == own => {
            Some(Request::Recv { peer: from, output: output + index * FLOAT_BYTES, bytes: FLOAT_BYTES })
        }
        Connection::Collective { operation: LinkOp::Collective(kind), floats, .. } => {
            Some(Request::Collective { kind, root: 0, input, output, floats })
        }
        _ => None,
    };
    (0..).zip(call).filter_map(request).collect()
}
