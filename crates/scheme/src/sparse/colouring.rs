//! The pattern of a residual's Jacobian, read from the tape, and colours for its columns.
//!
//! Columns that share no row get one colour, and one directional derivative gives them all (Curtis, Powell and
//! Reid, 1974). A three-point stencil takes three, however long the grid.

use super::{Lists, Sparsity};
use crate::tape::{Op, Record};
use rustc_hash::FxHashMap;
use std::rc::Rc;

const MOST_ENTRIES: usize = 60_000_000;
/// The most columns times colours, which is the work of one Jacobian for each operation.
const MOST_WORK: usize = 400_000_000;
const TOO_DENSE: (&str, &str) = (
    "its Jacobian is too dense for a system of this size",
    "a sum, a solve, a loop or a custom operation inside the residual couples all entries; move it outside, or mark the operation as elementwise",
);

#[derive(Debug)]
pub struct Colouring {
    pub sparsity: Sparsity,
    pub colours: Vec<u32>,
    pub count: usize,
}

impl Colouring {
    pub(crate) fn of(
        record: &Record,
        variable: usize,
        residual: usize,
    ) -> Result<Colouring, (&'static str, &'static str)> {
        if record.nodes[residual].moves & record.nodes[variable].moves == 0 {
            return Err(("the residual does not depend on the state", "compute it from the function's argument"));
        }
        let rows = pattern(record, variable, residual).ok_or(TOO_DENSE)?;
        let size = rows.rows();
        let longest = (0..size).map(|row| rows.get(row).len()).max().unwrap_or(0);
        if longest * size > MOST_WORK {
            return Err(TOO_DENSE);
        }
        let colours = if 4 * longest > size && longest > 16 { (0..size as u32).collect() } else { greedy(&rows) };
        let count = colours.iter().max().map_or(0, |&last| last as usize + 1);
        Ok(Colouring { sparsity: Sparsity::new(size, rows.pairs().collect::<Vec<_>>().into()), colours, count })
    }
}

/// For each entry of the residual, the entries of the variable that it has derivatives in.
fn pattern(record: &Record, variable: usize, residual: usize) -> Option<Rc<Lists>> {
    let (cause, size) = (record.nodes[variable].moves, record.nodes[variable].len);
    let mut known = FxHashMap::from_iter([(variable, Rc::new(Lists::grouped(size, (0..size as u32).map(|k| [k, k]))))]);
    let mut uses = FxHashMap::from_iter([(residual, 1)]);
    let is_traced = |op: &Op| match op {
        Op::Custom(operation) => operation.is_elementwise(),
        _ => matches!(op, Op::Pointwise(_) | Op::Slice(_) | Op::Route(_)),
    };
    let moving =
        |id: usize| record.nodes[id].operands.iter().copied().filter(move |&own| record.nodes[own].moves & cause != 0);
    for id in (variable + 1..=residual).rev() {
        if uses.contains_key(&id) && is_traced(&record.nodes[id].op) {
            moving(id).for_each(|operand| *uses.entry(operand).or_insert(0) += 1);
        }
    }
    for id in variable + 1..=residual {
        let node = &record.nodes[id];
        if !uses.contains_key(&id) {
            continue;
        }
        if !is_traced(&node.op) {
            (node.len.saturating_mul(size) <= MOST_ENTRIES).then_some(())?;
            known.insert(id, Lists::sets(node.len, MOST_ENTRIES, |_, set| set.extend(0..size as u32))?.into());
            continue;
        }
        let sources: Vec<&Rc<Lists>> = moving(id).map(|operand| &known[&operand]).collect();
        let lists = match &node.op {
            Op::Route(moves) => {
                let parts = || node.operands.iter().zip(moves).filter(|part| record.nodes[*part.0].moves & cause != 0);
                let mut pairs = Vec::new();
                for (source, (_, moves)) in sources.iter().zip(parts()) {
                    for [from, to] in moves.pairs() {
                        pairs.extend(source.get(from).iter().map(|&column| [to as u32, column]));
                        (pairs.len() <= MOST_ENTRIES).then_some(())?;
                    }
                }
                let all = Lists::grouped(node.len, pairs.iter().copied());
                Lists::sets(node.len, MOST_ENTRIES, |row, set| set.extend(all.get(row)))?.into()
            }
            _ if sources.iter().all(|own| Rc::ptr_eq(own, sources[0])) && sources[0].rows() == node.len => {
                sources[0].clone()
            }
            Op::Slice(first) => {
                Lists::sets(node.len, MOST_ENTRIES, |row, set| set.extend(sources[0].get(first + row)))?.into()
            }
            _ => {
                let union = |row: usize, set: &mut Vec<u32>| {
                    sources.iter().for_each(|own| set.extend(own.get(row.min(own.rows() - 1))))
                };
                Lists::sets(node.len, MOST_ENTRIES, union)?.into()
            }
        };
        for operand in moving(id) {
            if *uses.entry(operand).and_modify(|left| *left -= 1).or_default() == 0 {
                known.remove(&operand);
            }
        }
        known.insert(id, lists);
    }
    known.remove(&residual)
}

fn greedy(rows: &Lists) -> Vec<u32> {
    let size = rows.rows();
    let columns = Lists::grouped(size, rows.pairs().map(|[row, column]| [column, row]));
    let (mut colours, mut barred_for) = (Vec::with_capacity(size), Vec::new());
    for column in 0..size {
        let neighbours = columns.get(column).iter().flat_map(|&row| rows.get(row as usize));
        neighbours
            .filter_map(|&other| colours.get(other as usize))
            .for_each(|&colour| barred_for[colour as usize] = column);
        let free = barred_for.iter().position(|&barred| barred != column).unwrap_or(barred_for.len());
        barred_for.resize(barred_for.len().max(free + 1), column);
        colours.push(free as u32);
    }
    colours
}
