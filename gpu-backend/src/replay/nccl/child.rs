//! A rank process. It runs one worker, or a few on one GPU, as the parent commands.

use std::fs;

use super::hosts;
use super::loaded::LoadedProgram;
use super::placement::Machine;
use super::protocol::{Command, Reply};
use super::ranks::LocalRanks;
use crate::child::Parent;
use crate::cuda::{Gpu, GpuError};
use crate::replay::error::ReplayError;

pub(crate) fn serve(parent: &Parent<Command>) {
    let (mut local, mut loaded) = (None, None);
    for command in &parent.requests {
        match execute(command, parent, &mut local, &mut loaded) {
            Ok(reply) => reply.iter().for_each(|reply| parent.send(reply)),
            Err(error) => parent.fail(error),
        }
    }
}

fn execute(
    command: Command,
    parent: &Parent<Command>,
    local: &mut Option<LocalRanks>,
    loaded: &mut Option<LoadedProgram>,
) -> Result<Option<Reply>, ReplayError> {
    let too_early = || ReplayError::Ranks("a rank process got its commands in the wrong order".into());
    Ok(Some(match (command, local) {
        (Command::DescribeMachine, _) => Reply::Machine(this_machine()?),
        (Command::Open(assignment), local) => {
            Reply::Opened(local.insert(LocalRanks::open(&assignment, parent)?).ranks[0].nccl.version()?)
        }
        (Command::NewIds(count), Some(local)) => {
            Reply::Ids((0..count).map(|_| local.ranks[0].nccl.new_id()).collect::<Result<_, _>>()?)
        }
        (Command::Join(comms), Some(local)) => {
            comms.iter().for_each(|comm| local.join(comm, parent));
            Reply::Done
        }
        (Command::Load(job), Some(local)) => {
            parent.report_activity("loading the program");
            *loaded = None;
            Reply::Loaded(loaded.insert(LoadedProgram::new(local, *job)?).connections())
        }
        (Command::Connect(calls), Some(local)) => {
            calls.iter().try_for_each(|call| local.connect(call, parent))?;
            Reply::Done
        }
        (Command::Run, Some(local)) => {
            Reply::Ran(Box::new(hosts::run(local, loaded.as_ref().ok_or_else(too_early)?, parent)?))
        }
        // The run had just ended.
        (Command::Stop, _) => return Ok(None),
        (_, None) => return Err(too_early()),
    }))
}

fn this_machine() -> Result<Machine, GpuError> {
    // Containers on one kernel differ in host name, and machines of one name in their boot id.
    let parts = ["hostname", "random/boot_id"].map(|name| fs::read_to_string(format!("/proc/sys/kernel/{name}")));
    Ok(Machine { id: parts.into_iter().flatten().collect(), gpus: Gpu::visible()? })
}
