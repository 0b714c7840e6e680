//! Attaches conditions to the equations on each face of the domain, by what they say.
//!
//! A condition on values replaces an equation's rows at the face's nodes. Conditions with slopes are
//! eliminated from the outward fluxes there: F − (∂F/∂uₙ)(∂C/∂uₙ)⁻¹C is exact when both are linear in the
//! normal slopes or one is a multiple of the other, and converges with the mesh otherwise.

use crate::dependence::{Dependence, fields, slopes};
use crate::equations::{Condition, Equation, Equations, Fault, Place, State};
use crate::matching::Matching;
use crate::reduce::{Balance, Lumped};
use crate::stabilise;
use crate::symbolic::dot;
use formula::{Axis, Graph, Id, Symbol};

/// What one equation's rows hold on one face.
#[derive(Clone, Copy, Debug)]
pub struct Closure {
    /// The outward flux, added to the rows, or the condition that replaces them.
    pub term: Id,
    pub replaces: bool,
    pub line: usize,
    /// What is positive where a flow enters that has no condition to bring.
    pub unmet: Id,
}

impl Closure {
    pub fn flux(term: Id, line: usize) -> Closure {
        Closure { term, replaces: false, line, unmet: Id::ZERO }
    }
}

/// What one face adds to an integral over the boundary, in the equation of a lumped state.
#[derive(Clone, Copy, Debug)]
pub struct SurfaceTerm {
    pub face: usize,
    pub lumped: usize,
    pub term: Id,
}

/// A part of the boundary on which the same conditions hold.
struct Face {
    places: Vec<Place>,
    /// The outward normal, if it is along an axis.
    normal: Option<[f64; 3]>,
    /// Whether it takes no condition: the centre of a sphere or a cylinder, or where space wraps round.
    is_closed: bool,
}

impl Face {
    fn all(equations: &Equations) -> Vec<Face> {
        let is_centre = |end: usize| end.is_multiple_of(2) && equations.spaces[end / 2].centre;
        let of_box = |end: usize| Face {
            places: if equations.spaces[end / 2].periodic { Vec::new() } else { vec![Place::End(end)] },
            normal: Some(std::array::from_fn(|axis| f64::from(axis == end / 2) * (2.0 * (end % 2) as f64 - 1.0))),
            is_closed: is_centre(end) || equations.spaces[end / 2].periodic,
        };
        let of_mesh = |own: &::mesh::Boundary| Face {
            places: own.groups.iter().map(|&group| Place::Group(group)).chain(own.end.map(Place::End)).collect(),
            normal: own.normal,
            is_closed: own.end.is_some_and(is_centre),
        };
        match &equations.mesh {
            Some(mesh) => mesh.boundaries().iter().map(of_mesh).collect(),
            None => (0..2 * equations.spaces.len()).map(of_box).collect(),
        }
    }

    /// The symbol of each component of the normal, with what it is on this face.
    fn normals(&self, graph: &mut Graph, dimension: usize) -> Vec<(Id, Id)> {
        let part = |axis: usize| {
            let symbol = graph.symbol(Symbol::Normal(axis as u8));
            (symbol, self.normal.map_or(symbol, |normal| graph.constant(normal[axis])))
        };
        (0..dimension).map(part).collect()
    }

    /// The axes along which its normal may point.
    fn across(&self) -> [bool; 3] {
        self.normal.map_or([true; 3], |normal| normal.map(|part| part != 0.0))
    }
}

fn share(a: &[usize], b: &[usize]) -> bool {
    a.iter().any(|field| b.contains(field))
}

