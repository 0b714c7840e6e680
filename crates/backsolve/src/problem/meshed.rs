//! A domain that is given as a mesh: its entry, its coordinates, and the names of its boundaries and regions.

use super::entry::Entry;
use super::points::BadRow;
use super::scope::{Meaning, Scope, Variable, value_of};
use super::spec::{Coordinate, Name, Spec};
use super::{Points, Problem, Source};
use crate::error::{Error, listed, suggestion};
use crate::text::columns;
use formula::{Axis, Function, Symbol, syntax};
use mesh::{Mesh, Point, Shape};
use pde::Place;
use report::{printable, significant};
use std::sync::Arc;
use toml::Value;

/// A message and its remedy.
type Complaint = (String, String);

#[derive(Clone, Debug)]
pub struct Meshed {
    pub file: String,
    pub mesh: Arc<Mesh>,
}

impl Meshed {
    /// The mesh that [domain] names, if any, and its coordinates. The source keeps it, and it is read only once.
    pub fn read(source: &mut Source, document: &Value) -> Result<Option<(Meshed, Vec<Coordinate>)>, Error> {
        let domain = Entry::root(source, document).get("domain");
        let Some((entry, domain)) = domain.and_then(|domain| Some((domain.get("mesh")?, domain))) else {
            return Ok(None);
        };
        if let Some(stray) = domain.entries()?.iter().find(|own| !["mesh", "t"].contains(&own.key())) {
            return Err(stray.key_error(
                "the mesh gives every coordinate of space, with its range",
                "remove this entry; to rename them, write mesh = { file = \"...\", coordinates = [\"r\", \"z\"] }",
            ));
        }
        let file = match entry.value {
            Value::Table(_) => {
                entry.allow(&["file", "scale", "coordinates", "symmetry"])?;
                entry.require("file", "file = \"part.msh\"")?.string()?
            }
            _ => entry.string()?,
        };
        let scale = entry.optional("scale", Entry::positive)?.unwrap_or(1.0);
        let key = format!("{scale} * {file}");
        let mesh = match &source.mesh {
            Some((own, mesh)) if *own == key => mesh.clone(),
            _ => Mesh::read(&source.folder.join(&file))
                .and_then(|mesh| if scale == 1.0 { Ok(mesh) } else { mesh.moved(false, |at| at.map(|x| scale * x)) })
                .map_err(|error| entry.error(format!("{file}: {}", error.message), error.remedy))?
                .into(),
        };
        let coordinates = coordinates(&entry, &mesh)?;
        source.mesh = Some((key, mesh.clone()));
        Ok(Some((Meshed { file, mesh }, coordinates)))
    }

    /// What follows `on`: one group, or several with commas between.
    pub fn places(&self, names: &str) -> Result<Vec<Place>, Complaint> {
        match self.group(names) {
            Some(_) => Ok(vec![self.place(names)?]),
            None => names.split(',').map(|name| self.place(name.trim())).collect(),
        }
    }

    /// A group by its own name, with or without quotes, or with `_` for its blanks and signs.
    fn group(&self, name: &str) -> Option<usize> {
        let (groups, name) = (self.mesh.groups(), name.trim_matches(['"', '\'']));
        groups.iter().position(|own| own == name).or_else(|| groups.iter().position(|own| spelled(own) == name))
    }

    fn place(&self, name: &str) -> Result<Place, Complaint> {
        let (mesh, file) = (&self.mesh, &self.file);
        let is_all = |group| mesh.boundaries().iter().all(|boundary| boundary.groups.contains(&group));
        match self.group(name) {
            group if name == "boundary" && group.is_none_or(is_all) => Ok(Place::Boundary),
            Some(group) if mesh.is_outer(group) => Ok(Place::Group(group)),
            Some(group) if mesh.boundaries().iter().any(|boundary| boundary.groups.contains(&group)) => Err((
                format!("part of the group `{name}` is not on the outer boundary of {file}"),
                "take its inner curves or surfaces out of the group; regions that touch need no condition between them"
                    .into(),
            )),
            Some(_) => Err((
                format!("the group `{name}` is not on the outer boundary of {file}"),
                format!(
                    "a condition needs outer {}, and regions that touch need none between them; {}",
                    if mesh.dimension() == 2 { "curves" } else { "surfaces" },
                    self.choices()
                ),
            )),
            None if mesh.regions().iter().any(|region| region == name) => Err((
                format!("`{name}` is a region of {file}, not a boundary"),
                format!("a region's name is 1 inside it and 0 outside, for use in formulas; {}", self.choices()),
            )),
            None => Err((
                format!("{file} has no group `{name}`"),
                suggestion(name, self.outer().chain(["boundary"]))
                    .map_or(self.choices(), |close| format!("{close} Otherwise, {}", self.choices())),
            )),
        }
    }

