//! Schedules side by side.
