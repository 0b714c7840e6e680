//! The order of Cuthill and McKee (1969), which makes a narrow band of a periodic grid or of coupled fields.

use super::Lists;

/// The new place of each unknown.
pub fn narrowing(size: usize, places: &[[u32; 2]]) -> Vec<u32> {
    let links = places.iter().filter(|place| place[0] != place[1]).flat_map(|&[a, b]| [[a, b], [b, a]]);
    let neighbours = Lists::grouped(size, links);
    let mut order = Vec::with_capacity(size);
    // The first sweep over a connected part finds a far end, from which the second numbers it.
    let mut sweeps = vec![0_u8; size];
    for start in 0..size {
        let (first, mut from) = (order.len(), start as u32);
        for sweep in sweeps[start] + 1..=2 {
            order.truncate(first);
            order.push(from);
            sweeps[from as usize] = sweep;
            let mut next = first;
            while let Some(&visited) = order.get(next) {
                let known = order.len();
                let is_new = |other: &&u32| std::mem::replace(&mut sweeps[**other as usize], sweep) != sweep;
                order.extend(neighbours.get(visited as usize).iter().filter(is_new));
                order[known..].sort_by_key(|&other| neighbours.get(other as usize).len());
                next += 1;
            }
            from = order[order.len() - 1];
        }
    }
    let mut ranks = vec![0; size];
    order.iter().zip(0..).for_each(|(&unknown, rank)| ranks[unknown as usize] = rank);
    ranks
}