    fn outer(&self) -> impl Iterator<Item = &str> {
        self.mesh.groups().iter().enumerate().filter(|own| self.mesh.is_outer(own.0)).map(|own| &own.1[..])
    }

    fn choices(&self) -> String {
        match listed(self.outer().take(30)) {
            none if none.is_empty() => "the mesh names no boundary: write `on boundary`, or add physical groups in Gmsh and save without Mesh.SaveAll".into(),
            names => format!("the mesh's boundaries are {names}"),
        }
    }

    /// Refuses `at x = 0` unless the mesh has a flat side there. `end` is 2 * axis + end, if it is at a bound at all.
    pub fn check_end(&self, end: Option<usize>, coordinate: &str, range: &[String; 2]) -> Result<(), Complaint> {
        if end.is_some() && self.mesh.boundaries().iter().any(|boundary| boundary.end == end) {
            return Ok(());
        }
        let [low, high] = range;
        Err((
            format!("`at` needs a flat side at an end of the mesh, where `{coordinate}` runs from {low} to {high}"),
            format!("name any other boundary with `on`; {}", self.choices()),
        ))
    }
}

fn coordinates(entry: &Entry, mesh: &Mesh) -> Result<Vec<Coordinate>, Error> {
    let dimension = mesh.dimension();
    let usual =
        ["x", "y", "z"][..dimension].iter().map(|&name| Name { name: name.into(), origin: entry.origin.clone() });
    let names = entry.optional("coordinates", |entry| match super::read::names(entry)? {
        names if names.len() == dimension && names.iter().all(|own| own.name != "t") => Ok(names),
        _ => Err(entry.must_be(&format!("{dimension} names other than `t`, one for each dimension of the mesh"))),
    })?;
    let symmetry = entry.optional("symmetry", |entry| match dimension {
        2 => entry.choice(&[("slab", 0), ("cylinder", 1)]),
        _ => Err(entry.key_error("a solid mesh has no symmetry", "remove this entry")),
    })?;
    let coordinate = |(axis, name): (usize, Name)| {
        let [low, high] = mesh.bounds()[axis];
        // Meshers leave 1e-17 where the drawing has 0.
        let end = |end: f64| entry.parse(format!("{:?}", if end.abs() < 1e-10 * (high - low) { 0.0 } else { end }));
        let symmetry = symmetry.filter(|_| axis == 0).unwrap_or(0);
        Ok(Coordinate { name, ends: [end(low)?, end(high)?], periodic: false, symmetry, clock: None })
    };
    names.unwrap_or_else(|| usual.collect()).into_iter().enumerate().map(coordinate).collect()
}

/// A name with `_` for whatever cannot stand in a formula's names.
fn spelled(name: &str) -> String {
    name.replace(|c: char| !c.is_alphabetic() && !c.is_ascii_digit(), "_")
}

/// 1 in a region of a mesh, or in the whole of it, and 0 elsewhere.
#[derive(Debug)]
struct Indicator {
    mesh: Arc<Mesh>,
    region: Option<usize>,
}

impl Function for Indicator {
    fn evaluate(&self, _: &[u8], arguments: &[&[f64]], _: &[f64], values: &mut [f64]) {
        for (row, value) in values.iter_mut().enumerate() {
            let found = self.mesh.locate(position(arguments, row));
            *value = found
                .is_some_and(|(cell, _)| self.region.is_none_or(|region| self.mesh.in_region(cell, region)))
                .into();
        }
    }

    fn vanishes(&self, orders: &[u8]) -> bool {
        orders.iter().any(|&order| order > 0)
    }
}

/// One row of the columns of two or three coordinates.
fn position(columns: &[&[f64]], row: usize) -> Point {
    [0, 1, 2].map(|axis| columns.get(axis).map_or(0.0, |column| column[row]))
}

impl Scope {
    /// Gives each region a name in formulas: its own, after `region_` where that is a number or is taken.
    /// The whole mesh is called `inside`.
    pub(super) fn declare_regions(&mut self, spec: &Spec) {
        let Some(Meshed { mesh, .. }) = &spec.mesh else { return };
        let coordinates: Vec<_> = self.spaces().iter().map(|space| space.id).collect();
        for (region, name) in (0..).map(Some).zip(mesh.regions().iter().map(String::as_str)).chain([(None, "inside")]) {
            let mut name = spelled(name);
            while !syntax::is_name(&name) || ["pi", "if"].contains(&&name[..]) || self.meanings.contains_key(&name) {
                name.insert_str(0, "region_");
            }
            let function = self.graph.register(Arc::new(Indicator { mesh: mesh.clone(), region }));
            self.meanings
                .insert(name.clone(), Meaning::Value(value_of(&mut self.graph, function, coordinates.clone())));
            self.regions.extend(region.map(|_| (name, function)));
        }
    }
}

