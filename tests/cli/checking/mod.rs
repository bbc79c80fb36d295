//! `debubble check`, end to end.
//!
//! `hang-json` holds the same two dumps as `examples/checking/hang`, as PyTorch 2.11 wrote them in JSON.

mod dumps;
mod fix;
mod job;
mod manual;
mod programs;
