//! Placing transfers by simulated time.