/// The closure of each equation on each face.
pub fn close(graph: &mut Graph, equations: &Equations, balances: &[Balance]) -> Result<Vec<Vec<Closure>>, Vec<Fault>> {
    let (faces, is_line) = (Face::all(equations), equations.spaces.len() == 1);
    let conditions: Vec<&Condition> = equations.conditions.iter().filter(|own| own.place != Place::Start).collect();
    let seen_from = |face: &Face| balances.iter().map(|own| Dependence::along(graph, own, face.across())).collect();
    let dependences: Vec<Vec<Dependence>> = faces.iter().map(seen_from).collect();
    let (mut faults, mut assigned) = (Vec::new(), Vec::<Vec<Option<Equation>>>::new());
    for (face, dependences) in faces.iter().zip(&dependences) {
        let named = conditions.iter().filter(|own| face.places.contains(&own.place));
        let general = conditions.iter().filter(|own| own.place == Place::Boundary && !face.is_closed);
        let (mut matching, mut offered) = (Matching::new(balances.len()), Vec::<Equation>::new());
        for Condition { equation, place } in named.chain(general) {
            if offered.iter().all(|earlier| earlier.line != equation.line) {
                offered.push(*equation);
                let at_lower_end = assigned.first().filter(|_| is_line).map_or(&[][..], |lower| lower);
                let takers = takers(graph, dependences, face.across(), at_lower_end, equation.residual);
                if !matching.offer(takers) && *place != Place::Boundary {
                    faults.push(Fault::Surplus { line: equation.line });
                }
            }
        }
        assigned.push(matching.taken.iter().map(|offer| offer.map(|offer| offered[offer])).collect());
    }
    let is_taken = |line: &usize| assigned.iter().flatten().flatten().any(|taken| taken.line == *line);
    faults.extend(
        conditions
            .iter()
            .map(|own| own.equation.line)
            .filter(|line| !is_taken(line))
            .map(|line| Fault::Surplus { line }),
    );
    faults.extend(gaps(&faces, &dependences, &assigned));
    if !faults.is_empty() {
        let is_new = |index: &usize| !faults[..*index].contains(&faults[*index]);
        return Err((0..faults.len()).filter(is_new).map(|index| faults[index].clone()).collect());
    }
    let each = faces.iter().zip(&dependences).zip(&assigned);
    Ok(each
        .map(|((face, dependences), own)| closures(graph, balances, dependences, own, face, equations.spaces.len()))
        .collect())
}

/// Moves the integrands that belong on the boundary out of the lumped states' equations, and onto their faces.
pub fn surface_terms(graph: &mut Graph, equations: &Equations, lumped: &mut [Lumped]) -> Vec<SurfaceTerm> {
    let mut terms = Vec::new();
    for (index, own) in lumped.iter_mut().enumerate() {
        let Some(&(leaf, place)) = equations.borders.iter().find(|border| graph.reads(own.integrand, border.0)) else {
            continue;
        };
        for (face, on) in Face::all(equations).iter().enumerate() {
            if on.places.contains(&place) || (place == Place::Boundary && !on.is_closed) {
                let given = [on.normals(graph, equations.spaces.len()), vec![(leaf, Id::ONE)]].concat();
                terms.push(SurfaceTerm { face, lumped: index, term: graph.substitute(own.integrand, &given) });
            }
        }
        own.integrand = Id::ZERO;
    }
    terms
}

/// The equations that could take a condition, the likeliest first.
fn takers(
    graph: &Graph,
    dependences: &[Dependence],
    across: [bool; 3],
    at_lower_end: &[Option<Equation>],
    condition: Id,
) -> Vec<usize> {
    let (sloped, valued) = (slopes(graph, condition, across), fields(graph, condition));
    let first_order: Vec<usize> =
        (0..dependences.len()).filter(|&equation| dependences[equation].order() == 1).collect();
    let rank = |equation: usize| {
        let dependence = &dependences[equation];
        // A state that another's gradient carries has that gradient in its flux, but cannot take the other's conditions.
        let is_carried = |field: usize| {
            dependences[field].diffusing.contains(&field) && !dependences[field].diffusing.contains(&equation)
        };
        if dependence.diffusing.contains(&equation)
            && share(&dependence.diffusing, &valued)
            && valued.iter().all(|&field| is_carried(field))
        {
            return None;
        }
        if !sloped.is_empty() {
            return share(&dependence.diffusing, &sloped).then_some(0);
        }
        // A line of fourth order was split in two, here or by the user, and either half can take a value of the other's.
        let defines = |a: &Dependence, b: &Dependence| {
            a.stored.is_empty() && a.diffusing != b.diffusing && share(&a.sourced, &b.diffusing)
        };
        let split = |other: &Dependence| {
            (other.line == dependence.line || defines(dependence, other) || defines(other, dependence))
                && share(&other.diffusing, &valued)
        };
        let involved = first_order.iter().any(|&other| share(&dependences[other].moving, &valued));
        match dependence.order() {
            2 if share(&dependence.diffusing, &valued) => Some(0),
            2 if dependences.iter().any(split) => Some(4),
            1 if share(&dependence.stored, &valued) && involved => Some(1),
            1 if at_lower_end.get(equation).is_some_and(Option::is_some) => None,
            1 if share(&dependence.moving, &valued) => Some(2),
            1 if involved && dependence.stored.is_empty() => Some(3),
            _ => None,
        }
    };
    let mut ranked: Vec<_> = (0..dependences.len()).filter_map(|e| Some((rank(e)?, !valued.contains(&e), e))).collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(.., equation)| equation).collect()
}

