//! The command line, end to end. It is one test binary, because each further one links the whole library again.

mod checking;
mod common;
mod compare;
mod costs;
mod diagnose;
mod docs;
mod import;
mod input;
mod launch;
mod library;
mod nccl;
mod options;
mod overlap;
mod pipelines;
mod plan;
mod predict;
mod profile;
mod programs;
mod released;
mod replay;
mod search;
mod search_agreement;
mod stored;
mod terapipe;
mod train;
mod views;
