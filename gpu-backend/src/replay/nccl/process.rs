//! A rank process: it runs one worker, or a few on one GPU, as the leader orders.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver};
use std::{env, panic, thread};

use cudarc::driver::DevicePtr;
use debubble_sim::WorkerId;
use debubble_sim::internal::LinkOp;

use super::api::{Communicator, FLOAT_BYTES, Nccl, Request};
use super::hosts;
use super::protocol::{Connection, Machine, Need, NewComm, Order, Reply, Seat, Slot, read_line, write_line};
use super::stage::Stage;
use crate::cuda::{Gpu, GpuError};
use crate::replay::ReplayError;
use crate::replay::stamps::{Module, Stream};
use crate::replay::work::Workshop;

/// The status of a Rust program that panicked.
const PANICKED: i32 = 101;

/// Serves the leader at the other end of standard input, which must be a socket, and then ends the process.
///
/// A program that opens [`Ranks`](super::Ranks) must call this when its only argument is
/// [`RANK_COMMAND`](super::RANK_COMMAND).
pub fn serve_as_rank() -> ! {
    let report_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        leave(PANICKED)
    }));
    let open = || File::from(io::stdin().as_fd().try_clone_to_owned().unwrap_or_else(|_| leave(1)));
    let (mut input, (sender, orders)) = (BufReader::new(open()), mpsc::channel());
    // A thread of its own sees the line close, whatever the others are stuck in.
    thread::spawn(move || {
        while read_line(&mut input).is_ok_and(|order| sender.send(order).is_ok()) {}
        leave(0)
    });
    let leader = Leader { orders, output: open() };
    let (mut desk, mut stage) = (None, None);
    while let Ok(order) = leader.orders.recv() {
        match obey(order, &leader, &mut desk, &mut stage) {
            Ok(reply) => reply.iter().for_each(|reply| leader.tell(reply)),
            Err(error) => leader.give_up(&error),
        }
    }
    leave(0)
}

/// Ends the process with no cleaning up. CUDA's would wait for kernels that never end, and the driver
/// frees the GPU anyway.
fn leave(status: i32) -> ! {
    // SAFETY: it takes no pointer and does not return.
    unsafe { libc::_exit(status) }
}

pub(super) struct Leader {
    pub orders: Receiver<Order>,
    output: File,
}

impl Leader {
    pub fn tell(&self, reply: &Reply) {
        write_line(&self.output, reply).unwrap_or_else(|_| leave(0));
    }

    pub fn doing(&self, activity: impl Into<String>) {
        self.tell(&Reply::Doing(activity.into()));
    }

    /// Says its last and waits for the end. Nothing is freed, since kernels may still use it.
    pub fn finish_with(&self, reply: &Reply) -> ! {
        self.tell(reply);
        loop {
            thread::park();
        }
    }

    pub fn give_up(&self, error: &ReplayError) -> ! {
        let is_bad_input = matches!(error, ReplayError::Unsuitable(_) | ReplayError::TooLarge { .. });
        self.finish_with(&Reply::Failed { message: error.to_string(), is_bad_input })
    }
}

fn obey(
    order: Order,
    leader: &Leader,
    desk: &mut Option<Desk>,
    stage: &mut Option<Stage>,
) -> Result<Option<Reply>, ReplayError> {
    let out_of_turn = || ReplayError::Ranks("a rank process got an order out of turn".into());
    Ok(Some(match (order, desk) {
        (Order::Survey, _) => Reply::Surveyed(survey()?),
        (Order::Sit(seat), desk) => Reply::Seated(desk.insert(Desk::open(&seat, leader)?).ranks[0].nccl.version()?),
        (Order::Name(count), Some(desk)) => {
            Reply::Named((0..count).map(|_| desk.ranks[0].nccl.new_id()).collect::<Result<_, _>>()?)
        }
        (Order::Join(comms), Some(desk)) => {
            comms.iter().try_for_each(|comm| desk.join(comm, leader))?;
            Reply::Done
        }
        (Order::Load(job), Some(desk)) => {
            leader.doing("loading the program");
            *stage = None;
            Reply::Loaded(stage.insert(Stage::new(desk, *job)?).needs())
        }
        (Order::Connect(calls), Some(desk)) => {
            calls.iter().try_for_each(|call| desk.connect(call, leader))?;
            Reply::Done
        }
        (Order::Run, Some(desk)) => {
            Reply::Ran(Box::new(hosts::run(desk, stage.as_ref().ok_or_else(out_of_turn)?, leader)?))
        }
        // The run had just ended.
        (Order::Stop, _) => return Ok(None),
        (_, None) => return Err(out_of_turn()),
    }))
}

fn survey() -> Result<Machine, GpuError> {
    // Containers on one kernel differ in name, and machines of one name in their boot.
    let parts = ["hostname", "random/boot_id"].map(|name| fs::read_to_string(format!("/proc/sys/kernel/{name}")));
    Ok(Machine { id: parts.into_iter().flatten().collect(), gpus: Gpu::visible()? })
}

fn set_variable(name: &str, value: &str) {
    // SAFETY: the process's other threads wait on sockets, or are CUDA's and NCCL's, and idle.
    unsafe { env::set_var(name, value) };
}

/// One worker's NCCL.
pub(super) struct Rank {
    pub worker: WorkerId,
    nccl: Nccl,
    /// Each with this worker's rank in it.
    pub comms: HashMap<Slot, (Communicator, usize)>,
}