/// An equation of second order needs a condition on each face. Those of first order need one each,
/// which on a line a system may share out unevenly.
fn gaps(faces: &[Face], dependences: &[Vec<Dependence>], assigned: &[Vec<Option<Equation>>]) -> Vec<Fault> {
    let (mut faults, mut bare, mut doubled) = (Vec::new(), Vec::new(), Vec::new());
    let is_line = faces.len() == 2 && faces.iter().all(|face| face.across() == [true, false, false]);
    for (equation, Dependence { line, stored, .. }) in dependences[0].iter().enumerate() {
        let missing = |place| Fault::Missing { line: *line, place, rate: false };
        let of_order =
            |order: usize| (0..faces.len()).filter(move |&face| dependences[face][equation].order() == order);
        let open = of_order(2).filter(|&face| !faces[face].is_closed && assigned[face][equation].is_none());
        faults.extend(open.map(|face| missing(faces[face].places.first().copied().unwrap_or(Place::Boundary))));
        let drifting: Vec<usize> =
            of_order(1).filter(|&face| is_line || dependences[face][equation].moving.contains(&equation)).collect();
        // In time and several dimensions, whether any flow enters shows only when the model runs.
        let needs_one = !drifting.is_empty() && (is_line || stored.is_empty());
        match drifting.iter().filter_map(|&face| assigned[face][equation]).collect::<Vec<_>>()[..] {
            [] if needs_one && drifting.iter().all(|&face| !faces[face].is_closed) => {
                bare.push(missing(Place::Boundary));
            }
            [_, upper] if is_line => doubled.push(Fault::Surplus { line: upper.line }),
            _ => {}
        }
    }
    let shared = bare.len().min(doubled.len());
    faults.extend(bare.drain(shared..).chain(doubled.drain(shared..)));
    faults
}

