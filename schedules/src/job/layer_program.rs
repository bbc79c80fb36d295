//! One layer as a program of its own, with every kernel and collective on its stream.

use debubble_model::layer::{Activity, Part, Step, Timer};
use debubble_sim::{Nanos, Op, OpKind, Program, ProgramBuilder, ProgramError, WorkerBuilder};

use super::PreparedJob;
use super::program::{as_collective, group_name};

impl PreparedJob<'_> {
    /// The forward and the backward of the commonest kind of layer, on one GPU. They take as long as in the job.
    pub fn layer_program(&self) -> Result<Program, ProgramError> {
        let (timer, costs) = (self.predictor.timer(&self.job), self.typical_layer());
        let part = Part::new(self.typical_kind(), &self.predictor.model, &self.job, &timer);
        let mut builder = ProgramBuilder::new(1)?;
        let mut writer = Writer { worker: builder.next_worker(), timer, transfers: 0 };
        for (steps, time) in [(&part.forward, &costs.forward), (&part.backward, &costs.backward)] {
            let written = writer.steps(steps)?;
            writer.compute("slowed by FSDP", time.of(Activity::DataParallel))?;
            writer.host(time.total - written - time.of(Activity::DataParallel))?;
        }
        builder.finish()
    }
}

struct Writer<'a> {
    worker: WorkerBuilder<'a>,
    timer: Timer<'a>,
    transfers: u32,
}

impl Writer<'_> {
    /// Writes the steps, and returns how long they take.
    fn steps(&mut self, steps: &[Step]) -> Result<Nanos, ProgramError> {
        steps.iter().try_fold(Nanos::ZERO, |sum, step| Ok(sum + self.step(step)?))
    }

    fn step(&mut self, step: &Step) -> Result<Nanos, ProgramError> {
        match step {
            Step::Kernel(kernel) => self.compute(kernel.name, self.timer.kernel(kernel)),
            Step::Host(_) => Ok(Nanos::ZERO),
            Step::Sync(time) => self.host(self.timer.stall(*time)),
            Step::Transfer(transfer, beside) => {
                self.transfers += 1;
                let [ready, done] = ["ready", "done"].map(|moment| format!("{moment} {}", self.transfers));
                let (stream, time) = (group_name(transfer.activity, transfer.operation), self.timer.transfer(transfer));
                let (comm, collective) =
                    (self.worker.comm(stream, [self.worker.id()])?, as_collective(transfer.operation));
                self.worker.push(Op::record(&ready))?;
                self.worker.push(Op::wait(ready).on(stream))?;
                let name = collective.name().replace('_', "-");
                self.worker
                    .push(Op::collective(collective, transfer.bytes).name(name).time(time).comm(comm).on(stream))?;
                self.worker.push(Op::record(&done).on(stream))?;
                let kernels = self.steps(beside)?;
                self.worker.push(Op::wait(done))?;
                Ok(time.max(kernels) + self.compute("slowed by overlap", self.timer.contention(time.min(kernels)))?)
            }
        }
    }

    fn compute(&mut self, name: &str, time: Nanos) -> Result<Nanos, ProgramError> {
        if time > Nanos::ZERO {
            self.worker.push(Op::compute(time).name(name))?;
        }
        Ok(time)
    }

    /// The GPU idles for `time`, once it has run all that it was given.
    fn host(&mut self, time: Nanos) -> Result<Nanos, ProgramError> {
        if time > Nanos::ZERO {
            self.worker.push(Op::new(OpKind::SyncStream))?;
            self.worker.push(Op::host(time).name("launching"))?;
        }
        Ok(time)
    }
}
