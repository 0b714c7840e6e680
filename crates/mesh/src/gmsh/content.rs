//! What a Gmsh file holds, and the mesh that it means.

use super::kinds::Kind;
use crate::{MeshError, Parts, Point};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The most physical groups that one surface or volume may belong to. Each holds a list of its elements.
const MOST_GROUPS: usize = 64;

/// A run of elements of one type, in one entity and the same physical groups.
struct Run {
    kind: Kind,
    entity: i32,
    physicals: Vec<i32>,
    /// Its first entries in `tags` and in `connections`.
    first: (usize, usize),
}

#[derive(Default)]
pub struct Content {
    /// The names of physical groups, by dimension and number.
    pub names: BTreeMap<(usize, u32), String>,
    pub nodes: Vec<Point>,
    /// The entry of `nodes` that has each tag.
    pub places: FxHashMap<u64, u32>,
    /// The tag of each element.
    pub tags: Vec<u64>,
    /// The nodes of each element in turn.
    pub connections: Vec<u32>,
    /// Whether a cell is listed again for each physical group that holds it.
    pub may_repeat: bool,
    runs: Vec<Run>,
}

/// Named lists, in the order in which their names first appear.
struct Named<T> {
    lists: Vec<(String, Vec<T>)>,
    places: FxHashMap<String, usize>,
}

impl<T> Named<T> {
    fn new() -> Self {
        Named { lists: Vec::new(), places: FxHashMap::default() }
    }

    fn list(&mut self, name: String) -> &mut Vec<T> {
        let place = *self.places.entry(name).or_insert_with_key(|name| {
            self.lists.push((name.clone(), Vec::new()));
            self.lists.len() - 1
        });
        &mut self.lists[place].1
    }
}

impl Content {
    /// Says what the next elements are.
    pub fn begin(&mut self, kind: Kind, entity: i32, physicals: &[i32]) {
        let physicals = &physicals[..physicals.len().min(MOST_GROUPS + 1)];
        let continues = |run: &Run| run.kind == kind && run.entity == entity && run.physicals == physicals;
        if !self.runs.last().is_some_and(continues) {
            let first = (self.tags.len(), self.connections.len());
            self.runs.push(Run { kind, entity, physicals: physicals.into(), first });
        }
    }

    pub fn into_parts(self) -> Result<Parts, MeshError> {
        let ends = self.runs.iter().skip(1).map(|run| run.first.0).chain([self.tags.len()]);
        let runs: Vec<(&Run, &[u64])> =
            self.runs.iter().zip(ends).map(|(run, end)| (run, &self.tags[run.first.0..end])).collect();
        let dimension = runs.iter().filter(|run| !run.1.is_empty()).map(|run| run.0.kind.dimension).max().unwrap_or(0);
        if dimension < 2 {
            return Err(MeshError::new(
                "the file has no triangles, quadrilaterals, tetrahedra or hexahedra",
                "mesh with gmsh -2 or gmsh -3. Gmsh saves only what is in a physical group, so add a Physical Surface or Physical Volume",
            ));
        }
        let (mut parts, mut groups, mut regions) = (Parts::default(), Named::new(), Named::new());
        for (_, name) in self.names.iter().filter(|named| named.0.0 < dimension) {
            groups.list(name.clone());
        }
        let mut known = FxHashMap::default();
        for (run, tags) in runs.into_iter().filter(|run| !run.1.is_empty()) {
            if run.physicals.len() > MOST_GROUPS {
                let message = format!("entity {} is in more than {MOST_GROUPS} physical groups", run.entity);
                return Err(MeshError::new(message, "remove the groups that the problem does not use"));
            }
            let kind = run.kind;
            let elements = tags.iter().zip(self.connections[run.first.1..].chunks(kind.nodes.len()));
            let names = run.physicals.iter().map(|physical| physical.unsigned_abs()).filter(|&number| number != 0);
            let names =
                names.map(|number| self.names.get(&(kind.dimension, number)).cloned().unwrap_or(number.to_string()));
            let Some(shape) = kind.shape.filter(|_| kind.dimension == dimension) else {
                for name in names {
                    let sides = elements.clone().filter(|_| kind.dimension + 1 == dimension);
                    groups.list(name).extend(sides.map(|(_, nodes)| nodes[..kind.corners()].to_vec()));
                }
                continue;
            };
            let order: Vec<usize> = (0..shape.corners()).filter_map(|corner| kind.place(1 << corner)).collect();
            let mut cells = Vec::new();
            for (&tag, nodes) in elements {
                let next = parts.shapes.len() as u32;
                let mut key = [u32::MAX; 8];
                key[..order.len()].copy_from_slice(&nodes[..order.len()]);
                key.sort_unstable();
                cells.push(if self.may_repeat { *known.entry(key).or_insert(next) } else { next });
                if cells.last() != Some(&next) {
                    continue;
                }
                parts.shapes.push(shape);
                parts.origins.push((tag, run.entity));
                parts.corners.extend(order.iter().map(|&place| nodes[place]));
                if nodes.len() > order.len() {
                    let position = |&node| kind.position(node, |place| self.nodes[nodes[place] as usize]);
                    parts.curves.push((next, shape.lattice().iter().map(position).collect()));
                }
            }
            names.for_each(|name| regions.list(name).extend(&cells));
        }
        Ok(Parts { nodes: self.nodes, groups: groups.lists, regions: regions.lists, ..parts })
    }
}