fn closures(
    graph: &mut Graph,
    balances: &[Balance],
    dependences: &[Dependence],
    assigned: &[Option<Equation>],
    face: &Face,
    dimension: usize,
) -> Vec<Closure> {
    let normal = face.normals(graph, dimension);
    let outward =
        |graph: &mut Graph, parts: &[Id]| dot(graph, normal.iter().zip(parts).map(|(own, &part)| (own.1, part)));
    // Each row is a formula followed by its derivatives in the fields' normal slopes.
    let row = |graph: &mut Graph, formula: Id| {
        let mut row = vec![graph.substitute(formula, &normal)];
        for field in 0..balances.len() {
            let value = State::Field(field).id(graph);
            let slopes: Vec<Id> = (0..dimension).map(|axis| graph.derivative(Axis::Space(axis as u8), value)).collect();
            let partials: Vec<Id> = slopes.into_iter().map(|slope| graph.partial(row[0], slope)).collect();
            row.push(outward(graph, &partials));
        }
        row
    };
    let fluxes: Vec<Id> = balances.iter().map(|balance| outward(graph, &balance.flux)).collect();
    let mut rows: Vec<Vec<Id>> = fluxes.into_iter().map(|flux| row(graph, flux)).collect();
    let is_sloped = |own: Equation| !slopes(graph, own.residual, face.across()).is_empty();
    let sloped: Vec<usize> =
        (0..balances.len()).filter(|&equation| assigned[equation].is_some_and(is_sloped)).collect();
    let mut conditions: Vec<Vec<Id>> =
        sloped.iter().flat_map(|&e| assigned[e]).map(|own| row(graph, own.residual)).collect();
    if face.normal.is_none() && (2..=3).contains(&sloped.len()) {
        conditions = decoupled(graph, &conditions, &sloped);
    }
    rows.extend(conditions);
    for &equation in sloped.iter().rev() {
        let condition = rows.pop().unwrap_or_default();
        let own = dependences[equation].diffusing.iter().copied();
        let candidates = own.clone().filter(|&field| field == equation).chain(own).chain(0..balances.len());
        let Some(pivot) = candidates.map(|field| field + 1).find(|&k| condition[k] != Id::ZERO) else { continue };
        for row in &mut rows {
            let factor = graph.ratio(row[pivot], condition[pivot]);
            for (entry, &subtracted) in row.iter_mut().zip(&condition) {
                let product = graph.multiply(factor, subtracted);
                *entry = graph.subtract(*entry, product);
            }
            row[pivot] = Id::ZERO;
        }
    }
    let closure = |equation: usize| {
        let (flux, line) = (rows[equation][0], assigned[equation].map_or(balances[equation].line, |own| own.line));
        let drifts =
            dimension > 1 && dependences[equation].order() == 1 && dependences[equation].moving.contains(&equation);
        let inflow = drifts.then(|| stabilise::Inflow::of(graph, equation, &balances[equation], &normal)).flatten();
        match (assigned[equation].filter(|_| !sloped.contains(&equation)), inflow) {
            (Some(condition), inflow) => {
                let term = graph.substitute(condition.residual, &normal);
                let upwind = inflow.and_then(|inflow| inflow.upwind(graph, equation, term));
                upwind.map_or(Closure { replaces: true, ..Closure::flux(term, line) }, |added| {
                    Closure::flux(graph.add(flux, added), line)
                })
            }
            _ if face.is_closed && assigned[equation].is_none() => Closure::flux(Id::ZERO, line),
            (None, inflow) => {
                Closure { unmet: inflow.map_or(Id::ZERO, |own| own.excess(graph)), ..Closure::flux(flux, line) }
            }
        }
    };
    (0..balances.len()).map(closure).collect()
}

/// Two or three conditions, combined by their adjugate so that each holds the normal slope of one field. On a
/// curved face any single entry may vanish somewhere, as a pivot must not.
fn decoupled(graph: &mut Graph, conditions: &[Vec<Id>], fields: &[usize]) -> Vec<Vec<Id>> {
    let count = fields.len();
    let entry = |row: usize, column: usize| conditions[row % count][fields[column % count] + 1];
    if (0..count).all(|row| (1..count).all(|shift| entry(row, row + shift) == Id::ZERO)) {
        return conditions.to_vec();
    }
    let mut combined = vec![vec![Id::ZERO; conditions[0].len()]; count];
    for (column, row) in (0..count).flat_map(|column| (0..count).map(move |row| (column, row))) {
        let cofactor = if count == 2 {
            graph.scale(if row == column { 1.0 } else { -1.0 }, entry(row + 1, column + 1))
        } else {
            let [a, b] =
                [[1, 2], [2, 1]].map(|[i, j]| graph.multiply(entry(row + 1, column + i), entry(row + 2, column + j)));
            graph.subtract(a, b)
        };
        for (k, (sum, &own)) in combined[column].iter_mut().zip(&conditions[row]).enumerate() {
            if k == fields[column] + 1 || !fields.iter().any(|field| field + 1 == k) {
                let term = graph.multiply(cofactor, own);
                *sum = graph.add(*sum, term);
            }
        }
    }
    combined
}