impl Problem {
    /// Refuses a point outside the mesh. False if there is no mesh, or a coordinate of space is not `needed`.
    pub(super) fn check_on_mesh(&self, points: &Points, needed: &[&Variable]) -> Result<bool, BadRow> {
        let spaces = self.scope.spaces();
        let column =
            |space: &&Variable| points.column(space.symbol).filter(|_| needed.iter().any(|own| own.id == space.id));
        let (Some(Meshed { file, mesh }), Some(columns)) =
            (&self.spec.mesh, spaces.iter().map(column).collect::<Option<Vec<_>>>())
        else {
            return Ok(false);
        };
        let is_outside = |at: Point| !at.iter().any(|part| part.is_nan()) && mesh.locate(at).is_none();
        let mut outside = (0..points.rows).filter(|&row| is_outside(position(&columns, row)));
        let Some(row) = outside.next() else { return Ok(true) };
        let shown = spaces.iter().zip(&columns).map(|(space, column)| format!("{} = {}", space.name, column[row]));
        let others = match outside.count() {
            0 => String::new(),
            count => {
                format!(", as {} {count} more of the {} points", if count == 1 { "does" } else { "do" }, points.rows)
            }
        };
        Err((
            row,
            format!("{} lies outside the mesh {file}{others}", shown.collect::<Vec<_>>().join(", ")),
            format!(
                "check the units and the origin, or leave readings out with where = \"inside\"; the mesh has {}",
                self.extent()
            ),
        ))
    }

    fn extent(&self) -> String {
        let span = |&(axis, range): &(Axis, [f64; 2])| {
            let own = self.scope.coordinate(axis).filter(|own| own.symbol != Symbol::Coordinate(Axis::Time))?;
            Some(format!("{} from {}", own.name, range.map(|end| significant(end, 7)).join(" to ")))
        };
        self.ranges.iter().filter_map(span).collect::<Vec<_>>().join(", ")
    }

    /// The sections of `check` on the mesh.
    pub(super) fn describe_mesh(&self) -> Vec<String> {
        let Some(Meshed { file, mesh }) = &self.spec.mesh else { return Vec::new() };
        let count = |holds: &dyn Fn(usize) -> bool| (0..mesh.cells()).filter(|&cell| holds(cell)).count();
        let shapes = Shape::ALL.map(|shape| (count(&|cell| mesh.shape(cell) == shape), shape.plural()));
        let shapes: Vec<String> =
            shapes.iter().filter(|own| own.0 > 0).map(|(count, name)| format!("{count} {name}")).collect();
        let curved = Some(count(&|cell| mesh.is_curved(cell))).filter(|&count| count > 0);
        let overview = format!(
            "{file} has {}{} on {} vertices, with {}.",
            shapes.join(" and "),
            curved.map_or(String::new(), |count| format!(" ({count} curved)")),
            mesh.vertices().len(),
            self.extent()
        );
        // The last entry of `sides` is for those in no group.
        let (mut sides, mut cells) = (vec![0; mesh.groups().len() + 1], vec![0; mesh.regions().len()]);
        for facet in mesh.facets() {
            let groups = &mesh.boundaries()[facet.boundary as usize].groups;
            groups.iter().for_each(|&group| sides[group] += 1);
            sides[mesh.groups().len()] += usize::from(groups.is_empty());
        }
        (0..mesh.cells()).flat_map(|cell| mesh.regions_of(cell)).for_each(|&region| cells[region] += 1);
        let groups = mesh.groups().iter().enumerate().map(|(group, name)| match mesh.is_outer(group) {
            true => vec![format!("on {name}"), format!("{} sides of the boundary", sides[group])],
            false => vec![name.clone(), "not on the outer boundary, so it takes no condition".into()],
        });
        let unnamed = sides.last().filter(|&&count| count > 0);
        let unnamed = unnamed.map(|count| vec!["(no name)".into(), format!("{count} sides of the boundary")]);
        let regions = self.scope.regions.iter().zip(cells);
        let regions = regions.map(|((name, _), count)| vec![name.clone(), format!("a region of {count} cells")]);
        let rows: Vec<Vec<String>> = groups.chain(unnamed).chain(regions).collect();
        vec![printable(&overview) + "\n", columns(&["in the mesh", ""], &rows)]
    }

    /// Whether each point lies in the mesh. All do if there is none, or if they lack a coordinate.
    pub(crate) fn in_mesh(&self, points: &Points) -> Vec<bool> {
        let columns: Option<Vec<&[f64]>> = self.scope.spaces().iter().map(|own| points.column(own.symbol)).collect();
        let Some((mesh, columns)) = self.equations.mesh.as_ref().zip(columns) else { return vec![true; points.rows] };
        (0..points.rows).map(|row| mesh.locate(position(&columns, row)).is_some()).collect()
    }
}
