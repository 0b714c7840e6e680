//! Where Newton's method starts for a steady or an initial state.

use crate::equations::{Equations, Place, State};
use crate::mesh::Mesh;
use crate::run::Run;
use formula::{Axis, Graph, Id, Input, Node, Program, Slot, Symbol};

const X: Axis = Axis::Space(0);

/// After four starts that use what is known, algebraic states are tried at these values.
const DECADES: [f64; 6] = [1e3, 1e-3, 1e6, 1e-7, 30.0, -1.0];

#[derive(Clone, Debug)]
pub struct Guess {
    program: Program,
    inputs: Vec<(Symbol, Slot)>,
    /// For each state: what its conditions suggest, and the caller's hint. Either may be NaN.
    values: Vec<[Slot; 2]>,
}

impl Guess {
    /// A state starts at its initial condition, or else on the line between its values at the ends of the first axis.
    pub fn new(graph: &mut Graph, equations: &Equations, states: &[State]) -> Guess {
        let suggestions: Vec<(Place, (State, Id))> = equations
            .conditions
            .iter()
            .filter_map(|c| Some((c.place, suggested_value(graph, c.equation.residual)?)))
            .collect();
        let (none, x) = (graph.constant(f64::NAN), graph.symbol(Symbol::Coordinate(X)));
        let mut values = Vec::new();
        for &state in states {
            let at = |place: Place| {
                suggestions.iter().find(|found| found.0 == place && found.1.0 == state).map(|found| found.1.1)
            };
            let mut ends = [0, 1].map(|end| {
                let (value, space) = (at(Place::End(end)).or(at(Place::Boundary))?, equations.spaces.first()?);
                Some((graph.substitute(value, &[(x, space.ends[end])]), space.ends[end]))
            });
            let suggested = match (at(Place::Start), &mut ends) {
                (Some(value), _) => value,
                (_, &mut [Some((low, left)), Some((high, right))]) => {
                    let (rise, run, along) =
                        (graph.subtract(high, low), graph.subtract(right, left), graph.subtract(x, left));
                    let slope = graph.divide(rise, run);
                    let change = graph.multiply(slope, along);
                    graph.add(low, change)
                }
                (_, [lower, upper]) => {
                    let elsewhere = suggestions.iter().find(|found| found.1.0 == state).map(|found| found.1.1);
                    lower.or(*upper).map(|end| end.0).or(elsewhere).unwrap_or(none)
                }
            };
            if let Some(&(_, guess)) = equations.guesses.iter().find(|guess| guess.0 == state) {
                values.push([guess; 2]);
                continue;
            }
            values.push([suggested, equations.hints.iter().find(|hint| hint.0 == state).map_or(none, |hint| hint.1)]);
        }
        let outputs = values.concat();
        let symbols = graph.symbols(&[&outputs[..], &[x]].concat());
        let is_place = |symbol: Symbol| matches!(symbol, Symbol::Coordinate(Axis::Space(_)));
        let inputs: Vec<Input> =
            symbols.iter().map(|&(symbol, id)| Input { id, varies: is_place(symbol), stage: 0 }).collect();
        let program = Program::compile(graph, &inputs, &[&outputs]);
        Guess {
            inputs: symbols.iter().map(|&(symbol, id)| (symbol, program.input(id))).collect(),
            values: values.iter().map(|pair| pair.map(|id| program.output(id))).collect(),
            program,
        }
    }

    /// The starts to try in turn. Algebraic states begin above zero, where the physical root is.
    pub fn attempts(nonlinear: bool, has_fields: bool) -> impl Iterator<Item = usize> {
        let count = if !nonlinear {
            1
        } else if has_fields {
            4
        } else {
            4 + DECADES.len()
        };
        (0..count).map(move |attempt| if count > 4 && attempt < 2 { 1 - attempt } else { attempt })
    }

    /// One of the starts. The first trusts the conditions and the second the hints. The others move
    /// off zero, where many equations degenerate.
    pub fn unknowns(&self, mesh: &Mesh, run: &Run, time: f64, attempt: usize) -> Vec<f64> {
        let positions = mesh.node_positions();
        let mut registers = self.program.registers(positions.len().max(1));
        for &(symbol, slot) in &self.inputs {
            let values = registers.get_mut(slot);
            match symbol {
                Symbol::Parameter(index) => values.fill(run.parameters[index]),
                Symbol::Input(index) => values.fill(run.inputs[index]),
                Symbol::Coordinate(Axis::Time) => values.fill(time),
                Symbol::Coordinate(Axis::Space(axis)) => {
                    values
                        .iter_mut()
                        .zip(&positions)
                        .for_each(|(value, position)| *value = position[usize::from(axis)]);
                }
                _ => values.fill(0.0),
            }
        }
        self.program.run_all(&mut registers, run.parameters);
        let value = |state: usize, point: usize, bump: f64| {
            let [suggested, hint] =
                self.values[state].map(|slot| Some(registers.get(slot)[point]).filter(|value| value.is_finite()));
            match attempt {
                0 => suggested.or(hint).unwrap_or(0.0),
                1 => hint.or(suggested).unwrap_or(1.0),
                2 => suggested.unwrap_or(0.0) + bump * hint.filter(|&hint| hint != 0.0).unwrap_or(1.0),
                3 => 1.0,
                _ => suggested.unwrap_or(DECADES[attempt - 4]),
            }
        };
        let [low, high] = positions.iter().fold([f64::NAN; 2], |[low, high], at| [low.min(at[0]), high.max(at[0])]);
        let mut unknowns = Vec::new();
        for (node, position) in positions.iter().enumerate().take(mesh.nodal()) {
            let fraction = (position[0] - low) / (high - low);
            unknowns
                .extend((0..mesh.fields()).map(|field| value(field, node, 0.1 + fraction * (3.0 - 2.5 * fraction))));
        }
        unknowns.extend((mesh.fields()..self.values.len()).map(|state| value(state, 0, 0.5)));
        unknowns
    }
}

/// The value that a condition suggests for a state, if it involves no other and is linear in it.
fn suggested_value(graph: &mut Graph, condition: Id) -> Option<(State, Id)> {
    let operators = graph.pointwise(&[condition]).into_iter();
    let operators =
        operators.filter(|&id| matches!(graph.node(id), Node::Derivative(..) | Node::Symbol(Symbol::Normal(_))));
    let flat: Vec<(Id, Id)> = operators.map(|id| (id, Id::ZERO)).collect();
    let condition = graph.substitute(condition, &flat);
    let [state] = State::within(graph, condition)[..] else { return None };
    let id = state.id(graph);
    Some((state, graph.root(condition, id)?))
}