/// What a process keeps from program to program.
pub(super) struct Desk {
    pub workshop: Workshop,
    pub module: Module,
    /// At least one for each rank.
    pub streams: Vec<Stream>,
    pub ranks: Vec<Rank>,
}

impl Desk {
    fn open(seat: &Seat, leader: &Leader) -> Result<Self, GpuError> {
        seat.variables.iter().for_each(|(name, value)| set_variable(name, value));
        leader.doing("opening the GPU and NCCL");
        let first = Nccl::load()?;
        let (gpu, copies) = thread::scope(|scope| {
            let copies =
                scope.spawn(|| seat.workers[1..].iter().map(|_| first.duplicate()).collect::<Result<Vec<_>, _>>());
            (Gpu::open_device(seat.gpu), copies.join().expect("a panic ends the process"))
        });
        let gpu = gpu?;
        let instances = std::iter::once(first).chain(copies?);
        let rank = |(worker, nccl): (&u32, Nccl)| Rank { worker: WorkerId(*worker), nccl, comms: HashMap::new() };
        let ranks = seat.workers.iter().zip(instances).map(rank).collect();
        let mut desk = Self { module: Module::new(&gpu)?, workshop: Workshop::new(gpu), streams: Vec::new(), ranks };
        desk.stream(desk.ranks.len() - 1)?;
        for rank in desk.ranks.iter().filter(|_| seat.feigns_hosts) {
            // NCCL refuses two ranks on one GPU of one host.
            set_variable("NCCL_HOSTID", &format!("debubble-worker-{}", rank.worker));
            if desk.ranks.len() > 1 {
                leader.doing(format!("starting worker {}'s copy of NCCL", rank.worker));
                desk.start_alone(rank)?;
            }
        }
        Ok(desk)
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
            self.streams.push(self.module.equip(self.workshop.gpu.context.new_stream()?)?);
        }
        Ok(self.streams[index].clone())
    }

    /// Gives the calling thread the context by which NCCL knows its GPU.
    pub fn enter(&self) -> Result<(), GpuError> {
        Ok(self.workshop.gpu.context.bind_to_thread()?)
    }

    fn join(&mut self, comm: &NewComm, leader: &Leader) -> Result<(), GpuError> {
        let place_of = |rank: &Rank| comm.members.binary_search(&rank.worker.0).ok();
        if !self.ranks.iter().any(|rank| place_of(rank).is_some()) {
            return Ok(());
        }
        leader.doing(format!("making a communicator of workers {:?} (ncclCommInitRank)", comm.members));
        let joined = self.on_each_rank(leader, |_, rank| {
            place_of(rank).map(|place| Ok((rank.nccl.join(&comm.id, place, comm.members.len())?, place))).transpose()
        });
        for (rank, joined) in self.ranks.iter_mut().zip(joined) {
            rank.comms.extend(joined.map(|joined| (comm.slot, joined)));
        }
        Ok(())
    }

    /// Makes the first call that has these needs, on memory of its own.
    fn connect(&self, call: &Connection, leader: &Leader) -> Result<(), GpuError> {
        let Some(first) = call.first().filter(|need| self.ranks.iter().any(|it| it.comms.contains_key(&need.slot())))
        else {
            return Ok(());
        };
        let floats = match *first {
            Need::Channel { slot, .. } => {
                leader.doing(format!("connecting the channels of communicator {slot}"));
                call.len() as u64
            }
            Need::Collective { slot, operation, floats } => {
                leader.doing(format!("connecting communicator {slot} for {operation}"));
                floats
            }
        };
        let stream = &self.streams[0].cuda;
        let scratch = stream.alloc_zeros::<f32>(2 * floats as usize * self.ranks.len())?;
        stream.synchronize()?;
        let (base, length) = (scratch.device_ptr(stream).0, floats * FLOAT_BYTES);
        self.on_each_rank(leader, |index, rank| {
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
        leader: &Leader,
        task: impl Fn(usize, &Rank) -> Result<T, GpuError> + Sync,
    ) -> Vec<T> {
        let (context, task, (sender, results)) = (&self.workshop.gpu.context, &task, mpsc::channel());
        thread::scope(|scope| {
            for (index, rank) in self.ranks.iter().enumerate() {
                let sender = sender.clone();
                let run = move || context.bind_to_thread().map_err(GpuError::from).and_then(|()| task(index, rank));
                scope.spawn(move || _ = sender.send((index, run())));
            }
            let succeed = |(index, result): (usize, Result<T, GpuError>)| {
                (index, result.unwrap_or_else(|error| leader.give_up(&error.into())))
            };
            let mut done: Vec<_> = results.iter().take(self.ranks.len()).map(succeed).collect();
            done.sort_by_key(|(index, _)| *index);
            done.into_iter().map(|(_, result)| result).collect()
        })
    }
}

/// The part of rank `own` in a connection. A float over a channel connects it for any size.
fn first_requests(call: &Connection, own: usize, input: u64, output: u64) -> Vec<Request> {
    let request = |(index, need): (u64, &Need)| match *need {
        Need::Channel { from, to, .. } if from == own => Some(Request::Send { peer: to, input, bytes: FLOAT_BYTES }),
        Need::Channel { from, to, .. } if to == own => {
            Some(Request::Recv { peer: from, output: output + index * FLOAT_BYTES, bytes: FLOAT_BYTES })
        }
        Need::Collective { operation: LinkOp::Collective(kind), floats, .. } => {
            Some(Request::Collective { kind, root: 0, input, output, floats })
        }
        _ => None,
    };
    (0..).zip(call).filter_map(request).collect()
}
