//! A short list for each task, without an allocation for each.

use std::ops::Index;

use super::TaskId;

/// The lists lie end to end, in bind order.
#[derive(Clone, Debug)]
pub(super) struct Lists<T> {
    items: Vec<T>,
    /// Where each list starts, and at last where the next will.
    starts: Vec<u32>,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self { items: Vec::new(), starts: vec![0] }
    }
}

impl<T> Lists<T> {
    /// Adds the next task's list.
    pub(super) fn push(&mut self, list: impl IntoIterator<Item = T>) {
        self.items.extend(list);
        self.starts.push(self.items.len() as u32);
    }

    /// The length of all lists together.
    pub(super) fn total(&self) -> usize {
        self.items.len()
    }
}

impl Lists<TaskId> {
    /// For each task, those whose lists name it, in rising order.
    pub(super) fn inverse(&self) -> Self {
        let mut starts = vec![0; self.starts.len()];
        self.items.iter().for_each(|item| starts[item.index()] += 1);
        // Each entry begins at the end of its list, and has reached the start when the list is full.
        (1..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut items = vec![TaskId(0); self.items.len()];
        for task in (0..starts.len() as u32 - 1).rev().map(TaskId) {
            for named in &self[task] {
                starts[named.index()] -= 1;
                items[starts[named.index()] as usize] = task;
            }
        }
        Self { items, starts }
    }
}

impl<T> Index<TaskId> for Lists<T> {
    type Output = [T];

    #[inline]
    fn index(&self, task: TaskId) -> &[T] {
        &self.items[self.starts[task.index()] as usize..self.starts[task.index() + 1] as usize]
    }
}
