//! Sparse systems: where the entries of a Jacobian lie, in which order to eliminate, and the factors.

mod colouring;
mod factors;
mod general;
mod order;
mod tridiagonal;

pub use colouring::Colouring;
pub use factors::{Factors, Sparsity, Trouble, largest};

/// A list of numbers for each row.
#[derive(Clone, Debug)]
pub struct Lists {
    starts: Vec<usize>,
    items: Vec<u32>,
}

impl Lists {
    /// From pairs of a row and an item, which keep their order within the row.
    pub fn grouped(rows: usize, pairs: impl Iterator<Item = [u32; 2]> + Clone) -> Lists {
        let mut starts = vec![0; rows + 2];
        pairs.clone().for_each(|[row, _]| starts[row as usize + 2] += 1);
        (2..rows + 2).for_each(|row| starts[row] += starts[row - 1]);
        let mut items = vec![0; starts[rows + 1]];
        for [row, item] in pairs {
            items[starts[row as usize + 1]] = item;
            starts[row as usize + 1] += 1;
        }
        starts.pop();
        Lists { starts, items }
    }

    /// Rows that `fill` writes, each sorted and without repeats. `None` once they pass `most` items.
    fn sets(rows: usize, most: usize, mut fill: impl FnMut(usize, &mut Vec<u32>)) -> Option<Lists> {
        let (mut lists, mut set) = (Lists { starts: vec![0], items: Vec::new() }, Vec::new());
        for row in 0..rows {
            set.clear();
            fill(row, &mut set);
            set.sort_unstable();
            set.dedup();
            lists.items.extend(&set);
            lists.starts.push(Some(lists.items.len()).filter(|&count| count <= most)?);
        }
        Some(lists)
    }

    fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn get(&self, row: usize) -> &[u32] {
        &self.items[self.starts[row]..self.starts[row + 1]]
    }

    fn pairs(&self) -> impl Iterator<Item = [u32; 2]> + Clone {
        (0..self.rows()).flat_map(|row| self.get(row).iter().map(move |&item| [row as u32, item]))
    }

    /// Where an item lies among all, in lists that are sorted.
    fn find(&self, row: u32, item: u32) -> Option<u32> {
        Some((self.starts[row as usize] + self.get(row as usize).binary_search(&item).ok()?) as u32)
    }
}
